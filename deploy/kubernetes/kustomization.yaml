# See docs/deploy.md. It needs the secrets redloop-store and redloop-api.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, api.yaml, worker.yaml]
