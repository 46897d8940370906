# Two services on one home: one is active, and the other stands by. docs/deployment.md says what to change.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamer
data:
  STREAMER_HOME: /lake
  STREAMER_CATALOG: postgresql://streamer@postgres/streamer
  STREAMER_DRIVER_MEMORY: 4g
  STREAMER_METRICS_HOST: 0.0.0.0
  STREAMER_LOG_FORMAT: json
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
          image: streamer:0.2.0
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
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 15
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 15
            periodSeconds: 30
      volumes:
        - name: lake
          persistentVolumeClaim: {claimName: streamer-lake}
