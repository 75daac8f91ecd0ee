# Set the image. An InferenceService chooses this with `runtime: sagemaker-tfs`, and its storageUri
# is served under the service's name.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: sagemaker-tfs
spec:
  labels: { sagemaker-tfs/runtime: kserve }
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
---
# Any pod could otherwise reach TF Serving's own ports, and change which models it loads.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sagemaker-tfs-kserve
spec:
  podSelector:
    matchLabels: { sagemaker-tfs/runtime: kserve }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
        - port: 9000
        # Knative's queue-proxy: HTTP, HTTP/2, TLS, its hooks, and its two kinds of metrics.
        - port: 8012
        - port: 8013
        - port: 8112
        - port: 8022
        - port: 9090
        - port: 9091
        # KServe's logger and batcher, and its merged metrics.
        - port: 9081
        - port: 9088
