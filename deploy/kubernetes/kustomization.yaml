# Replicas and workers, for a PostgreSQL of your own. docs/deploy.md lists the Secrets they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dagwire
resources:
  - namespace.yaml
  - server.yaml
  - worker.yaml
