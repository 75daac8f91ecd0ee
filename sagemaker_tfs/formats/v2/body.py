"""KServe v2's HTTP bodies: a JSON header, then any binary tensors in the same order."""

import math
import re
from itertools import chain
from typing import Any, TypeVar

import orjson

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.formats.json.document import LISTS, LongList, batches, first_item, kind_of
from sagemaker_tfs.formats.json.tensors import to_bytes
from sagemaker_tfs.formats.json.tfs import as_document
from sagemaker_tfs.formats.v2 import tensors as v2_tensors
from sagemaker_tfs.formats.v2.tensors import InferRequest, InputTensor
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature

MEDIA_TYPE = "application/vnd.sagemaker-triton.binary+json"
_LENGTH_PARAMETER = "json-header-size"
_T = TypeVar("_T")
_MOST_TENSORS = 10_000


def is_request(value: Any) -> bool:
    """Tell v2 from TF Serving's columnar JSON, which also has a top-level `inputs`."""
    if type(value) is not dict or not isinstance(inputs := value.get("inputs"), LISTS):
        return False
    first = first_item(inputs)
    return type(first) is dict and "name" in first and ("shape" in first or "datatype" in first)


def header_length(text: str | None, body: bytes) -> int:
    if text is None:
        return len(body)
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) > len(body):
        raise InvalidInput(
            f"the JSON header's length must be from 0 to the body's {len(body)} bytes, "
            f"got {quoted(text)}"
        )
    return int(text)


def media_type(json_bytes: int | None) -> str:
    """Give the JSON's length in the media type, because SageMaker strips Triton's header."""
    if json_bytes is None:
        return "application/json"
    return f"{MEDIA_TYPE};{_LENGTH_PARAMETER}={json_bytes}"


def cost(body: Body) -> int:
    return header_length(body.parameters.get(_LENGTH_PARAMETER), body.data)


def parse_with_parameter(body: Body) -> InferRequest:
    json_bytes = header_length(body.parameters.get(_LENGTH_PARAMETER), body.data)
    return with_attributes(parse(body.data, json_bytes, body.limits, body.meter), body)


def with_attributes(request: InferRequest, body: Body) -> InferRequest:
    if body.signature_name:
        request.parameters["signature_name"] = body.signature_name
    request.parameters.setdefault("image_scale", body.image_scale or "")
    return request


def parse(body: bytes, json_bytes: int, limits: Limits, meter: Meter = UNMETERED) -> InferRequest:
    if json_bytes == 0 and body:
        return InferRequest(parameters={"binary_data_output": True}, bare_tensor=body)
    document = json_document.parse(body[:json_bytes], limits.json_depth, meter)
    return from_document(document, memoryview(body)[json_bytes:])


def from_document(value: Any, binary: memoryview) -> InferRequest:
    document = as_document(value)
    request = InferRequest(_get(document, "id", str, "the request", ""), _parameters(document))
    used = 0
    for index, entry in enumerate(_objects(document, "inputs", required=True)):
        name = _get(entry, "name", str, f"input {index}")
        where = f"input {quoted(name)}"
        shape = _get(entry, "shape", list, where)
        if not set(map(type, shape)) <= {int}:
            raise InvalidInput(f"{where}: expected 'shape' as integers, got {quoted(shape)}")
        size = _parameters(entry).get("binary_data_size")
        if (size is None) == ("data" not in entry):
            raise InvalidInput(f"{where}: expected exactly one of 'data' and 'binary_data_size'")
        data = entry.get("data")
        if size is not None:
            if type(size) is not int or not 0 <= size <= len(binary) - used:
                raise InvalidInput(
                    f"{where}: binary_data_size is {quoted(size)}, "
                    f"but {len(binary) - used} bytes remain after the JSON header"
                )
            data = binary[used : (used := used + size)]
        request.inputs.append(InputTensor(name, _get(entry, "datatype", str, where), shape, data))
    if used != len(binary):
        raise InvalidInput(f"expected {used} bytes after the JSON header, got {len(binary)}")
    for index, entry in enumerate(_objects(document, "outputs", required=False)):
        request.outputs.append((_get(entry, "name", str, f"output {index}"), _parameters(entry)))
    return request


def name_bare_tensor(body: bytes, signature: Signature) -> InputTensor:
    """Read Triton's form with no JSON at all: the body is one tensor, in a batch of one."""
    spec = signature.only_input("a body with no JSON header")
    if spec.dtype.kind == "string":
        shape, body = [1], len(body).to_bytes(4, "little") + body
    else:
        shape = list((-1,) if spec.shape is None else spec.shape)
        if shape.count(-1) > 1 and shape[0] == -1:
            shape[0] = 1
        if shape.count(-1) > 1:
            raise InvalidInput(f"a body with no JSON header cannot give the shape of {spec}")
        step = abs(math.prod(shape)) * spec.dtype.numpy.itemsize
        shape = [len(body) // max(step, 1) if size == -1 else size for size in shape]
    return InputTensor(spec.name, spec.dtype.kserve or "", shape, memoryview(body))


def encode(
    request: InferRequest, model: str, version: int, arrays: Arrays, meter: Meter = UNMETERED
) -> list[bytes]:
    """Return the JSON header, then each binary output."""
    all_binary = request.parameters.get("binary_data_output") is True
    entries, binary = [], []
    for name, parameters in request.outputs or [(name, {}) for name in arrays]:
        array = arrays[name]
        datatype = v2_tensors.datatype_of(name, array)
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if parameters.get("binary_data", all_binary) is True:
            binary.append(v2_tensors.to_raw(array))
            entry["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            entry["data"] = _flat_json(name, array, meter)
        entries.append(entry)
    header = {"model_name": model, "model_version": str(version), "outputs": entries}
    return [orjson.dumps(header | {"id": request.id} if request.id else header), *binary]


def _flat_json(name: str, array: Array, meter: Meter) -> Any:
    if array.dtype != object:
        return orjson.Fragment(json_writer.tensor(name, array.reshape(-1), meter))
    try:
        return [item.decode() for item in array.flat]
    except UnicodeDecodeError:
        raise InvalidInput(
            f"output {name!r} is not UTF-8 text, so JSON cannot carry it; ask for binary_data"
        ) from None


def _get(entry: dict[str, Any], key: str, kind: type[_T], where: str, default: Any = None) -> _T:
    value = entry.get(key)
    value = default if value is None else value
    if not isinstance(value, kind):
        raise InvalidInput(f"{where}: expected {key!r} as {kind_of(kind())}, got {kind_of(value)}")
    text: Any = value
    if kind is str and not text.isascii():
        to_bytes(text, f"{where}: {key!r}")
    return value


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return _get(entry, "parameters", dict, "the request", {}) if "parameters" in entry else {}


def _objects(document: dict[str, Any], key: str, required: bool) -> list[dict[str, Any]]:
    value = document.get(key)
    if value is None and not required:
        return []
    if not isinstance(value, LISTS):
        raise InvalidInput(f"expected {key!r} as a list of objects, got {kind_of(value)}")
    entries: list[dict[str, Any]] = []
    parts = value.batches(are_kept=True) if isinstance(value, LongList) else batches(value)
    for entry in chain.from_iterable(parts):
        if type(entry) is not dict:
            raise InvalidInput(f"expected {key!r} to hold objects, got {kind_of(entry)}")
        if len(entries) == _MOST_TENSORS:
            raise InvalidInput(f"expected at most {_MOST_TENSORS} {key}, got more")
        entries.append(entry)
    return entries
