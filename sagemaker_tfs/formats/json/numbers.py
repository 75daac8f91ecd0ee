"""Long JSON lists of numbers, read into arrays without a Python object per number.

`_numbers.c` reads a regular list of ordinary numbers. There is one fallback, for a list that it
declines and for an installation without it: simdjson reads the list in pieces. simdjson flattens
ragged lists silently, so the shape comes from the text's skeleton of brackets and commas, which
must equal that of a regular list.
"""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import simdjson

from sagemaker_tfs.budget import UNMETERED, Meter, Scratch
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.formats.json.memory import DECODING, PARSING, to_parse
from sagemaker_tfs.tensors.dtypes import MAX_RANK, Array, DType

# A piece is small enough to stay in the CPU's cache, and other threads run between pieces.
PIECE_BYTES = 1 << 17
_SKELETON_COPIES = 5  # so many exist at once while it is compared with a regular one
_NOT_SKELETON = bytes(byte for byte in range(256) if byte not in b"[],")
_STARTS_EMPTY = re.compile(rb"[\[\s]*\]")
_OPENING = re.compile(rb"(?:\[\s*+){1,256}")
_LONG_PIECE = 4 * PIECE_BYTES  # a piece is this long only if the text has hardly any commas
_parsers = threading.local()


def read_numbers(text: bytes, dtype: DType) -> Array | None:
    """Flatten a JSON list. Return None if it holds anything but plain numbers that fit."""
    if dtype.kind not in ("float", "int"):
        return None
    if not hasattr(_parsers, "parser"):
        _parsers.parser = simdjson.Parser()
    # A parser keeps the memory of the longest text that it has read.
    parser: Any = _parsers.parser if len(text) <= _LONG_PIECE else simdjson.Parser()
    code = "d" if dtype.kind == "float" else "u" if dtype.name == "uint64" else "i"
    try:
        buffer = parser.parse(text).as_buffer(of_type=code)
    except (ValueError, TypeError, RuntimeError):
        return None
    numbers = np.frombuffer(buffer, {"d": np.float64, "u": np.uint64, "i": np.int64}[code])
    if dtype.kind == "int" and numbers.size:
        bounds = np.iinfo(dtype.numpy)
        if numbers.min() < bounds.min or numbers.max() > bounds.max:
            return None
    return numbers


@dataclass(frozen=True)
class NumberList:
    """A list with no string or object inside, still as text."""

    body: bytes
    start: int
    end: int
    slots: int  # the places for numbers, which is one more than its commas
    meter: Meter

    @classmethod
    def at(
        cls, body: bytes, start: int, stop: int, meter: Meter = UNMETERED
    ) -> "NumberList | None":
        meter.check()
        stop, _, depth, commas = compiled.survey(body, start, stop)
        if not (end := body.rfind(b"]", start, stop) + 1):
            return None
        _, lists_after, _, commas_after = compiled.survey(body, end, stop)
        if depth != lists_after:
            return None
        return cls(body, start, end, commas - commas_after + 1, meter)

    @cached_property
    def skeleton(self) -> bytes:
        return b",".join(
            _skeleton(self.body, position, cut, self.meter)
            for position, cut in _spans(self.body, self.start, self.end)
        )

    @property
    def rank(self) -> int:
        opening = _OPENING.match(self.body, self.start)
        return self.body.count(b"[", self.start, opening.end()) if opening else 0

    def read_regular(self, dtype: DType, most: int) -> Array | None:
        """Read at most so many numbers with the C reader. Return None if it declines."""
        fits = self.slots <= min(most, (self.end - self.start) // 2)
        if not fits or dtype.kind not in ("float", "int"):
            return None
        self.meter.check()
        # C has no 16-bit floats, so those are read as float64 and rounded afterwards.
        is_half = dtype.kind == "float" and dtype.numpy.itemsize == 2
        read_as = np.dtype(np.float64) if is_half else dtype.numpy
        with Scratch(self.meter) as scratch, np.errstate(over="ignore"):
            scratch.charge(self.slots * read_as.itemsize, DECODING)
            array = np.empty(self.slots, read_as)
            shape = compiled.read_into(array, read_as.kind, self.body, self.start, self.end)
            if not shape:
                return None
            if is_half:
                scratch.charge(self.slots * dtype.numpy.itemsize, DECODING)
                array = array.astype(dtype.numpy)
        self.meter.charge(array.nbytes, DECODING)
        return array.reshape(shape)

    def shape(self, name: str, max_rank: int = MAX_RANK) -> list[int]:
        head = self.skeleton[:256]
        if (rank := len(head) - len(head.lstrip(b"["))) > max_rank:
            raise InvalidInput(f"{name}: expected at most {max_rank} levels of lists, got {rank}")
        shape: list[int] = []
        regular = item = b""
        for level in range(1, rank + 1):
            item = regular
            length = len(self.skeleton)
            if level < rank:  # measure the first list at this level
                length = self.skeleton.find(b"]" * level) + level - (rank - level)
            shape.insert(0, max((length - 1) // (len(item) + 1), 1))
            regular = b"".join((b"[", (item + b",") * (shape[0] - 1), item, b"]"))
        if regular != self.skeleton:
            common = min(len(regular), len(self.skeleton))
            ours, theirs = (np.frombuffer(s, np.uint8, common) for s in (regular, self.skeleton))
            differs = ours != theirs
            position = int(differs.argmax()) if differs.any() else common
            raise InvalidInput(
                f"{name}: expected every item to have the shape {shape[1:]}, "
                f"but item {(position - 1) // (len(item) + 1)} has another"
            )
        if _STARTS_EMPTY.match(self.body, self.start):
            shape[-1] = 0
        return shape

    def pieces(self) -> Iterator[tuple[bytes, int]]:
        """Yield each piece, with brackets added to make it a list, and its offset."""
        depth, view = 0, memoryview(self.body)
        for position, cut in _spans(self.body, self.start, self.end):
            self.meter.check()
            next_depth = depth + compiled.survey(self.body, position, cut)[2]
            with Scratch(self.meter) as scratch:
                if is_long := cut - position + depth + next_depth > _LONG_PIECE:
                    scratch.charge(2 * (cut - position + depth + next_depth), DECODING)
                text = b"".join((b"[" * depth, view[position:cut], b"]" * next_depth))
                if is_long:
                    scratch.charge(to_parse(text), DECODING)
                yield text, position - depth
            depth = next_depth


def _spans(body: bytes, position: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut at commas, and after a list's end if one is near."""
    while position < end:
        least = position + PIECE_BYTES
        cut = body.find(b",", max(least, body.find(b"]", least, least + PIECE_BYTES)), end)
        cut = end if cut < 0 else cut
        yield position, cut
        position = cut + 1


def _skeleton(body: bytes, start: int, end: int, meter: Meter) -> bytes:
    meter.check()
    meter.charge(most := _SKELETON_COPIES * (end - start), PARSING)
    skeleton = body[start:end].translate(None, _NOT_SKELETON)
    meter.refund(most - _SKELETON_COPIES * len(skeleton))
    return skeleton
