"""A column that holds each row's best classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import Rows
from sagemaker_tfs.tensors.dtypes import Array, Arrays

Spelling = Callable[[bytes], bytes]


@dataclass(frozen=True)
class Labels:
    """The names of a model's classes, in UTF-8."""

    names: tuple[bytes, ...]
    _spelled: dict[Spelling, Array] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.names), default=0)

    def spelled(self, spelling: Spelling) -> Array:
        """Return every name as a format writes it. Only the first request does the work."""
        if spelling not in self._spelled:
            self._spelled[spelling] = dtypes.strings(list(map(spelling, self.names)))
        return self._spelled[spelling]


@dataclass(frozen=True)
class Ranked(Rows):
    """In each row, equally many classes and their scores, best first."""

    labels: Labels
    indexes: Array  # into the labels, shaped like the scores
    scores: Array

    @property
    def width(self) -> int:
        return int(self.scores.shape[1])

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | Array) -> "Ranked":
        return Ranked(self.labels, self.indexes[rows], self.scores[rows])

    @property
    def nbytes(self) -> int:
        return self.indexes.nbytes + self.scores.nbytes

    def parts(self) -> Arrays:
        return {".label": self.labels.spelled(bytes)[self.indexes], ".score": self.scores}

    def written(self, spelling: Spelling) -> list[bytes]:
        """Return the labels of all rows, one after another."""
        return list(self.labels.spelled(spelling)[self.indexes.reshape(-1)])
