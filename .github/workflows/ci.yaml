name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: .ci/run

  real-tf-serving:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: docker build -t sagemaker-tfs .
      - name: Serve the example from the image
        run: |
          docker run -d --name example -p 8080:8080 -v "$PWD/examples/iris/model:/opt/ml/model:ro" sagemaker-tfs serve
          curl -f --retry 60 --retry-delay 1 --retry-all-errors http://127.0.0.1:8080/ping
          curl -f http://127.0.0.1:8080/invocations -H 'Content-Type: application/json' -d @examples/iris/request.json
          docker cp example:/usr/bin/tensorflow_model_server "$RUNNER_TEMP/"
          docker stop -t 30 example
      - name: Run every test, the conformance corpora included, on the real binary
        run: SAGEMAKER_TFS_BINARY="$RUNNER_TEMP/tensorflow_model_server" make test

  neuron-images:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        chip: [inf1, inf2]
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f Dockerfile.neuron --build-arg CHIP=${{ matrix.chip }} -t neuron .
      - run: docker run --rm neuron --version
