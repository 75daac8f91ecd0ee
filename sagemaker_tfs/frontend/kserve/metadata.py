"""What KServe v2 says of the server and its models, whichever transport carries it."""

from importlib.metadata import version as package_version
from typing import Any

from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.target import ModelVersion
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec

SERVER: dict[str, Any] = {
    "name": "sagemaker-tfs",
    "version": package_version("sagemaker-tfs"),
    "extensions": ["binary_tensor_data", "model_configuration", "model_repository"],
}
_PLATFORM = "tensorflow_savedmodel"
_MOST_BATCH_SIZE = 2**31 - 1  # that the config can hold


def model_ref(name: str, version: str | None) -> ModelRef:
    return tfs_uri.from_kserve(name, version).model


def is_ready(resources: Resources, ref: ModelRef) -> bool:
    return resources.engines.is_model_ready(ref)


def of_model(
    resources: Resources, ref: ModelRef, signature_name: str, context: RequestContext
) -> dict[str, Any]:
    _, signature, versions = _look_up(resources, ref, signature_name, context)
    return {
        "name": ref.name,
        "versions": [str(version) for version in versions],
        "platform": _PLATFORM,
        "inputs": [_describe(spec) for spec in signature.inputs.values()],
        "outputs": [_describe(spec) for spec in signature.outputs.values()],
    }


def config(
    resources: Resources, ref: ModelRef, signature_name: str, context: RequestContext
) -> dict[str, Any]:
    """Triton's ModelConfig. Its `dims` leave out the batch if `max_batch_size` is above 0."""
    model, signature, versions = _look_up(resources, ref, signature_name, context)
    batching = resources.settings.batching
    if batching and (batching.is_auto or not _has_batches(model, signature)):
        batching = None  # The shapes that clients read must not depend on what we can prove.

    def describe(spec: TensorSpec) -> dict[str, Any]:
        data_type = "TYPE_" + _datatype(spec).replace("BYTES", "STRING")
        dims = _shape(spec)[1:] if batching else _shape(spec)
        return {"name": spec.name, "data_type": data_type, "dims": dims}

    result = {
        "name": ref.name,
        "platform": _PLATFORM,
        "backend": "tensorflow",
        "version_policy": {"specific": {"versions": versions}},
        "max_batch_size": min(batching.max_rows, _MOST_BATCH_SIZE) if batching else 0,
        "input": [
            describe(spec)
            | {"format": "FORMAT_NONE", "optional": name in signature.optional_inputs}
            for name, spec in signature.inputs.items()
        ],
        "output": [describe(spec) for spec in signature.outputs.values()],
    }
    if batching:
        result["dynamic_batching"] = {"max_queue_delay_microseconds": batching.timeout_micros}
    return result


def _look_up(
    resources: Resources, ref: ModelRef, signature_name: str, context: RequestContext
) -> tuple[ModelVersion, Signature, list[int]]:
    model = resources.engines.metadata(ref, context)
    versions = sorted(resources.engines.hold(ref, context).versions)
    found = model.signatures
    usual = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in found else next(iter(found), "")
    return model, signatures.choose(found, signature_name or usual), versions


def _has_batches(model: ModelVersion, signature: Signature) -> bool:
    specs = (*signature.inputs.values(), *signature.outputs.values())
    return (
        signature.has_batch_dimension
        and signature.name not in model.stateful
        and all(len(spec.shape or ()) > 1 for spec in specs)  # Triton allows no empty `dims`
    )


def _describe(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "datatype": _datatype(spec), "shape": _shape(spec)}


def _datatype(spec: TensorSpec) -> str:
    return spec.dtype.kserve or "INVALID"


def _shape(spec: TensorSpec) -> list[int]:
    # v2 has no way to say that the rank is unknown.
    return [-1] if spec.shape is None else list(spec.shape)
