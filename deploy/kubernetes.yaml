# Two services on one home: one is active, and the other stands by. docs/deployment.md says what to change.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamer
data:
  STREAMER_HOME: /lake
  STREAMER_CATALOG: postgresql://streamer@postgres/streamer
  STREAMER_DRIVER_MEMORY: 4g
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streamer-lake
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer
spec:
  replicas: 2
  selector:
    matchLabels: {app: streamer}
  template:
    metadata:
      labels: {app: streamer}
    spec:
      # A service called streamer would otherwise add variables that start with STREAMER_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      containers:
        - name: streamer
          image: streamer:0.1.0
          args: [run, --grace, "60"]
          envFrom:
            - configMapRef: {name: streamer}
            # It has PGPASSWORD, and the secrets that sources name.
            - secretRef: {name: streamer}
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {memory: 6Gi}
          volumeMounts:
            - {name: lake, mountPath: /lake}
          # The command starts no JVM. It passes while this pod's service renews its lease, as active or as standby.
          startupProbe:
            exec: {command: [streamer, services, --here]}
            timeoutSeconds: 15
            periodSeconds: 10
            failureThreshold: 60
          readinessProbe:
            exec: {command: [streamer, services, --here]}
            timeoutSeconds: 15
            periodSeconds: 30
          livenessProbe:
            exec: {command: [streamer, services, --here]}
            timeoutSeconds: 15
            periodSeconds: 60
            failureThreshold: 5
      volumes:
        - name: lake
          persistentVolumeClaim: {claimName: streamer-lake}
