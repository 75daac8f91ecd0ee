"""How much memory values take, as inputs and while a reply is written.

These are estimates, made before the memory is spent. Tests hold them against measured peaks.
"""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from sagemaker_tfs.tensors.columns import Column, Columns, Kept, Rows, flattened
from sagemaker_tfs.tensors.dtypes import Array, Arrays, DType
from sagemaker_tfs.tensors.ranked import Ranked

OBJECT = 64  # a small Python object, and a pointer to it
_JOINED = 160  # a small bytes object while it is being joined to others
_SMALL = 1000  # up to so many values, a closer estimate is not worth its time
_FLOAT_CHARACTERS = {2: 13, 4: 13, 8: 22}  # with the comma, by the size of the type
ELEMENTS_AT_ONCE = 1 << 18  # other threads run between pieces
_ROWS_AT_ONCE = 4096

OfReply = Callable[[Columns], int]


def slots(shape: Sequence[int]) -> int:
    """Count a shape's elements or, if it has none, its innermost empty lists."""
    return math.prod(shape) or math.prod(takewhile(bool, shape))


def rows_at_once(width: int) -> int:
    """Say how many rows of so many values are written as text in one run."""
    return min(ELEMENTS_AT_ONCE // max(width, 1) + 1, _ROWS_AT_ONCE)


def of_tensor(shape: Sequence[int], dtype: DType) -> int:
    """This leaves out the text of strings."""
    if not (count := math.prod(shape)):
        return of_empty(shape)
    return count * (OBJECT if dtype.kind == "string" else dtype.numpy.itemsize)


def of_empty(shape: Sequence[int]) -> int:
    """A tensor of shape [10**8, 0] takes no room, but the model may answer each of its rows."""
    return 8 * slots(shape)


def of_objects(shape: Sequence[int]) -> int:
    """Estimate an array as nested Python lists."""
    return OBJECT * (slots(shape) + _lists(shape))


def of_request(inputs: Arrays) -> int:
    """Estimate the peak of writing inputs for an engine. Strings go in runs, which are joined."""
    size = 0
    for array in inputs.values():
        size += array.nbytes + (2 * sum(map(len, array.flat)) if array.dtype.hasobject else 0)
    return size


def as_binary(columns: Columns) -> int:
    """Estimate the peak of writing a reply that holds numbers as they are in memory."""
    return sum(map(_as_binary, columns.values()))


def as_typed(columns: Columns) -> int:
    """Estimate the same for a TensorProto's typed fields."""
    return sum(map(_as_typed, columns.values()))


def as_arrow(columns: Columns) -> int:
    """Arrow has an offset for every list, even an empty one."""
    return as_binary(columns) + _offsets(columns)


def as_parquet(columns: Columns) -> int:
    """Parquet's writer adds two levels to every value, and tries a dictionary first."""
    return 2 * (as_typed(columns) + _offsets(columns))


def as_fixed_width(columns: Columns) -> int:
    """NumPy pads every string to the longest, at four bytes for each character."""
    padded = 0
    for column in columns.values():
        if isinstance(column, Ranked):
            padded += column.indexes.size * column.labels.longest
        elif not isinstance(column, np.ndarray) or column.dtype == object:
            for part in flattened({"": column}).values():
                if part.dtype == object:
                    padded += part.size * max(map(len, part.flat), default=0)
    return as_binary(columns) + 3 * 4 * padded


def as_text(columns: Columns) -> int:
    """Estimate the peak of writing a reply as JSON or CSV."""
    if len(columns) == 1:
        return _as_text(*columns.values())
    return sum(_as_text(c) + 2 * (len(n) + 4) * slots(c.shape[:1]) for n, c in columns.items())


def _offsets(columns: Columns) -> int:
    return sum(24 * _lists(column.shape) for column in columns.values())


def _as_binary(column: Column) -> int:
    if isinstance(column, np.ndarray) and column.dtype != object:
        is_widened = column.itemsize == 2 and column.dtype.kind not in "iu"  # to float32
        return column.nbytes * (8 if is_widened else 4)
    return _of_others(column, _as_binary)


def _as_typed(column: Column) -> int:
    if isinstance(column, np.ndarray) and column.dtype != object:
        # Protobuf holds a small number in four bytes, and may write it in ten.
        return column.size * (4 * column.itemsize if column.dtype.kind == "f" else 32)
    return _of_others(column, _as_typed)


def _as_text(column: Column) -> int:
    if isinstance(column, Kept):
        return _strings_as_text(column.shape, _kept_characters(column.values))
    if not isinstance(column, np.ndarray):
        return _of_others(column, _as_text)
    if column.dtype == object:
        return _strings_as_text(column.shape, sum(map(len, column.flat)))
    if 0 < (size := column.size) <= _SMALL:
        return size * OBJECT
    if size and column.dtype.kind in "iu":
        sample = column.flat[:: size // _SMALL + 1]
        width = max(len(str(sample.min())), len(str(sample.max()))) + 1
    else:
        width = _FLOAT_CHARACTERS.get(column.itemsize, 6)
    if size:
        return 3 * (size * width + 2 * _lists(column.shape))
    # An array with no values is written in one piece, and orjson builds a tree of its lists.
    return 104 * _lists(column.shape)


def _strings_as_text(shape: Sequence[int], characters: int) -> int:
    """Only one run of rows is Python objects at a time."""
    count, row = math.prod(shape) + _lists(shape), math.prod(shape[1:]) + _lists(shape[1:]) + 1
    at_once = min(count, row * rows_at_once(math.prod(shape[1:])))
    return _JOINED * at_once + 4 * (characters + 3 * count)


def _of_others(column: Column, of_part: Callable[[Column], int]) -> int:
    """Estimate what is written one Python object at a time."""
    if isinstance(column, np.ndarray):
        return _JOINED * (column.size + _lists(column.shape)) + 4 * sum(map(len, column.flat))
    if isinstance(column, Kept):
        return _JOINED * len(column) + 4 * _kept_characters(column.values)
    if isinstance(column, Ranked):
        return column.indexes.size * (2 * _JOINED + 3 * column.labels.longest)
    parts = column.parts().values()
    each = _JOINED * sum(map(len, parts)) if isinstance(column, Rows) else 0
    return each + sum(map(of_part, parts))


def _kept_characters(cells: Array) -> int:
    return sum(len(cell) if type(cell) in (str, bytes) else len(str(cell)) for cell in cells)


def _lists(shape: Sequence[int]) -> int:
    """Count the lists inside the outermost one."""
    total, count = 0, 1
    for size in shape[:-1]:
        count *= size
        total += count
    return total
