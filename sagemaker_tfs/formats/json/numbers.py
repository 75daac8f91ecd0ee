"""Long JSON lists of numbers, read into arrays without a Python object per number.

`_numbers.c` reads a list that is plainly right. The rest, and every list where that could not be
compiled, go to simdjson. It flattens ragged lists without a word, so the shape is proved apart: the
text's skeleton of brackets and commas must equal that of a regular list, and every slot be full.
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

# Small enough to stay in the CPU's cache, and to let other threads run between pieces.
PIECE_BYTES = 1 << 17
_SKELETON_COPIES = 5  # at the peak of comparing it with a regular one
_NOT_SKELETON = bytes(byte for byte in range(256) if byte not in b"[],")
_STARTS_EMPTY = re.compile(rb"[\[\s]*\]")
_OPENING = re.compile(rb"(?:\[\s*+){1,256}")
_LONG_PIECE = 4 * PIECE_BYTES  # only text with hardly a comma makes one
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
    slots: int  # for numbers: one more than its commas
    meter: Meter

    @classmethod
    def at(
        cls, body: bytes, start: int, stop: int, meter: Meter = UNMETERED
    ) -> "NumberList | None":
        meter.check()
        stop, depth, commas = compiled.survey(body, start, stop)
        end = body.rfind(b"]", start, stop) + 1
        if not end:
            return None
        _, depth_after, commas_after = compiled.survey(body, end, stop)
        slots = commas - commas_after + 1
        return cls(body, start, end, slots, meter) if depth == depth_after else None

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

    def read_whole(self, dtype: DType, most: int) -> Array | None:
        """Read at most so many numbers in one pass. Return None if anything is amiss."""
        if dtype.numpy.kind not in "fiu" or self.slots > min(most, (self.end - self.start) // 2):
            return None
        self.meter.check()
        self.meter.charge(size := self.slots * dtype.numpy.itemsize, DECODING)
        array = np.empty(self.slots, dtype.numpy)
        if shape := compiled.read_into(array, dtype.numpy.kind, self.body, self.start, self.end):
            return array.reshape(shape)
        self.meter.refund(size)
        return None

    def shape(self, name: str, max_rank: int = MAX_RANK) -> list[int]:
        if (rank := self.rank) > max_rank:
            raise InvalidInput(f"{name}: expected at most {max_rank} levels of lists, got {rank}")
        shape: list[int] = []
        regular = item = b""
        for level in range(1, rank + 1):
            item = regular
            length = len(self.skeleton)
            if level < rank:  # that of the first list at this level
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
            next_depth = depth + compiled.survey(self.body, position, cut)[1]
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
