# See docs/deploy.md. There are no default secrets: put the four below in .env.
name: redloop

x-store: &store
  REDLOOP_DATABASE_URL: postgresql://redloop:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres:5432/redloop
  REDLOOP_BROKER_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379/0
  REDLOOP_BLOB_URL: /data/blobs

x-control-plane: &control-plane
  build: { context: ., dockerfile: deploy/api.Dockerfile }
  volumes: ["blobs:/data/blobs"]

x-migrated: &migrated
  migrate: { condition: service_completed_successfully }
  redis: { condition: service_healthy }

# Workers get neither the secret key nor a token: they never call a target.
x-worker: &worker
  build: { context: ., dockerfile: deploy/worker.Dockerfile }
  command: ["redloop", "worker"]
  environment: *store
  volumes: ["blobs:/data/blobs", "models:/data/models"]
  depends_on: *migrated
  init: true
  restart: unless-stopped
  healthcheck:
    test: ["CMD-SHELL", 'find "$$REDLOOP_HOME/worker-alive" -mmin -1 | grep -q .']
    interval: 30s
    start_period: 2m

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: redloop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "redloop"]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    # Nothing in it needs to survive.
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?set REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    restart: unless-stopped
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s

  migrate:
    <<: *control-plane
    command: ["redloop", "migrate"]
    environment: *store
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *control-plane
    command: ["redloop", "serve", "--host", "0.0.0.0", "--port", "8000"]
    environment:
      <<: *store
      REDLOOP_SECRET_KEY: ${REDLOOP_SECRET_KEY:?set REDLOOP_SECRET_KEY}
      REDLOOP_ADMIN_TOKEN: ${REDLOOP_ADMIN_TOKEN:?set REDLOOP_ADMIN_TOKEN}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: *migrated
    restart: unless-stopped
    stop_grace_period: 90s # for the reply to a call that is out
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *store
      REDLOOP_WORKER_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  database:
  blobs:
  models:
