"""Write Dockerfile and Dockerfile.neuron: `make dockerfiles`.

The images stand on three bases, and Docker cannot include lines, or share them between bases that
`--target` and `-f` choose. So the lines that they share are written here, once.
"""

from pathlib import Path
from string import Template

NOTICE = "# Written by container/write_dockerfiles.py. Change that, and run `make dockerfiles`.\n"

SHARED = {
    "python_argument": "ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.3",
    "python_stage": r"""
# The Ubuntu bases' own Python is too old. conda-forge's runs on any of them.
FROM ${MICROMAMBA_IMAGE} AS python
ARG PIP_CERT
USER root
RUN micromamba create --yes --quiet --prefix /opt/python --channel conda-forge \
    ${PIP_CERT:+--ssl-verify "$PIP_CERT"} python=3.12
""",
    "python": "COPY --from=python /opt/python /opt/python",
    "dependencies": r"""
ARG PIP_CERT
COPY container/install-dependencies.sh container/healthcheck.py requirements/image.txt /opt/setup/
RUN sh /opt/setup/install-dependencies.sh /opt/setup/image.txt
ENV PATH=/opt/sagemaker-tfs/bin:$PATH SAGEMAKER_TFS_HOST=0.0.0.0
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
      com.amazonaws.sagemaker.capabilities.multi-models=true
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=8m \
    CMD ["/opt/sagemaker-tfs/bin/python", "-I", "-S", "/opt/setup/healthcheck.py"]
ENTRYPOINT ["sagemaker-tfs"]
CMD ["serve"]
""",
    "server": """
COPY --from=source /source /opt/setup/source
RUN pip install --no-cache-dir --no-deps /opt/setup/source
""",
    "source_stage": """
FROM scratch AS source
COPY pyproject.toml setup.py README.md LICENSE /source/
COPY sagemaker_tfs /source/sagemaker_tfs
""",
}

FILES = {
    "Dockerfile": r"""
# docker build -t sagemaker-tfs .                    TF Serving, and no Python TensorFlow
# docker build -t sagemaker-tfs --target gpu .       TF Serving's GPU build
# docker build -t sagemaker-tfs --target embedded .  the TensorFlow wheel; needs only BASE_IMAGE
# docker build -t sagemaker-tfs --target openvino .  OpenVINO alone; needs only BASE_IMAGE
ARG BASE_IMAGE=python:3.12-slim-bookworm
ARG TFS_IMAGE=tensorflow/serving:2.20.0
ARG TFS_GPU_IMAGE=tensorflow/serving:2.20.0-gpu
@python_argument

@source_stage

FROM ${BASE_IMAGE} AS dependencies
@dependencies

FROM dependencies AS embedded
ARG PIP_CERT
COPY requirements/embedded.txt /opt/setup/
RUN pip install --no-cache-dir --no-deps -r /opt/setup/embedded.txt \
    && rm -rf /opt/sagemaker-tfs/lib/python3*/site-packages/tensorflow/include
@server

FROM dependencies AS openvino
ARG PIP_CERT
COPY requirements/openvino.txt /opt/setup/
RUN pip install --no-cache-dir --no-deps -r /opt/setup/openvino.txt
ENV SAGEMAKER_TFS_ENGINE=openvino
@server

@python_stage

FROM ${TFS_GPU_IMAGE} AS gpu
@python
@dependencies
@server

FROM ${TFS_IMAGE} AS tfs

FROM dependencies AS cpu
ARG PIP_CERT
COPY --from=tfs /usr/bin/tensorflow_model_server /usr/bin/tensorflow_model_server
@server
""",
    "Dockerfile.neuron": r"""
# docker build -f Dockerfile.neuron --build-arg CHIP=inf2 -t sagemaker-tfs:inf2 .
# CHIP is inf1 or inf2. AWS has frozen this stack at TF Serving 2.10.1 on Ubuntu 20.04.
ARG BASE_IMAGE=ubuntu:20.04
@python_argument

@source_stage

@python_stage

FROM ${BASE_IMAGE} AS neuron
@python
@dependencies
ARG CHIP=inf2
COPY container/install-neuron.sh /opt/setup/
RUN sh /opt/setup/install-neuron.sh "$CHIP"
ENV PATH=$PATH:/opt/aws/neuron/bin LD_LIBRARY_PATH=/opt/aws/neuron/lib SAGEMAKER_TFS_ENGINE=neuron
@server
""",
}


class _Outline(Template):
    delimiter = "@"  # `$` is Docker's


def text_of(name: str) -> str:
    shared = {key: lines.strip() for key, lines in SHARED.items()}
    return NOTICE + _Outline(FILES[name].lstrip()).substitute(shared)


if __name__ == "__main__":
    for name in FILES:
        (Path(__file__).parents[1] / name).write_text(text_of(name))
