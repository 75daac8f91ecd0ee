"""How large a column will be once dictionaries, runs and views are expanded."""

import numpy as np
import pyarrow as pa

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.formats.arrow import kinds
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.transport.compression import body_too_large

OFFSET_BYTES = 4  # what a string or a list takes, even if it is empty


class Budget:
    """Adds up what a body inflates to, and refuses it at the limit."""

    def __init__(self, limits: Limits, meter: Meter) -> None:
        self.limits, self.left, self._meter = limits, limits.body_bytes, meter
        self.values = 0  # counted so far, at every level of lists

    def spend(self, size: float) -> None:
        if size < 0:
            raise ValueError("a size is negative")
        self.left -= int(size)
        if self.left < 0:
            raise body_too_large("the decompressed table", self.limits.body_bytes)
        self._meter.check()

    def charge(self, copies: int) -> None:
        """Charge for all that was spent. It comes last, so that the size limit refuses first."""
        self._meter.charge(copies * (self.limits.body_bytes - self.left), "the decompressed table")

    def check_count(self, column: str, count: int) -> None:
        dtypes.element_count(f"column {column!r}", [count], self.limits.tensor_elements)
        self.values += count

    def spend_on(self, column: str, array: pa.Array) -> None:
        """Only NumPy looks at the values, since their offsets have not been validated yet."""
        self.check_count(column, len(array))
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            self.spend_on(column, array.storage)
        elif isinstance(kind, pa.StructType):
            self.spend(len(array))
            for index in range(kind.num_fields):
                self.spend_on(column, array.field(index))
        elif kinds.is_list(kind) or isinstance(kind, pa.MapType):
            self.spend(len(array) * OFFSET_BYTES)
            self.spend_on(column, array.values)
        elif isinstance(kind, pa.DictionaryType):
            # Every batch may repeat a large dictionary, which takes time though it takes no room.
            self.spend(len(array) + len(array.dictionary))
            sizes, indices = _sizes(array.dictionary), _present(array.indices)
            self.spend(sizes[indices].sum(dtype=float) - len(indices))
        elif isinstance(kind, pa.RunEndEncodedType):
            self.spend(len(array.values))
            ends = np.minimum(_present(array.run_ends), len(array))
            self.spend(np.diff(ends, prepend=0).astype(float) @ _sizes(array.values))
        elif kinds.is_text(kind):
            self.spend(_sizes(array).sum(dtype=float))
        else:
            self.spend(len(array) * _width(kind))


def _sizes(array: pa.Array) -> Array:
    """Return the bytes that each value takes."""
    kind, start, count = array.type, array.offset, len(array)
    if not kinds.is_text(kind) or not count:
        return np.broadcast_to(_width(kind) if count else 0, count)
    data = array.buffers()[1]
    if kinds.is_view(kind):
        lengths = np.frombuffer(data, np.uint32, 4 * count, 16 * start)[::4].astype(np.int64)
        if array.null_count:
            lengths *= array.is_valid().to_numpy(zero_copy_only=False)
    else:
        width = 8 if kind in (pa.large_string(), pa.large_binary()) else 4
        lengths = np.diff(np.frombuffer(data, f"i{width}", count + 1, width * start))
    return lengths + OFFSET_BYTES


def _present(numbers: pa.Array) -> Array:
    array: Array = (numbers.drop_null() if numbers.null_count else numbers).to_numpy()
    return array


def _width(kind: pa.DataType) -> int:
    if kind.num_fields or isinstance(kind, pa.DictionaryType):
        raise pa.ArrowNotImplementedError(f"cannot spell out values of type {kind}")
    return 1 if pa.types.is_null(kind) else max(int(kind.bit_width) // 8, 1)
