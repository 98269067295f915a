# As ../kubernetes, but workers also scale with the nodes that want one. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
patches:
  - target: {kind: HorizontalPodAutoscaler, name: dagwire-worker}
    patch: |
      - op: add
        path: /spec/metrics/-
        value:
          type: External
          external:
            metric: {name: dagwire_worker_demand}
            # Of a worker's --capacity of 8.
            target: {type: AverageValue, averageValue: "6"}
