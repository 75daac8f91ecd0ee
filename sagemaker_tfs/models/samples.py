"""Synthetic input for a signature: for warm-up, and for curl lines that work as printed."""

import base64
import json
import math
import shlex
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from sagemaker_tfs.formats import examples
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec

IMAGE_SIDE = 64  # A free height or width must be large enough for a few strided layers.
_MOST_LITERAL_VALUES = 64  # A curl line with more values has Python generate them.
ZEROS = {"float": 0.0, "int": 0, "bool": False, "string": ""}


class CurlDestination(NamedTuple):
    origin: str
    model: str
    is_default: bool
    has_script: bool  # With a script, only it knows what /invocations takes.
    version: int | None = None


def arrays(signature: Signature) -> Arrays:
    found = {}
    for name, spec in signature.inputs.items():
        found[name] = np.zeros(shape_of(spec.shape), spec.dtype.numpy)
        if spec.dtype.kind == "string":
            found[name].fill(_example(signature) if signature.traits.features else b"")
    for parts in signature.traits.ragged_inputs.values():
        for splits in parts[1:]:
            found[splits] = np.arange(2, dtype=found[splits].dtype)
    for name, sparse in signature.traits.sparse_inputs.items():
        indices, _, sizes = sparse.parts
        found[sizes] = np.array(shape_of(signature.nested.inputs[name].shape), np.int64)
        found[indices] = np.zeros((1, len(found[sizes])), np.int64)
    return found


def curl_line(destination: CurlDestination, signature: Signature) -> str | None:
    """Return None if JSON cannot call the signature."""
    is_invocation = (
        not destination.has_script and quote(destination.model, safe="") == destination.model
    )
    specs, features = signature.nested.inputs, _features(signature)
    if any(spec.dtype.kind not in ZEROS for spec in specs.values()):
        return None
    method, model = "predict", quote(destination.model, safe="")
    fields = {} if signature.name == DEFAULT_SIGNATURE else {"signature_name": signature.name}
    producer, media_type = "", "application/json"
    is_string = [spec.dtype.kind for spec in specs.values()] == ["string"]
    if not specs:  # TF Serving's JSON cannot say "no inputs", but KServe's can.
        body = json.dumps({"inputs": [], "parameters": fields})
    elif is_string and "inputs" in specs and signature.method in ("classify", "regress"):
        method = signature.method
        body = json.dumps({**fields, "examples": [features]})
    elif is_string and signature.traits.decodes and is_invocation and not (fields or features):
        media_type, body = "application/octet-stream", ""
    elif features and is_invocation:
        body = json.dumps({**fields, "instances": [features]})
    elif features:
        encoded = base64.b64encode(_example(signature)).decode()
        body = json.dumps({**fields, "inputs": [{"b64": encoded}]})
    elif signature.nested is not signature and not is_invocation:
        values = {name: array.tolist() for name, array in arrays(signature).items()}
        body = json.dumps({**fields, "inputs": values}, default=bytes.decode)
    elif sum(math.prod(shape_of(spec.shape)) for spec in specs.values()) <= _MOST_LITERAL_VALUES:
        body = json.dumps({**fields, "inputs": {n: _zeros(spec) for n, spec in specs.items()}})
    else:
        inputs = ", ".join(f"{json.dumps(n)}: {_expression(spec)}" for n, spec in specs.items())
        document = f"dict({json.dumps(fields)}, inputs={{{inputs}}})"
        producer = f"python3 -c {shlex.quote(f'import json; print(json.dumps({document}))')} | "
        body = "@-"
    attributes = []
    version = "" if destination.version is None else f"/versions/{destination.version}"
    if not specs:
        path = f"/v2/models/{model}{version}/infer"
    elif not is_invocation:
        path = f"/v1/models/{model}{version}:{method}"
    else:
        path = "/invocations"
        if not destination.is_default:
            attributes.append(f"tfs-model-name={model}")
        if version:
            attributes.append(f"tfs-model-version={destination.version}")
        if method != "predict":
            attributes.append(f"tfs-method={method}")
    command = ["curl", destination.origin + path, "-H", f"Content-Type: {media_type}"]
    if attributes:
        command += ["-H", f"X-Amzn-SageMaker-Custom-Attributes: {','.join(attributes)}"]
    return producer + shlex.join(
        [*command, *(("-d", body) if body else ("--data-binary", "@FILE"))]
    )


def _features(signature: Signature) -> dict[str, list[Any]]:
    return {
        name: [ZEROS[dtypes.BY_NAME[feature.dtype].kind]] * math.prod(feature.shape or ())
        for name, feature in signature.traits.features.items()
    }


def _example(signature: Signature) -> bytes:
    return examples.to_example(_features(signature), "the sample").SerializeToString(
        deterministic=True
    )


def shape_of(declared: tuple[int, ...] | None) -> list[int]:
    shape = (1,) if declared is None else declared
    free = (1, IMAGE_SIDE, IMAGE_SIDE, 3) if len(shape) == 4 else (1,) * len(shape)
    return [size if size >= 0 else guess for size, guess in zip(shape, free, strict=True)]


def _zeros(spec: TensorSpec) -> Any:
    return np.full(shape_of(spec.shape), ZEROS[spec.dtype.kind]).tolist()


def _expression(spec: TensorSpec) -> str:
    text = repr(ZEROS[spec.dtype.kind]).replace("'", '"')
    for size in reversed(shape_of(spec.shape)):
        text = f"[{text}] * {size}"
    return text
