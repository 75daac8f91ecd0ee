"""How much memory JSON takes once it is parsed. The tests hold these figures to measured peaks."""

import sys

import numpy as np

from sagemaker_tfs.formats.counting import count
from sagemaker_tfs.tensors.dtypes import Array

PARSING, DECODING = "parsing the JSON", "decoding the JSON"
# Each mark stands for a Python object, its place in a list or a dict, and the parser's own node.
VALUE_BYTES, OBJECT_BYTES = 72, 200
_COST_OF_MARK = {b",": VALUE_BYTES, b"[": 104, b"{": OBJECT_BYTES, b":": 72, b'"': 48}
_COPIES, _WIDE_COPIES = 3, 10  # one emoji makes every character of its string take four bytes
_STRING_BYTES = sys.getsizeof(b"") + 16  # with the allocator's rounding


def to_parse(text: bytes) -> int:
    """Estimate the peak of turning all of a text into Python objects."""
    marks = sum(cost * count(text, mark) for mark, cost in _COST_OF_MARK.items() if mark in text)
    return of_text(text) + marks


def of_text(text: bytes) -> int:
    """Estimate what the characters take: the parser's copy, the strings, and those as bytes."""
    is_narrow = text.isascii() and (b"\\" not in text or b"\\u" not in text)
    return len(text) * (_COPIES if is_narrow else _WIDE_COPIES)


def held_by(array: Array) -> int:
    if array.dtype != np.object_:
        return array.nbytes
    return array.nbytes + array.size * _STRING_BYTES + sum(map(len, array.ravel().tolist()))
