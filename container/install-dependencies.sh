#!/bin/sh
# Create /opt/sagemaker-tfs with the pinned packages of one requirements file.
set -eu
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
python=python3

if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    # The GPU and Neuron bases are Ubuntu releases whose own Python is too old.
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3-venv
    rm -rf /var/lib/apt/lists/*
    python3 -m venv /tmp/uv
    /tmp/uv/bin/pip install uv==0.9.9
    /tmp/uv/bin/uv python install --no-cache --no-bin --install-dir /opt/python 3.12
    rm -rf /tmp/uv
    python=$(find /opt/python -path '*/bin/python3.12' | head -n 1)
    "$python" -m compileall -q "$(dirname "$python")/../lib" || true
fi

"$python" -m venv /opt/sagemaker-tfs
/opt/sagemaker-tfs/bin/python -m pip install --no-deps -r "$1"
mkdir -p /opt/ml/model /opt/ml/models
