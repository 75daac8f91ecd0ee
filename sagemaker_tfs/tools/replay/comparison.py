"""Say whether two replies give the same answer and, if not, where they are furthest apart."""

import json
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sagemaker_tfs.errors import listed, quoted
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tools.harness.client import Response, media_type
from sagemaker_tfs.tools.replay import top_classes, values
from sagemaker_tfs.tools.replay.values import Path

_NUMBERS = (int, float)  # These are matched by exact type, since True is not 1.


class Tolerance(NamedTuple):
    """The defaults allow for float32 sums that are taken in another order."""

    rtol: float = 1e-5
    atol: float = 1e-6


class Difference(NamedTuple):
    position: str
    expected: str
    got: str
    size: float = math.inf  # infinite unless both sides are finite numbers


@dataclass
class Outcome:
    worst: Difference | None = None  # None if the replies agree
    tolerated: Difference | None = None  # the largest within the tolerance
    differing_values: int = 0
    shared_nans: int = 0
    as_bytes: bool = False
    # This is the largest difference between two finite numbers, if any were compared. Integers
    # count only in a reply with no floats, since beside scores they are classes or ids.
    distance: float | None = None
    changes_class: bool | None = None  # None if the replies show no classes


def compare(expected: Response, got: Response, tolerance: Tolerance) -> Outcome:
    kind = media_type(got.content_type)
    if expected.content_type and media_type(expected.content_type) != kind:
        types = quoted(expected.content_type), quoted(got.content_type)
        return Outcome(Difference("Content-Type", *types), differing_values=1)
    if reader := values.READERS.get(kind):
        try:
            walk = _Walk(reader, tolerance)
            sides = reader.read(expected.body), reader.read(got.body)
            walk.visit(*sides, ())
            walk.outcome.distance = walk.distances.get(float, walk.distances.get(int))
            before, after = map(top_classes.of_reply, sides)
            if before and after:
                walk.outcome.changes_class = before != after
            return walk.outcome
        except values.UNREADABLE:  # The body is not of its media type, so compare the bytes.
            pass
    if expected.body == got.body:
        return Outcome(as_bytes=True)
    start = _common_length(expected.body, got.body)
    rests = quoted(expected.body[start:]), quoted(got.body[start:])
    return Outcome(Difference(f"byte {start}", *rests), differing_values=1, as_bytes=True)


class _Walk:
    def __init__(self, reader: values.Reader, tolerance: Tolerance) -> None:
        self._position = reader.position
        self._rtol, self._atol = tolerance
        self.outcome = Outcome()
        self.distances: dict[type, float] = {}

    def visit(self, expected: Any, got: Any, path: Path) -> None:
        kind = type(expected)
        if kind in _NUMBERS and type(got) in _NUMBERS:
            if expected != got:  # Python compares an integer and a float exactly.
                self._numbers(expected, got, path)
            else:
                self.distances.setdefault(int if kind is type(got) is int else float, 0.0)
        elif kind is not type(got):
            self._differ(path, _shown(expected), _shown(got))
        elif kind is values.Table and expected.separator != got.separator:
            self._differ(path, f"the separator {expected.separator!r}", repr(got.separator))
        elif isinstance(expected, list):
            if len(expected) != len(got):
                self._differ(path, _shown(expected), _shown(got))
                return
            for index, (left, right) in enumerate(zip(expected, got, strict=True)):
                self.visit(left, right, (*path, index))
        elif kind is dict:
            if expected.keys() != got.keys():
                self._keys(expected, got, path)
                return
            for key, left in expected.items():
                self.visit(left, got[key], (*path, key))
        elif kind is np.ndarray:
            self._arrays(expected, got, path)
        elif expected != got:
            self._differ(path, *_from_first_difference(expected, got))

    def _keys(self, expected: dict[str, Any], got: dict[str, Any], path: Path) -> None:
        key = min(expected.keys() ^ got.keys())
        left, right = (
            _shown(side[key]) if key in side else "no such key" for side in (expected, got)
        )
        self._differ((*path, key), left, right)

    def _numbers(self, expected: float, got: float, path: Path) -> None:
        if expected != expected and got != got:
            self.outcome.shared_nans += 1
            return
        size = abs(expected - got)
        size = float(size) if size < 1e308 else math.inf
        self._measure(int if type(expected) is type(got) is int else float, size)
        # A class, a count or an id is right or wrong, even if one side writes it as 7.0.
        is_whole = int in (type(expected), type(got)) and expected % 1 == got % 1 == 0
        if is_whole or size == math.inf or size > self._atol + self._rtol * abs(expected):
            self._differ(path, _shown(expected), _shown(got), size)
        else:
            self._tolerate(path, expected, got, size)

    def _arrays(self, expected: Array, got: Array, path: Path) -> None:
        kinds = {array.dtype.kind.replace("u", "i") for array in (expected, got)}
        is_alike = len(kinds) == 1 and (kinds <= set("ifcSU") or expected.dtype == got.dtype)
        if expected.shape != got.shape or not is_alike:
            self._differ(path, _shown(expected), _shown(got))
            return
        left, right = expected.reshape(-1), got.reshape(-1)
        wrong = unequal = left != right
        sizes = np.full(left.shape, np.inf)
        with np.errstate(all="ignore"):
            if kinds <= set("ifc"):
                wide = left.astype(np.result_type(left, np.float64))
                sizes = np.nan_to_num(np.abs(wide - right), nan=np.inf, posinf=np.inf)
                if (finite := sizes[np.isfinite(sizes)]).size:
                    self._measure(int if kinds == {"i"} else float, float(finite.max()))
            if kinds == {"i"}:
                sizes = np.maximum(sizes, 1)  # Large integers may differ but be equal as floats.
            elif kinds <= set("fc"):
                nans = np.isnan(left) & np.isnan(right)
                self.outcome.shared_nans += int(nans.sum())
                unequal = unequal & ~nans
                allowed = self._atol + self._rtol * np.abs(wide)
                wrong = unequal & (np.isinf(sizes) | (sizes > allowed))
        for chosen in (wrong, unequal & ~wrong):
            if not chosen.any():
                continue
            index = int(np.where(chosen, sizes, -1).argmax())
            where = (*path, *map(int, np.unravel_index(index, expected.shape)))
            pair, size = (left[index].item(), right[index].item()), float(sizes[index])
            if chosen is wrong:
                self._differ(where, _shown(pair[0]), _shown(pair[1]), size, int(wrong.sum()))
            else:
                self._tolerate(where, *pair, size)

    def _measure(self, kind: type, size: float) -> None:
        if size < math.inf:
            self.distances[kind] = max(size, self.distances.get(kind, 0.0))

    def _differ(
        self, path: Path, expected: str, got: str, size: float = math.inf, count: int = 1
    ) -> None:
        self.outcome.differing_values += count
        if self.outcome.worst is None or size > self.outcome.worst.size:
            self.outcome.worst = Difference(self._position(path), expected, got, size)

    def _tolerate(self, path: Path, expected: Any, got: Any, size: float) -> None:
        if self.outcome.tolerated is None or size > self.outcome.tolerated.size:
            shown = _shown(expected), _shown(got)
            self.outcome.tolerated = Difference(self._position(path), *shown, size)


def _common_length(left: Sequence[object], right: Sequence[object]) -> int:
    lengths = range(1, min(len(left), len(right)) + 1)
    return bisect_left(lengths, True, key=lambda length: left[:length] != right[:length])


def _from_first_difference(expected: Any, got: Any) -> tuple[str, str]:
    """Long texts are shortened in the report, which must still show where they differ."""
    if isinstance(expected, str) and (start := _common_length(expected, got)) > 40:
        return f"...{quoted(expected[start - 20 :])}", f"...{quoted(got[start - 20 :])}"
    return _shown(expected), _shown(got)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        noun = "row" if isinstance(value, values.Table) else "item"
        return f"{len(value):,} {noun}{'' if len(value) == 1 else 's'}"
    if isinstance(value, dict):
        return f"the keys {listed(value)}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {list(value.shape)}"
    return json.dumps(value) if value is None or isinstance(value, bool | float) else quoted(value)
