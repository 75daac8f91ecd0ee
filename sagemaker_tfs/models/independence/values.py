"""What is known of a tensor without running the graph.

A batch has n rows. A tensor "has rows" if one of its dimensions is n times some k. That promises
that slices i*k to (i+1)*k along that axis depend on row i of the inputs alone, in the same way for
every i and n. A tensor "counts rows" if n is among its elements, as in a shape. Any other tensor is
"shared": it is the same for a batch as for each part of that batch.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sagemaker_tfs.errors import quoted
from sagemaker_tfs.models.graphs import attribute
from sagemaker_tfs.protos import tensorflow as tf

MOST_ITEMS = 64  # Only tensors as short as a shape have their elements followed.
MIXES = "mixes rows"
UNKNOWN = "has an axis or a shape that is not known before it runs"
_symbols = itertools.count(1)


class Unproved(Exception):
    """The text says what a node does, and follows its name."""


def describe(node: tf.NodeDef) -> str:
    return f"{node.op if node.op.isidentifier() else quoted(node.op)} {quoted(node.name)}"


def require(condition: object, reason: str = MIXES) -> None:
    if not condition:
        raise Unproved(reason)


@dataclass(frozen=True)
class Size:
    """A product of sizes that only a request fixes. Symbol 0 is n, and no other depends on n."""

    factor: int
    symbols: tuple[int, ...]

    def __mul__(self, other: "Dim") -> "Size":
        factor, symbols = _factors(other)
        require(0 <= self.factor * factor < 2**31 and len(symbols) < MOST_ITEMS, UNKNOWN)
        return Size(self.factor * factor, tuple(sorted(self.symbols + symbols)))

    __rmul__ = __mul__


Dim = int | Size
Shape = tuple[Dim, ...]
Item = Dim | None  # None is any shared integer, which may be negative.
N = Size(1, (0,))


def _factors(dim: Dim) -> tuple[int, tuple[int, ...]]:
    return (dim.factor, dim.symbols) if isinstance(dim, Size) else (dim, ())


def fresh() -> Size:
    return Size(1, (next(_symbols),))


def as_dim(item: Item) -> Dim:
    return fresh() if item is None or (isinstance(item, int) and item < 0) else item


def is_rows(item: object) -> bool:
    return isinstance(item, Size) and 0 in item.symbols


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
        require(abs(_factors(result)[0]) < 2**31, UNKNOWN)
    return result


def quotient(whole: Dim, part: Dim) -> Dim:
    """The result keeps n only if the division is exact whatever n is."""
    (top, above), (bottom, below) = _factors(whole), _factors(part)
    if not bottom or top % bottom or Counter(below) - Counter(above):
        return fresh()
    left = tuple((Counter(above) - Counter(below)).elements())
    return Size(top // bottom, left) if left else top // bottom


def unify(dims: Iterable[Dim], broadcast: bool = False) -> Dim:
    """Return the size of an axis on which several operands meet."""
    distinct = set(dims) - {1} if broadcast else set(dims)
    if len(distinct) <= 1:
        return distinct.pop() if distinct else 1
    require(not any(map(is_rows, distinct)), "lines the rows up with another axis")
    return next((dim for dim in distinct if isinstance(dim, int)), None) or fresh()


def broadcast(shapes: Iterable[Shape]) -> Shape:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(unify(column, broadcast=True) for column in columns)[::-1]


@dataclass(frozen=True)
class Summary:
    """A scalar that depends on all the rows."""

    origin: str  # the node that took it over the rows
    kind: str = (
        ""  # "Max" or "Min" of integers, or "All" if it holds only when it does of each part
    )
    least: int | None = None


@dataclass(frozen=True)
class Value:
    shape: Shape | None = None  # Only a shared tensor may have an unknown rank.
    items: tuple[Item, ...] | None = None  # the elements of a short tensor of integers
    summary: Summary | None = None
    blocks: Dim = 1  # SpaceToBatchND lays this many whole batches one after another.

    @property
    def is_check(self) -> bool:
        return self.summary is not None and self.summary.kind == "All"

    @property
    def has_rows(self) -> bool:
        return any(map(is_rows, self.shape or ()))

    @property
    def counts_rows(self) -> bool:
        return any(map(is_rows, self.items or ()))

    @property
    def is_shared(self) -> bool:
        return not (self.has_rows or self.counts_rows or self.summary)

    @property
    def length(self) -> int | None:
        """Count the elements, if they are few enough to follow."""
        known = [dim for dim in self.shape or () if isinstance(dim, int)]
        if self.shape is None or len(known) < len(self.shape):
            return None
        return math.prod(known) if math.prod(known) <= MOST_ITEMS else None


def declared(shape: tf.TensorShapeProto) -> Shape | None:
    return None if shape.unknown_rank else tuple(as_dim(dim.size) for dim in shape.dim)


@dataclass(frozen=True)
class Node:
    """A node with its operands. Asking it for what is not known ends the proof."""

    definition: tf.NodeDef
    operands: Sequence[Value]

    @property
    def op(self) -> str:
        return self.definition.op

    def attr(self, name: str) -> tf.AttrValue:
        value = attribute(self.definition, name)
        require(not value.placeholder, UNKNOWN)
        return value

    def flag(self, name: str, default: bool) -> bool:
        """Exports leave out the attributes that have their default values."""
        return self.attr(name).b if name in self.definition.attr else default

    def shape(self, position: int = 0) -> Shape:
        if (shape := self.operands[position].shape) is None:
            raise Unproved(UNKNOWN)
        return shape

    def shapes(self) -> list[Shape]:
        return [self.shape(position) for position in range(len(self.operands))]

    def items(self, position: int) -> tuple[Item, ...]:
        if (length := self.operands[position].length) is None:
            raise Unproved(UNKNOWN)
        return self.operands[position].items or (None,) * length

    def integers(self, position: int) -> list[int]:
        known = [item for item in self.items(position) if isinstance(item, int)]
        require(len(known) == len(self.items(position)), UNKNOWN)
        return known

    def axes(self, position: int, rank: int) -> list[int]:
        return [range(rank)[axis] for axis in self.integers(position)]

    def index(self) -> list[object]:
        """Return the subscript of a StridedSlice, with a symbol for each unknown bound."""
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        bits = [self.attr(f"{name}_mask").i for name in masks]
        starts, stops = ([fresh() if i is None else i for i in self.items(p)] for p in (1, 2))
        index: list[object] = []
        for at, (start, stop, step) in enumerate(zip(starts, stops, self.integers(3), strict=True)):
            is_ellipsis, is_new, shrinks, from_first, to_last = (mask >> at & 1 for mask in bits)
            if is_ellipsis or is_new:
                index.append(... if is_ellipsis else None)
            elif shrinks:
                index.append(start)
            else:
                index.append(slice(None if from_first else start, None if to_last else stop, step))
        return index if ... in index else [*index, ...]
