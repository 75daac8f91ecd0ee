"""Recognise `{"instances": [...]}` with rows of numbers in the declared shape, in one pass.

With its numbers and white space taken out, such a body is one known string for each row count.
"""

import math
import struct
from itertools import chain

import numpy as np
import orjson

from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.formats.json.tensors import STRUCT_CODES
from sagemaker_tfs.tensors.dtypes import MAX_RANK, Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_SPACE = b" \t\r\n"
_NUMBERS = b"0123456789+-.eE"
_NUMBERS_AND_SPACE = _NUMBERS + _SPACE
_KEY = b'"instances"'
_OPENING, _CLOSING = b"{%b:[" % _KEY.translate(None, _NUMBERS_AND_SPACE), b"]}"
_USUAL_OPENINGS = (b"{%b:[" % _KEY, b"{%b: [" % _KEY)


class PlainRows:
    def __init__(self, spec: TensorSpec) -> None:
        self._shape = (spec.shape or ())[1:]
        self._size = math.prod(self._shape)
        self._dtype, self._code = spec.dtype.numpy, STRUCT_CODES[spec.dtype.name]
        self._row = b""
        for size in reversed(self._shape):
            self._row = b"[%b]" % b",".join([self._row] * size)
        self._one_row = _OPENING + self._row + _CLOSING
        is_table = len(self._shape) == 1 and self._size > 1
        self._csv_row = b"," * (self._size - 1) if is_table else None
        self._may_hide_empty_lists = (1, *self._shape)[-1] == 1  # `[]` and `[1]` look alike

    @staticmethod
    def can_read(spec: TensorSpec, max_bytes: int, max_depth: int) -> bool:
        first, *others = spec.shape or (0,)
        return (
            spec.dtype.name in STRUCT_CODES
            and first == -1
            and all(size > 0 for size in others)
            and math.prod(others) < max_bytes
            and len(others) + 2 <= min(max_depth, MAX_RANK)
        )

    def count(self, body: bytes) -> int:
        """Return the rows, or 0 for any other body. A number may still be misspelled."""
        marks = body.translate(None, _NUMBERS_AND_SPACE)
        rows = 1
        if marks != self._one_row:
            rows += max(len(marks) - len(self._one_row), 0) // (len(self._row) + 1)
            if marks != _OPENING + b",".join([self._row] * rows) + _CLOSING:
                return 0
        if self._may_hide_empty_lists and b"[]" in body.translate(None, _SPACE):
            return 0
        text = body.strip()  # TF Serving would not notice a number after the end
        return rows if _KEY in text and text[:1] == b"{" and text[-1:] == b"}" else 0

    def read_csv(self, body: bytes) -> Array | None:
        """Read one line of numbers that JSON would spell the same. Return None for all else."""
        if body.translate(None, _NUMBERS).rstrip(b"\r\n") != self._csv_row:
            return None
        if b"\n" in (line := body.rstrip(b"\r\n")) or b"\r" in line:
            return None
        return self.read(b"{%b:[[%b]]}" % (_KEY, line), 1)

    def read(self, body: bytes, rows: int) -> Array | None:
        """Return None if a number is misspelled, or may not fit the type."""
        if body.startswith(_USUAL_OPENINGS):
            array = np.empty((rows, *self._shape), self._dtype)
            start, stop = body.find(b"["), len(body.rstrip(_SPACE)) - 1
            if compiled.read_into(array, self._dtype.kind, body, start, stop):
                return array
        try:
            values = orjson.loads(body)["instances"]
            for _ in self._shape:
                values = values[0] if len(values) == 1 else list(chain.from_iterable(values))
            data = struct.pack(f"={rows * self._size}{self._code}", *values)
        except (orjson.JSONDecodeError, struct.error, OverflowError):
            return None
        return np.ndarray((rows, *self._shape), self._dtype, data)
