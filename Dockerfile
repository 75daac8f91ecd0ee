# Written by container/write_dockerfiles.py. Change that, and run `make dockerfiles`.
# docker build -t sagemaker-tfs .                    TF Serving, and no Python TensorFlow
# docker build -t sagemaker-tfs --target gpu .       TF Serving's GPU build
# docker build -t sagemaker-tfs --target embedded .  the TensorFlow wheel; needs only BASE_IMAGE
# docker build -t sagemaker-tfs --target openvino .  OpenVINO alone; needs only BASE_IMAGE
ARG BASE_IMAGE=python:3.12-slim-bookworm
ARG TFS_IMAGE=tensorflow/serving:2.20.0
ARG TFS_GPU_IMAGE=tensorflow/serving:2.20.0-gpu
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.3

FROM scratch AS source
COPY pyproject.toml setup.py README.md LICENSE /source/
COPY sagemaker_tfs /source/sagemaker_tfs

FROM ${BASE_IMAGE} AS dependencies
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

FROM dependencies AS embedded
ARG PIP_CERT
COPY requirements/embedded.txt /opt/setup/
RUN pip install --no-cache-dir --no-deps -r /opt/setup/embedded.txt \
    && rm -rf /opt/sagemaker-tfs/lib/python3*/site-packages/tensorflow/include
COPY --from=source /source /opt/setup/source
RUN pip install --no-cache-dir --no-deps /opt/setup/source

FROM dependencies AS openvino
ARG PIP_CERT
COPY requirements/openvino.txt /opt/setup/
RUN pip install --no-cache-dir --no-deps -r /opt/setup/openvino.txt
ENV SAGEMAKER_TFS_ENGINE=openvino
COPY --from=source /source /opt/setup/source
RUN pip install --no-cache-dir --no-deps /opt/setup/source

# The Ubuntu bases' own Python is too old. conda-forge's runs on any of them.
FROM ${MICROMAMBA_IMAGE} AS python
ARG PIP_CERT
USER root
RUN micromamba create --yes --quiet --prefix /opt/python --channel conda-forge \
    ${PIP_CERT:+--ssl-verify "$PIP_CERT"} python=3.12

FROM ${TFS_GPU_IMAGE} AS gpu
COPY --from=python /opt/python /opt/python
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
COPY --from=source /source /opt/setup/source
RUN pip install --no-cache-dir --no-deps /opt/setup/source

FROM ${TFS_IMAGE} AS tfs

FROM dependencies AS cpu
ARG PIP_CERT
COPY --from=tfs /usr/bin/tensorflow_model_server /usr/bin/tensorflow_model_server
COPY --from=source /source /opt/setup/source
RUN pip install --no-cache-dir --no-deps /opt/setup/source
