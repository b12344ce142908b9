apiVersion: apps/v1
kind: Deployment
metadata:
  name: redloop-worker
spec:
  replicas: 2
  strategy: # the old pod goes first, since a full cluster has no spare GPU for the new one
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app: redloop-worker }
  template:
    metadata:
      labels: { app: redloop-worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          image: redloop-worker:0.1.0
          command: ["redloop", "worker"]
          env:
            - { name: REDLOOP_WORKER_DEVICE, value: cuda }
          envFrom:
            - secretRef: { name: redloop-store }
          resources:
            requests: { cpu: "2", memory: 12Gi, nvidia.com/gpu: 1 }
            limits: { nvidia.com/gpu: 1 }
          readinessProbe:
            exec:
              command: ["sh", "-c", 'find "$REDLOOP_HOME/worker-alive" -mmin -1 | grep -q .']
