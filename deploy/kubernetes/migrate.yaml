apiVersion: batch/v1
kind: Job
metadata:
  name: redloop-migrate
spec:
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: migrate
          image: redloop-api:0.1.0
          command: ["redloop", "migrate"]
          envFrom:
            - secretRef: { name: redloop-store }
