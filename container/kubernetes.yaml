# Set the image, and create a claim named `models` that holds your model directory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sagemaker-tfs
spec:
  selector:
    matchLabels: { app: sagemaker-tfs }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: sagemaker-tfs }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, runAsUser: 1000 }
      containers:
        - name: server
          image: sagemaker-tfs:latest
          env:
            - { name: SAGEMAKER_TFS_GRPC_PORT, value: "8500" }
            # Requests keep arriving until the pod's removal has reached every proxy.
            - { name: SAGEMAKER_TFS_DRAIN_DELAY_SECONDS, value: "5" }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 8500 }
          startupProbe:
            httpGet: { path: /ping, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 240
          readinessProbe:
            httpGet: { path: /ping, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /ping: the server restarts its own engines, and exits if it cannot.
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: models, mountPath: /opt/ml/model, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: models, persistentVolumeClaim: { claimName: models, readOnly: true } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: sagemaker-tfs
spec:
  selector: { app: sagemaker-tfs }
  ports:
    - { name: http, port: 8080, targetPort: http }
    - { name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sagemaker-tfs
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: sagemaker-tfs }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
