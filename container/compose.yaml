# MODEL_DIR=/path/to/models docker compose -f container/compose.yaml up
services:
  model:
    build: ..
    image: sagemaker-tfs
    ports:
      - "127.0.0.1:8080:8080"
      - "127.0.0.1:8500:8500"
    environment:
      SAGEMAKER_TFS_GRPC_PORT: "8500"
    volumes:
      - ${MODEL_DIR:-../examples/iris/model}:/opt/ml/model:ro
    user: "1000:1000"
    read_only: true
    tmpfs:
      - /tmp:exec # a script's requirements may hold shared libraries
    stop_grace_period: 30s
    restart: unless-stopped
