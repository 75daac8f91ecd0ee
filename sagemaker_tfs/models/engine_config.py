"""The config messages that engines read. Protobuf writes the text, and so escapes every name."""

from collections.abc import Collection, Mapping
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import Message

from sagemaker_tfs.protos import serving
from sagemaker_tfs.settings import Batching

_LARGEST_REQUEST_ROWS = 1 << 20


def model_config(
    name: str, base_path: Path, versions: Collection[int], labels: Mapping[str, int]
) -> serving.ModelConfig:
    config = serving.ModelConfig(
        name=name, base_path=str(base_path), model_platform="tensorflow", version_labels=labels
    )
    config.model_version_policy.specific.versions.extend(sorted(versions))
    return config


def server_config(models: Collection[serving.ModelConfig]) -> serving.ModelServerConfig:
    return serving.ModelServerConfig(model_config_list=serving.ModelConfigList(config=models))


def batching_parameters(batching: Batching) -> serving.BatchingParameters:
    parameters = serving.BatchingParameters()
    # TF Serving refuses a request above max_batch_size, but splits one above the execution size.
    parameters.max_batch_size.value = max(_LARGEST_REQUEST_ROWS, batching.max_rows)
    parameters.max_execution_batch_size.value = batching.max_rows
    parameters.enable_large_batch_splitting.value = True
    parameters.batch_timeout_micros.value = batching.timeout_micros
    parameters.num_batch_threads.value = batching.threads
    parameters.max_enqueued_batches.value = batching.max_enqueued
    return parameters


def write(path: Path, message: Message) -> None:
    path.write_text(text_format.MessageToString(message, as_utf8=False))
