# Set the image. An InferenceService chooses this with `runtime: sagemaker-tfs`, and its storageUri
# is served under the service's name.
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
      args: [serve, /mnt/models, "--model-name={{.Name}}", --port=8080, --grpc-port=9000]
      env:
        # KServe's v1 replies, where they differ from TF Serving's.
        - { name: SAGEMAKER_TFS_KSERVE_V1, value: "true" }
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2 # Knative refuses a timeout without a period
        timeoutSeconds: 2
        failureThreshold: 3
      resources:
        requests: { cpu: "2", memory: 2Gi }
        limits: { cpu: "2", memory: 2Gi }
