"""KServe v2 tensors, whichever transport carried them. Checks come before allocation."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.interface import UNBOUNDED_COST
from sagemaker_tfs.formats.json import tensors as json_tensors
from sagemaker_tfs.formats.json.numbers import NumberList
from sagemaker_tfs.formats.options import NO_OPTIONS, ImageOptions, ModelOptions
from sagemaker_tfs.protos import kserve
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.dtypes import Array, Arrays, DType
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

_LENGTH = struct.Struct("<I")
_TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


class InputTensor(NamedTuple):
    name: str
    datatype: str
    shape: Sequence[int]
    data: Any  # a memoryview of raw bytes, gRPC's typed contents, or parsed JSON


@dataclass(slots=True)
class InferRequest:
    id: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    inputs: list[InputTensor] = field(default_factory=list)
    outputs: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # name, parameters
    bare_tensor: bytes | None = None  # instead of `inputs`, from a body with no JSON at all

    def cost(self, body_bytes: int) -> int:
        if any(tensor.datatype == "BYTES" for tensor in self.inputs):  # They may be images.
            return UNBOUNDED_COST
        if all(isinstance(tensor.data, memoryview) for tensor in self.inputs):
            return 0  # Raw numbers are used in place, without a copy.
        return body_bytes

    def wants_only_binary(self) -> bool:
        usual = self.parameters.get("binary_data_output") is True
        if not self.outputs:
            return usual
        return all(parameters.get("binary_data", usual) is True for _, parameters in self.outputs)

    def text_parameter(self, name: str) -> str:
        if not isinstance(value := self.parameters.get(name, ""), str):
            raise InvalidInput(f"parameter {name!r} must be a string, got {quoted(value)}")
        return value


def decode(
    request: InferRequest,
    signature: Signature,
    limits: Limits,
    options: ModelOptions = NO_OPTIONS,
    meter: Meter = UNMETERED,
) -> Arrays:
    names = [tensor.name for tensor in request.inputs]
    signature.check_input_names(names)
    if len(set(names)) < len(names):
        raise InvalidInput(f"expected each input once, got {listed(names)}")
    if request.outputs and any("classification" in parameters for _, parameters in request.outputs):
        raise InvalidInput("the classification extension is not supported")
    scale = request.text_parameter("image_scale")
    if scale not in ("", *images.IMAGE_SCALES):
        raise InvalidInput(f"image_scale must be none, unit or symmetric, got {quoted(scale)}")
    return {
        tensor.name: _decode(
            tensor, signature.inputs[tensor.name], scale, limits, options.image, meter
        )
        for tensor in request.inputs
    }


def datatype_of(name: str, array: Array) -> str:
    dtype = dtypes.of(array)
    if dtype.kserve is None:
        raise InvalidInput(f"output {name!r} is {dtype.name}, which KServe v2 cannot carry")
    return dtype.kserve


def to_raw(array: Array) -> bytes:
    if array.dtype == object:
        return b"".join(part for item in array.flat for part in (_LENGTH.pack(len(item)), item))
    return array.tobytes()


def _decode(
    tensor: InputTensor,
    spec: TensorSpec,
    scale: str,
    limits: Limits,
    image: ImageOptions,
    meter: Meter,
) -> Array:
    name, shape = f"input {spec.name!r}", list(tensor.shape)
    count = dtypes.element_count(name, shape, limits.tensor_elements)
    dtype = dtypes.BY_KSERVE.get(tensor.datatype)
    is_image = dtype is dtypes.STRING and images.takes_pixels(spec, image)
    if dtype is None or (dtype is not spec.dtype and not is_image):
        expected = spec.dtype.kserve or spec.dtype.name
        raise InvalidInput(f"{name}: expected datatype {expected}, got {quoted(tensor.datatype)}")
    if not is_image and not spec.fits(shape):
        raise InvalidInput(f"{name}: expected shape {list(spec.shape or ())}, got {shape}")
    sent = TensorSpec(spec.name, dtype, None) if is_image else spec
    if isinstance(tensor.data, memoryview):
        flat = _from_raw(tensor.data, dtype, count, name, shape)
    elif isinstance(tensor.data, kserve.InferTensorContents):
        flat = _from_typed(tensor.data, sent, name)
    else:
        if isinstance(tensor.data, NumberList) and tensor.data.slots != count:
            _check_count(name, shape, count, int(np.prod(tensor.data.shape(name))))
        flat = json_tensors.to_array(tensor.data, sent, limits).reshape(-1)
    _check_count(name, shape, count, flat.size)
    if not count:
        meter.charge(footprint.of_empty(shape), f"the empty rows of {name}")
    if not is_image:
        return flat.reshape(shape)
    try:
        return images.to_pixels(flat.tolist(), spec, scale, limits, image, meter)
    except InvalidInput as error:
        raise InvalidInput(
            f"{name}: expected datatype {spec.dtype.kserve}, or BYTES holding images: {error}"
        ) from None


def _check_count(name: str, shape: list[int], expected: int, got: int) -> None:
    if got != expected:
        raise InvalidInput(f"{name}: expected {expected} elements for shape {shape}, got {got}")


def _from_raw(raw: memoryview, dtype: DType, count: int, name: str, shape: list[int]) -> Array:
    if dtype.kind != "string":
        if len(raw) != (size := count * dtype.numpy.itemsize):
            raise InvalidInput(
                f"{name}: expected {size} bytes for {dtype.kserve} {shape}, got {len(raw)}"
            )
        if dtype.kind == "bool" and (top := np.frombuffer(raw, np.uint8).max(initial=0)) > 1:
            raise InvalidInput(f"{name}: expected BOOL bytes of 0 or 1, got {top}")
        return np.frombuffer(raw, dtype.numpy)
    items, position = [], 0
    for index in range(count):
        if position + _LENGTH.size > len(raw):
            _check_count(name, shape, count, index)
        (length,) = _LENGTH.unpack_from(raw, position)
        position += _LENGTH.size
        if length > len(raw) - position:
            raise InvalidInput(
                f"{name}: element {index}'s length prefix says {length} bytes, "
                f"but {len(raw) - position} remain"
            )
        items.append(bytes(raw[position : (position := position + length)]))
    if position != len(raw):
        raise InvalidInput(f"{name}: expected {position} bytes for shape {shape}, got {len(raw)}")
    return dtypes.strings(items)


def _from_typed(contents: kserve.InferTensorContents, sent: TensorSpec, name: str) -> Array:
    datatype = sent.dtype.kserve or ""
    if (wanted := _TYPED_FIELDS.get(datatype)) is None:
        raise InvalidInput(f"{name}: {datatype} travels only in raw_input_contents")
    if others := [entry.name for entry, _ in contents.ListFields() if entry.name != wanted]:
        raise InvalidInput(f"{name}: expected {datatype} in {wanted}, got {listed(others)}")
    values = getattr(contents, wanted)
    if wanted in ("int_contents", "uint_contents"):
        return cast(np.fromiter(values, np.int64, len(values)), sent)
    return np.fromiter(values, sent.dtype.numpy, len(values))
