"""How much memory values take that are much smaller in a body."""

import math
from collections.abc import Sequence
from itertools import takewhile

from sagemaker_tfs.tensors.dtypes import DType

OBJECT = 64  # a small Python object, and a pointer to it
ELEMENTS_AT_ONCE = 1 << 18  # other threads run between pieces
_ROWS_AT_ONCE = 4096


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
    """A tensor of shape [10**8, 0] takes no room, but the reply may have a list for each row."""
    return 2 * OBJECT * slots(shape)


def of_objects(shape: Sequence[int]) -> int:
    """Estimate an array as nested Python lists."""
    return OBJECT * (slots(shape) + _lists(shape))


def _lists(shape: Sequence[int]) -> int:
    """Count the lists inside the outermost one."""
    total, count = 0, 1
    for size in shape[:-1]:
        count *= size
        total += count
    return total
