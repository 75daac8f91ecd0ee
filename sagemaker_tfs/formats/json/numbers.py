"""Long JSON lists of numbers, read into arrays without a Python object per number.

simdjson flattens ragged lists without a word, so the shape is proved separately: the text's
skeleton of brackets and commas must equal that of a regular list, and every slot must be full.
"""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import simdjson

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.json.memory import PARSING
from sagemaker_tfs.tensors.dtypes import MAX_RANK, Array, DType

# Small enough to stay in the CPU's cache, and to let other threads run between pieces.
PIECE_BYTES = 1 << 17
_SKELETON_COPIES = 5  # at the peak of comparing it with a regular one
_NOT_SKELETON = bytes(byte for byte in range(256) if byte not in b"[],")
_OPEN, _CLOSE = b"[]"
_STARTS_EMPTY = re.compile(rb"[\[\s]*\]")
_parsers = threading.local()


def read_numbers(text: bytes, dtype: DType) -> Array | None:
    """Flatten a JSON list. Return None if it holds anything but plain numbers that fit."""
    if dtype.kind not in ("float", "int"):
        return None
    if not hasattr(_parsers, "parser"):
        _parsers.parser = simdjson.Parser()
    code = "d" if dtype.kind == "float" else "u" if dtype.name == "uint64" else "i"
    try:
        buffer = _parsers.parser.parse(text).as_buffer(of_type=code)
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
    skeleton: bytes
    cuts: list[tuple[int, int]]  # where each piece ends, and the depth there
    meter: Meter

    @classmethod
    def at(
        cls, body: bytes, start: int, stop: int, meter: Meter = UNMETERED
    ) -> "NumberList | None":
        for character in b'"{}':
            if (found := body.find(character, start, stop)) >= 0:
                stop = found
        end = body.rfind(b"]", start, stop) + 1
        parts, cuts = [], []
        position, depth = start, 0
        while position < end:
            cut = body.find(b",", position + PIECE_BYTES, end)
            cut = end if cut < 0 else cut
            meter.check()
            meter.charge(most := _SKELETON_COPIES * (cut - position), PARSING)
            parts.append(body[position:cut].translate(None, _NOT_SKELETON))
            marks = np.frombuffer(parts[-1], np.uint8)
            meter.refund(most - _SKELETON_COPIES * marks.size)
            depth += int(np.count_nonzero(marks == _OPEN) - np.count_nonzero(marks == _CLOSE))
            cuts.append((cut, depth))
            position = cut + 1
        if cuts and depth == 0:
            return cls(body, start, end, b",".join(parts), cuts, meter)
        meter.refund(_SKELETON_COPIES * sum(map(len, parts)))
        return None

    @property
    def rank(self) -> int:
        head = self.skeleton[:256]
        return len(head) - len(head.lstrip(b"["))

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
        position, depth = self.start, 0
        view = memoryview(self.body)
        for cut, next_depth in self.cuts:
            self.meter.check()
            yield b"".join((b"[" * depth, view[position:cut], b"]" * next_depth)), position - depth
            position, depth = cut + 1, next_depth
