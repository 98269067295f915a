apiVersion: v1
kind: Namespace
metadata:
  name: dagwire
  labels:
    pod-security.kubernetes.io/enforce: restricted
