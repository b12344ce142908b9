apiVersion: apps/v1
kind: Deployment
metadata:
  name: redloop-api
spec:
  replicas: 2
  selector:
    matchLabels: { app: redloop-api }
  template:
    metadata:
      labels: { app: redloop-api }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90 # for the reply to a call that is out
      securityContext: { runAsNonRoot: true }
      containers:
        - name: api
          image: redloop-api:0.1.0
          command: ["redloop", "serve", "--host", "0.0.0.0", "--port", "8000"]
          envFrom:
            - secretRef: { name: redloop-store }
            - secretRef: { name: redloop-api }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: redloop
spec:
  selector: { app: redloop-api }
  ports:
    - { name: http, port: 80, targetPort: http }
