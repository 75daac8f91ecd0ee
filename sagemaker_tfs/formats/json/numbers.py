"""Long JSON lists of numbers, read into arrays without a Python object per number.

simdjson flattens ragged lists without a word, so the shape is proved separately: the text's
skeleton of brackets and commas must equal that of a regular list, and every slot must be full.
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
from sagemaker_tfs.formats.json.memory import DECODING, PARSING, to_parse
from sagemaker_tfs.tensors.dtypes import MAX_RANK, Array, DType

# Small enough to stay in the CPU's cache, and to let other threads run between pieces.
PIECE_BYTES = 1 << 17
_SKELETON_COPIES = 5  # at the peak of comparing it with a regular one
_NOT_SKELETON = bytes(byte for byte in range(256) if byte not in b"[],")
_OPEN, _CLOSE = b"[]"
_STARTS_EMPTY = re.compile(rb"[\[\s]*\]")
_STARTS_WIDE_ROW = re.compile(rb"\[\s*+\[(?:[^\[\],]{1,64}+,){47}")
_LONG_PIECE = 4 * PIECE_BYTES  # only text with hardly a comma makes one
_parsers = threading.local()


def read_numbers(text: bytes, dtype: DType, width: int = 0) -> Array | None:
    """Flatten a JSON list. Return None if it holds anything but plain numbers that fit.

    Given a `width`, its items must be lists of that length, with as many numbers for each.
    """
    if dtype.kind not in ("float", "int"):
        return None
    if not hasattr(_parsers, "parser"):
        _parsers.parser = simdjson.Parser()
    # A parser keeps the memory of the longest text that it has read.
    parser: Any = _parsers.parser if len(text) <= _LONG_PIECE else simdjson.Parser()
    code = "d" if dtype.kind == "float" else "u" if dtype.name == "uint64" else "i"
    try:
        parsed = parser.parse(text)
        buffer = parsed.as_buffer(of_type=code)
        if width and (set(map(len, parsed)) != {width} or buffer.size != 8 * width * len(parsed)):
            return None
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
    known_skeleton: bytes  # empty for wide rows, which seldom need one
    lists: int  # in all, with this one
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
        has_wide_rows = _STARTS_WIDE_ROW.match(body, start, end)
        parts, cuts = [], []
        lists = depth = 0
        for position, cut in _spans(body, start, end):
            if has_wide_rows and cut - position <= _LONG_PIECE:
                meter.check()
                marks = np.frombuffer(body, np.uint8, cut - position, position)
            else:
                parts.append(_skeleton(body, position, cut, meter))
                marks = np.frombuffer(parts[-1], np.uint8)
            lists += (opened := int(np.count_nonzero(marks == _OPEN)))
            depth += opened - int(np.count_nonzero(marks == _CLOSE))
            cuts.append((cut, depth))
        if cuts and depth == 0:
            skeleton = b"" if has_wide_rows else b",".join(parts)
            return cls(body, start, end, skeleton, lists, cuts, meter)
        meter.refund(_SKELETON_COPIES * sum(map(len, parts)))
        return None

    @cached_property
    def skeleton(self) -> bytes:
        return self.known_skeleton or b",".join(
            _skeleton(self.body, position, cut, self.meter)
            for position, cut in _spans(self.body, self.start, self.end)
        )

    @property
    def rank(self) -> int:
        head = self.known_skeleton[:256] or b"[["
        return len(head) - len(head.lstrip(b"["))

    def as_wide_rows(self, dtype: DType, most: int) -> Array | None:
        """Read a matrix of at most so many numbers. Return None if anything is amiss.

        simdjson knows each row's length, and asking it costs less than a skeleton if rows are wide.
        """
        if self.known_skeleton or any(depth != 1 for _, depth in self.cuts[:-1]):
            return None
        width = self.body.count(b",", self.start, self.body.find(b"]", self.start)) + 1
        count, filled = (self.lists - 1) * width, 0
        if count > min(most, (self.end - self.start) // 2):
            return None
        self.meter.charge(size := count * dtype.numpy.itemsize, DECODING)
        array = np.empty(count, dtype.numpy)
        with np.errstate(over="ignore"):
            for text, _ in self.pieces():
                piece = read_numbers(text, dtype, width)
                if piece is None:
                    break
                array[filled : filled + piece.size] = piece
                filled += piece.size
            else:
                if filled == count:  # so every list is a row, and none is inside another
                    return array.reshape(-1, width)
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
        position, depth = self.start, 0
        view = memoryview(self.body)
        for cut, next_depth in self.cuts:
            self.meter.check()
            with Scratch(self.meter) as scratch:
                if is_long := cut - position + depth + next_depth > _LONG_PIECE:
                    scratch.charge(2 * (cut - position + depth + next_depth), DECODING)
                text = b"".join((b"[" * depth, view[position:cut], b"]" * next_depth))
                if is_long:
                    scratch.charge(to_parse(text), DECODING)
                yield text, position - depth
            position, depth = cut + 1, next_depth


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
