apiVersion: apps/v1
kind: Deployment
metadata:
  name: dagwire-worker
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: dagwire-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dagwire-worker}
    spec:
      # --grace, then time to hand in the last results.
      terminationGracePeriodSeconds: 315
      # They would add variables such as DAGWIRE_PORT, in the prefix of Dagwire's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: dagwire
          args:
            - worker
            - --health=0.0.0.0:52051
            - --server=dagwire:50051
            - --tls-ca=/etc/dagwire/tls/ca.crt
            - --serve=shell,script,file
            - --allow-shell
            - --capacity=8
            - --grace=300
          env:
            - name: DAGWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: dagwire-worker, key: token}
          ports:
            - {name: health, containerPort: 52051}
          startupProbe:
            grpc: {port: 52051, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 52051, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A new worker that cannot reach the servers is never ready, and so halts a rollout.
          readinessProbe:
            grpc: {port: 52051, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/dagwire/tls, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: workspace, mountPath: /workspace}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret:
            secretName: dagwire-tls
            # Commands can read all that is mounted, so the servers' key is left out.
            items: [{key: ca.crt, path: ca.crt}]
        - name: data
          emptyDir: {sizeLimit: 1Gi}
        - name: workspace
          persistentVolumeClaim: {claimName: dagwire-workspace}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
# Shared, because the node that reads a file may go to another worker than the one that wrote it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dagwire-workspace
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dagwire-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dagwire-worker}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dagwire-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: dagwire-worker}
---
# Only its node's probes reach a worker, and its commands reach only DNS and the servers' gRPC port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dagwire-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: dagwire-worker}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dagwire-server}
      ports: [{port: 50051}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
