"""An Arrow column as a model's input, or as cells to keep."""

import math
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagemaker_tfs.errors import BadRecord, InvalidInput
from sagemaker_tfs.formats.arrow import kinds
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.options import filler, no_filler
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.columns import Kept, Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_SPARK_VECTOR = {"type", "size", "indices", "values"}
_BYTES_PER_LIST = 32  # its length and its place, as several arrays of int64


class InputReader:
    """Reads one column for one input."""

    def __init__(self, name: str, spec: TensorSpec, body: Body) -> None:
        self._name, self._spec, self._limits = name, spec, body.limits
        self._meter = body.meter
        self._missing = body.options.table.missing
        self._splits: list[Array] = []  # of the lists read so far, from the outside in

    def read(self, column: pa.ChunkedArray) -> Array | Ragged:
        column = kinds.converted(column, kinds.spelled_out)
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        found = self._nested(array)
        if isinstance(column.type, pa.FixedShapeTensorType) and isinstance(found, np.ndarray):
            order = np.array(column.type.permutation or range(len(column.type.shape)), int)
            return found.reshape(len(found), *column.type.shape).transpose(0, *order + 1)
        return found

    def _nested(self, array: pa.Array) -> Array | Ragged:
        if kinds.is_uuid(array.type):
            self._charge(len(array) * 3 * footprint.OBJECT)
            array = pa.array(_uuids(array.storage), pa.string())
        elif isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        if not kinds.is_list(array.type):
            return self._flat(array)
        self._charge(len(array) * _BYTES_PER_LIST)
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        items, inner = array.flatten(), (self._spec.shape or ())[len(self._splits) + 1 :]
        if array.null_count:
            is_null = array.is_null().to_numpy(zero_copy_only=False)
            width = self._null_width(array, inner, int(is_null.argmax()))
            lengths[is_null] = width
            self._check_count(int(lengths.sum()))
            self._charge(int(lengths.sum()) * _BYTES_PER_LIST)
            gaps = np.repeat(is_null, lengths)
            items = items.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps))
        self._splits.append(splits := np.concatenate([[0], np.cumsum(lengths)]))
        values = self._nested(items)
        if isinstance(values, Ragged) or (lengths != lengths[:1]).any():
            return Ragged(values, splits)
        width = lengths[0] if len(lengths) else self._empty_width(array, inner)
        return values.reshape(len(lengths), width, *values.shape[1:])

    def _null_width(self, array: pa.Array, inner: Sequence[int], index: int) -> int:
        """A null list is a list of nulls, if the input says how many."""
        self._filler(index)
        if not inner or -1 in inner:
            raise self._error("expected a list, got null, and the input fixes no length", index)
        return inner[0] if kinds.is_list(array.type.value_type) else math.prod(inner)

    def _empty_width(self, array: pa.Array, inner: Sequence[int]) -> int:
        sizes = inner[:1] if kinds.is_list(array.type.value_type) else inner
        return getattr(array.type, "list_size", math.prod(max(size, 0) for size in sizes))

    def _flat(self, array: pa.Array) -> Array:
        self._check_count(len(array))
        if not array.null_count:
            return self._typed(array)
        self._charge(len(array) * (2 + 2 * 8))  # a mask, and the values twice
        is_present = array.is_valid().to_numpy(zero_copy_only=False)
        filler = self._filler(int(is_present.argmin()))
        with np.errstate(over="ignore"):
            filled = np.full(len(array), filler, self._spec.dtype.numpy)
        filled[is_present] = self._typed(array.drop_null(), is_present)
        return filled

    def _filler(self, index: int) -> object:
        dtype = self._spec.dtype
        if (value := filler(dtype, self._missing)) is None:
            raise self._error(no_filler(dtype, self._missing, "null"), index)
        return value.encode() if isinstance(value, str) else value

    def _typed(self, array: pa.Array, is_present: Array | None = None) -> Array:
        """`is_present` says where these values stand, if nulls were dropped from among them."""
        kind, dtype = array.type, self._spec.dtype
        if not len(array):
            return np.empty(0, dtype.numpy)
        if dtype.kind == "string":
            if not (kinds.is_text(kind) or pa.types.is_fixed_size_binary(kind)):
                raise self._wrong_type(kind)
            self._charge(len(array) * footprint.OBJECT)
            strings: Array = array.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
            return strings
        if pa.types.is_decimal(kind):
            self._charge(len(array) * footprint.OBJECT)  # they go by way of text
            array = self._from_decimals(array)
        elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            raise self._wrong_type(kind)
        numbers = array.to_numpy(zero_copy_only=False)
        try:
            return cast(numbers, self._spec, self._meter)
        except InvalidInput as error:
            index = _first_uncastable(numbers, self._spec)
            if is_present is not None:
                index = int(np.flatnonzero(is_present)[index])
            raise self._error(str(error), index) from None

    def _from_decimals(self, array: pa.Array) -> pa.Array:
        dtype = self._spec.dtype
        if dtype.kind not in ("int", "bool"):
            return _as_floats(array)
        try:
            return array.cast(pa.uint64() if dtype.name == "uint64" else pa.int64())
        except pa.ArrowInvalid:
            message = f"expected {dtype.name} values, got decimals that it cannot hold"
            raise self._error(message) from None

    def _wrong_type(self, kind: pa.DataType) -> InvalidInput:
        is_vector = pa.types.is_struct(kind) and {field.name for field in kind} == _SPARK_VECTOR
        got = "Spark ML vectors; convert them with vector_to_array" if is_vector else str(kind)
        return self._error(
            f"expected {self._spec.dtype.name} values, got {got.removeprefix('large_')[:200]}"
        )

    def _charge(self, size: int) -> None:
        self._meter.check()
        self._meter.charge(size, f"column {self._name!r}")

    def _check_count(self, count: int) -> None:
        dtypes.element_count(f"input {self._spec.name!r}", [count], self._limits.tensor_elements)

    def _error(self, message: str, index: int | None = None) -> InvalidInput:
        subject = f"input {self._spec.name!r}"
        if index is None:
            return InvalidInput(f"column {self._name!r} ({subject}): {message}")
        for splits in reversed(self._splits):
            index = int(np.searchsorted(splits, index, side="right")) - 1
        return BadRecord(message, instance=index, column=self._name, subject=subject)


def _first_uncastable(numbers: Array, spec: TensorSpec) -> int:
    low, high = 0, len(numbers)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cast(numbers[low:middle], spec)
            low = middle
        except InvalidInput:
            high = middle
    return low


def cells(column: pa.ChunkedArray, decimals_as_text: bool) -> Kept:
    """Give each cell as a JSON value too, for the replies that have no such types."""

    def as_text(kind: pa.DataType) -> pa.DataType:
        is_text = pa.types.is_temporal(kind) or (decimals_as_text and pa.types.is_decimal(kind))
        return pa.large_string() if is_text else kind

    plain = kinds.converted(kinds.converted(column, kinds.spelled_out), as_text)
    if kinds.is_uuid(plain.type):
        return Kept.of([text for part in plain.chunks for text in _uuids(part.storage)], column)
    with suppress(pa.ArrowInvalid):  # whole decimals stay exact, if they all fit
        plain = kinds.converted(plain, lambda k: pa.int64() if pa.types.is_decimal(k) else k)
    plain = _as_floats(plain)
    if kinds.is_text(plain.type) or (pa.types.is_primitive(plain.type) and not plain.null_count):
        return Kept(plain.to_numpy().astype(object, copy=False), column)
    return Kept.of(plain.to_pylist(), column)


def _as_floats(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Widen by way of text, which gives the nearest float64 to a decimal, and 0.1 for 0.1."""

    def is_widened(kind: pa.DataType) -> bool:
        return bool(pa.types.is_decimal(kind) or pa.types.is_float32(kind))

    wide = kinds.with_leaves(column.type, lambda kind: pa.float64() if is_widened(kind) else kind)
    text = kinds.converted(column, lambda kind: pa.large_string() if is_widened(kind) else kind)
    return text if text.type == wide else text.cast(wide)


def _uuids(storage: pa.Array) -> list[str | None]:
    return [raw and str(UUID(bytes=raw)) for raw in storage.to_pylist()]
