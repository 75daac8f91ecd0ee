"""Arrays to and from TensorProto, with no Python object per number where the wire allows."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from sagemaker_tfs.budget import COPIES, UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, TooLarge, quoted
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.protos.packed import PackedTensor
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.dtypes import Array, Arrays, DType

_PACKED_FIELDS = {field.name: field.number for field in PackedTensor.DESCRIPTOR.fields}
_TENSOR_CONTENT = 4
_MOST_REPEATS = 1 << 22
_LARGEST_MESSAGE = 2**31 - 1
_ELEMENTS_AT_ONCE = 65_536
_STRINGS_AT_ONCE = 4096
_SMALL_BYTES = 4096

Pieces = list[bytes | memoryview]


def to_array(
    name: str,
    proto: tf.TensorProto,
    max_elements: int,
    content: bytes = b"",
    meter: Meter = UNMETERED,
) -> Array:
    """Read either form. As in TensorFlow, too few typed values repeat the last one."""
    dtype = dtypes.from_enum(proto.dtype)
    problem = f"tensor parsing error: {quoted(name)}"
    if dtype.kind == "other" or dtype.enum != proto.dtype:
        raise InvalidInput(f"{problem}: expected numbers, booleans or strings, got {dtype.name}")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    count = dtypes.element_count(problem, shape, max_elements)
    if not count:
        meter.charge(footprint.of_empty(shape), f"the empty rows of input {name!r}")
    if content := content or proto.tensor_content:
        if dtype.kind == "string":
            return dtypes.strings(_split_strings(problem, content, count)).reshape(shape)
        if len(content) != (size := count * dtype.numpy.itemsize):
            raise InvalidInput(
                f"{problem}: {dtype.name} {shape} takes {size} bytes, got {len(content)}"
            )
        return np.frombuffer(content, dtype.numpy).reshape(shape)
    values = _typed_values(proto, dtype)
    if count - len(values) > _MOST_REPEATS:  # a few bytes must not ask for gigabytes
        raise TooLarge(f"{problem}: shape {shape} takes {count} values, got {len(values)}")
    if len(values) < count:
        each = dtype.numpy.itemsize
        if dtype.kind == "string" and len(values):
            each += len(values[-1])
        meter.charge(COPIES * each * (count - len(values)), f"the repeats of input {name!r}")
        filled = np.empty(count, dtype.numpy)
        filled.fill(values[-1] if len(values) else b"" if dtype.kind == "string" else 0)
        filled[: len(values)] = values
        values = filled
    return values[:count].reshape(shape)


def from_packed(name: str, packed: PackedTensor) -> Array:
    """Read an engine's output, whose typed field holds every element."""
    content = b""
    for field, value in packed.ListFields():
        content += value
        packed.ClearField(field.name)
    rest = packed.SerializeToString()
    if content and len(rest) < _SMALL_BYTES:
        kind, shape, size = _read_header(rest)
        if size == len(content):
            return np.ndarray(shape, kind, content)
    return to_array(name, tf.TensorProto.FromString(rest), _LARGEST_MESSAGE, content)


@lru_cache(maxsize=1024)
def _read_header(header: bytes) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    proto = tf.TensorProto.FromString(header)
    kind, shape = dtypes.from_enum(proto.dtype).numpy, tuple(d.size for d in proto.tensor_shape.dim)
    return kind, shape, kind.itemsize * math.prod(shape)


def fill_typed(proto: tf.TensorProto, array: Array) -> None:
    """Write the typed repeated field, as TF Serving does in its replies."""
    dtype = dtypes.of(array)
    header = _header(dtype, array.shape)
    if number := _PACKED_FIELDS.get(dtype.field):
        proto.MergeFromString(b"".join([header, *_delimited(number, [dtypes.raw_bytes(array)])]))
        return
    proto.MergeFromString(header)
    flat = array.reshape(-1)
    if dtype.field == "half_val":
        flat = flat.view(np.uint16)
    field = getattr(proto, dtype.field)
    for start in range(0, flat.size, _ELEMENTS_AT_ONCE):
        field.extend(flat[start : start + _ELEMENTS_AT_ONCE].tolist())


def append_map(head: bytes, number: int, arrays: Arrays) -> bytes:
    """Add a `map<string, TensorProto>` field to a message, with numbers as `tensor_content`.

    Protobuf would copy each tensor three times. This copies it once, and then points `arrays`
    at that copy, so that a large request does not hold its tensors twice.
    """
    pieces: Pieces = [head]
    ends, size = {}, len(head)
    for name, array in arrays.items():
        if array.dtype.hasobject:
            tensor = [_header(dtypes.of(array), array.shape), *_string_values(array.reshape(-1))]
            entry = _delimited(number, _delimited(1, [name.encode()]) + _delimited(2, tensor))
        else:
            entry = [_entry_head(number, name, array.dtype, array.shape), dtypes.raw_bytes(array)]
        pieces += entry
        ends[name] = size = size + sum(map(len, entry))
    if size > _LARGEST_MESSAGE:
        raise TooLarge(f"the inputs take {size} bytes, over gRPC's limit of 2 GiB")
    message = b"".join(pieces)
    if size <= _SMALL_BYTES:
        return message
    for name, array in arrays.items():
        if array.dtype != object:
            arrays[name] = np.ndarray(array.shape, array.dtype, message, ends[name] - array.nbytes)
    return message


@lru_cache(maxsize=1024)
def _entry_head(number: int, name: str, kind: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Serialize all of a map's entry but the numbers, which come last."""
    header = _header(dtypes.of(np.empty(0, kind)), shape)
    size = kind.itemsize * math.prod(shape)
    tensor = header + _field_head(_TENSOR_CONTENT, size)
    key = name.encode()
    entry = _field_head(1, len(key)) + key + _field_head(2, len(tensor) + size) + tensor
    return _field_head(number, len(entry) + size) + entry


def _string_values(flat: Array) -> Pieces:
    """Messages merge when joined, so protobuf need never hold all the strings at once."""
    runs = (flat[at : at + _STRINGS_AT_ONCE] for at in range(0, flat.size, _STRINGS_AT_ONCE))
    return [tf.TensorProto(string_val=run.tolist()).SerializeToString() for run in runs]


def _delimited(number: int, pieces: Pieces) -> Pieces:
    return [_field_head(number, sum(map(len, pieces))), *pieces]


def _field_head(number: int, size: int) -> bytes:
    head = bytearray([number << 3 | 2])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head)


@lru_cache(maxsize=1024)
def _header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """Serialize a tensor's type and shape."""
    proto = tf.TensorProto()
    proto.dtype = dtype.enum  # type: ignore[assignment]
    proto.tensor_shape.SetInParent()
    for size in shape:
        proto.tensor_shape.dim.add(size=size)
    return proto.SerializeToString()


def _typed_values(proto: tf.TensorProto, dtype: DType) -> Array:
    if dtype.field in _PACKED_FIELDS:
        packed = getattr(PackedTensor.FromString(proto.SerializeToString()), dtype.field)
        return np.frombuffer(packed, dtype.numpy, len(packed) // dtype.numpy.itemsize)
    field = getattr(proto, dtype.field)
    if dtype.field == "half_val":
        return np.fromiter(field, np.int32, len(field)).astype(np.uint16).view(dtype.numpy)
    if dtype.field == "int_val":
        return np.fromiter(field, np.int32, len(field)).astype(dtype.numpy, copy=False)
    return np.fromiter(field, dtype.numpy, len(field))


def _split_strings(problem: str, content: bytes, count: int) -> list[bytes]:
    """Read strings from `tensor_content`: every length as a varint, then all the bytes."""
    lengths: list[int] = []
    position = length = shift = 0
    while len(lengths) < count and position < len(content) and shift < 35:
        byte = content[position]
        position += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) < count or position + sum(lengths) != len(content):
        raise InvalidInput(f"{problem}: {len(content)} bytes do not hold exactly {count} strings")
    return [content[position : (position := position + length)] for length in lengths]
