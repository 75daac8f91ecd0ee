# Set the image. Models keep their folders' names, so let storageUri hold NAME/VERSION/saved_model.pb
# with NAME equal to the InferenceService's.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: sagemaker-tfs
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: tensorflow, version: "1" }
    - { name: tensorflow, version: "2" }
  protocolVersions: [v1, v2, grpc-v1, grpc-v2]
  containers:
    - name: kserve-container
      image: sagemaker-tfs:latest
      args: [serve, /mnt/models, --port=8080, --grpc-port=9000]
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        timeoutSeconds: 2
      resources:
        requests: { cpu: "2", memory: 2Gi }
        limits: { cpu: "2", memory: 2Gi }
