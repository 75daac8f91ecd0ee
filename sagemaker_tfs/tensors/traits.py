"""What a signature's graph shows and its declaration does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

SPARSE_PARTS = ("indices", "values", "dense_shape")
Parts = Mapping[str, tuple[str, ...]]  # by a value's name, the plain tensors that carry it


@dataclass(frozen=True)
class Feature:
    """One feature that a signature reads from each tf.Example."""

    dtype: str
    shape: tuple[int, ...] | None  # None: a list of any length
    is_optional: bool = False
    default: tuple[Any, ...] | None = None  # if the graph spells it out


@dataclass(frozen=True)
class Sparse:
    """A sparse input, which dense rows can fill."""

    parts: tuple[str, ...]  # in the order of SPARSE_PARTS
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Broadcasting:
    """What the graph would do with shapes that the signature does not declare."""

    scalars: frozenset[str] = frozenset()  # inputs of no declared shape that it uses as scalars
    spread: frozenset[str] = frozenset()  # other inputs whose vector would spread over columns
    doubtful: frozenset[str] = frozenset()  # of both, those that need another input with columns
    takes_first_row: bool = False  # it reads no other row of some input
    adds_batch: bool = False  # it adds a batch dimension to an input that has none
    is_elementwise: bool = False  # each element of an output comes from that one of the inputs
    keeps_rank: bool = False  # it takes any rank, and its outputs' ranks follow


@dataclass(frozen=True)
class Traits:
    ragged_inputs: Parts = field(default_factory=dict)  # values, then row splits from the outside
    ragged_outputs: Parts = field(default_factory=dict)
    sparse_outputs: Parts = field(default_factory=dict)  # in the order of SPARSE_PARTS
    features: Mapping[str, Feature] = field(default_factory=dict)
    sizes_vary: bool = False  # an output's length may depend on the values of the inputs
    # An export renames the inputs in a dict, or beside a ragged one. These are by their own names.
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)
    broadcasting: Broadcasting = Broadcasting()
    decodes: Literal["image", "file"] | None = None  # what it takes a string input to hold
    # What keeps its rows from being proved independent, or None if they are.
    obstacle: str | None = "its graph has not been read"
    sparse_inputs: Mapping[str, Sparse] = field(default_factory=dict)

    @property
    def splits_inputs(self) -> bool:
        return bool(self.ragged_inputs or self.sparse_inputs)

    @property
    def nests_outputs(self) -> bool:
        return bool(self.ragged_outputs or self.sparse_outputs)
