"""One table of data types, with each protocol's name for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.protos import tensorflow as tf

# String tensors are object arrays of bytes: NumPy's own string types drop trailing NULs.
Array = npt.NDArray[Any]
Arrays = dict[str, Array]

MAX_RANK = 32
_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    enum: int
    numpy: np.dtype[Any]
    kind: str  # float, int, bool, string, complex, or other
    field: str  # TensorProto's typed field
    kserve: str | None


def _row(name: str, enum: int, kind: str, field: str, kserve: str | None) -> DType:
    special: dict[str, Any] = {"string": object, "bfloat16": ml_dtypes.bfloat16}
    return DType(name, enum, np.dtype(special.get(name, name)), kind, field, kserve)


ALL = (
    _row("float32", tf.DT_FLOAT, "float", "float_val", "FP32"),
    _row("float64", tf.DT_DOUBLE, "float", "double_val", "FP64"),
    _row("float16", tf.DT_HALF, "float", "half_val", "FP16"),
    _row("bfloat16", tf.DT_BFLOAT16, "float", "half_val", "BF16"),
    _row("int8", tf.DT_INT8, "int", "int_val", "INT8"),
    _row("int16", tf.DT_INT16, "int", "int_val", "INT16"),
    _row("int32", tf.DT_INT32, "int", "int_val", "INT32"),
    _row("int64", tf.DT_INT64, "int", "int64_val", "INT64"),
    _row("uint8", tf.DT_UINT8, "int", "int_val", "UINT8"),
    _row("uint16", tf.DT_UINT16, "int", "int_val", "UINT16"),
    _row("uint32", tf.DT_UINT32, "int", "uint32_val", "UINT32"),
    _row("uint64", tf.DT_UINT64, "int", "uint64_val", "UINT64"),
    _row("bool", tf.DT_BOOL, "bool", "bool_val", "BOOL"),
    _row("string", tf.DT_STRING, "string", "string_val", "BYTES"),
    _row("complex64", tf.DT_COMPLEX64, "complex", "scomplex_val", None),
    _row("complex128", tf.DT_COMPLEX128, "complex", "dcomplex_val", None),
)
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_KSERVE = {dtype.kserve: dtype for dtype in ALL if dtype.kserve}
_BY_ENUM = {dtype.enum: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
FLOAT32, STRING = BY_NAME["float32"], BY_NAME["string"]


def from_enum(enum: int) -> DType:
    """Look a type up. One that no array can hold, such as a resource, has the kind `other`."""
    if known := _BY_ENUM.get(enum) or _BY_ENUM.get(enum - _REFERENCE_OFFSET):
        return known
    name = tf.DataType.Name(enum) if enum in tf.DataType.values() else f"type {enum}"
    return DType(name.removeprefix("DT_").lower(), enum, np.dtype("V1"), "other", "", None)


def of(array: Array) -> DType:
    try:
        return _BY_NUMPY[array.dtype]
    except KeyError:
        raise InvalidInput(f"NumPy type {array.dtype} has no TensorFlow equivalent") from None


def strings(values: Sequence[bytes]) -> Array:
    return np.fromiter(values, object, len(values))


def element_count(name: str, shape: Sequence[int], limit: int) -> int:
    """Check a shape that a client declared, before anything of that size is allocated."""
    if (
        len(shape) <= MAX_RANK
        and 0 < (count := math.prod(shape)) <= limit
        and min(shape or [0]) >= 0
    ):
        return count
    if len(shape) > MAX_RANK:
        raise InvalidInput(f"{name}: expected at most {MAX_RANK} dimensions, got {len(shape)}")
    if any(size < 0 for size in shape):
        raise InvalidInput(f"{name}: expected no negative dimension, got shape {list(shape)}")
    # An empty tensor of shape [10**12, 0] still has 10**12 rows to write out.
    if math.prod(size or 1 for size in shape) > limit:
        raise TooLarge(
            f"{name}: shape {list(shape)} is over the limit of {limit} elements "
            "(SAGEMAKER_TFS_MAX_TENSOR_ELEMENTS)"
        )
    return math.prod(shape)


def raw_bytes(array: Array) -> memoryview:
    """View a numeric array as row-major bytes, copying only if it is small or not laid out so."""
    if array.nbytes <= 4096:  # Such a copy is quicker than the views.
        return memoryview(array.tobytes())
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
