apiVersion: apps/v1
kind: Deployment
metadata:
  name: dagwire-server
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: dagwire-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dagwire-server}
    spec:
      # The sleep before the signal, then --grace, then time to close.
      terminationGracePeriodSeconds: 40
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dagwire-server}
      containers:
        - name: server
          image: dagwire
          args:
            - serve
            - --health=0.0.0.0:52051
            - --tls-cert=/etc/dagwire/tls/tls.crt
            - --tls-key=/etc/dagwire/tls/tls.key
            - --secrets-folder=/etc/dagwire/secrets
            - --delegate=shell,script,file
            - --grace=20
          env:
            - name: DAGWIRE_STORE
              valueFrom:
                secretKeyRef: {name: dagwire-server, key: store}
            - name: DAGWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: dagwire-server, key: token}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 51051}
            - {name: health, containerPort: 52051}
          # Not readiness, which would cut a long migration short.
          startupProbe:
            grpc: {port: 52051, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            grpc: {port: 52051, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 52051, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            # An idle replica exits at once, before the Service has stopped sending it connections.
            preStop:
              sleep: {seconds: 5}
          resources:
            # A replica keeps to half of the limit. The request reserves that much on its node.
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/dagwire/tls, readOnly: true}
            - {name: secrets, mountPath: /etc/dagwire/secrets, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: workspace, mountPath: /workspace}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: dagwire-tls}
        - name: secrets
          secret: {secretName: dagwire-secrets, optional: true}
        - name: data
          emptyDir: {sizeLimit: 1Gi}
        - name: workspace
          emptyDir: {sizeLimit: 1Gi}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: dagwire
spec:
  selector: {app.kubernetes.io/name: dagwire-server}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: https, port: 51051, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dagwire-server
spec:
  maxUnavailable: 1
  # While the database is down no replica is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: dagwire-server}
