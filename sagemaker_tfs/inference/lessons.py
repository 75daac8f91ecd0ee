"""What runs have shown about shapes that a signature does not declare.

Engines do not check declared shapes, so only a run shows whether a graph takes another.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.tensors.signatures import Signature

_MOST_LESSONS = 1024
_VALUES_SEEN, _TELLING_VALUES = 64, 3
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Lesson:
    works_as_it_came: bool = False
    # Of the outputs, if the misfit gives the fitted ones less their last dimensions of size 1.
    ranks: Mapping[str, int] = field(default_factory=dict)

    @property
    def runs_fitted(self) -> bool:
        """Declared shapes are safe to batch, and cannot mix up rows, so they are preferred."""
        return bool(self.ranks) or not self.works_as_it_came

    def trimmed(self, fitted: Columns) -> Columns:
        """Give the fitted outputs the shapes in which the request's own form is answered."""
        outputs = dict(fitted)
        for name, rank in self.ranks.items():
            if isinstance(array := fitted[name], np.ndarray) and set(array.shape[rank:]) == {1}:
                outputs[name] = array.reshape(array.shape[:rank])
        return outputs


FITTED, AS_IT_CAME = Lesson(), Lesson(works_as_it_came=True)


class Lessons:
    """A worker's, for one version of a model."""

    def __init__(self) -> None:
        self._learned: dict[Hashable, Lesson] = {}
        self.get = self._learned.get
        self.uneven: set[str] = set()  # signatures that have been sent rows of different shapes
        self.unmergeable: set[str] = set()  # signatures whose outputs lost a batch's rows
        self.too_large_to_relay = math.inf  # a body's size, from which replies have been large

    def learn(self, key: Hashable, lesson: Lesson) -> None:
        if len(self._learned) >= _MOST_LESSONS:
            self._learned.clear()
        self._learned[key] = lesson


def fits(signature: Signature, shapes: Shapes) -> bool:
    return all(signature.inputs[name].fits(shape) for name, shape in shapes.items())


def kind_key(signature: Signature, shapes: Shapes, form: Hashable) -> Hashable:
    """Identify these shapes with any number of rows. One row behaves unlike several."""
    kinds = ((name, len(shape), shape[:1] == (1,), shape[1:]) for name, shape in shapes.items())
    return signature.name, form, frozenset(kinds)


def exact_key(signature: Signature, shapes: Shapes, form: Hashable) -> Hashable:
    """For what a run shows of these very shapes alone."""
    return signature.name, form, frozenset(shapes.items())


def ranks_of(as_it_came: Columns, fitted: Columns) -> dict[str, int]:
    """Return `Lesson.ranks`, which is empty if the shapes differ in any other way."""
    for name, output in as_it_came.items():
        kept, dropped = fitted[name].shape[: output.ndim], fitted[name].shape[output.ndim :]
        if kept != output.shape or not set(dropped) <= {1}:
            return {}
    return {name: output.ndim for name, output in as_it_came.items()}


def same_values(first: Columns, second: Columns) -> bool:
    ours, theirs = columns.flattened(first), columns.flattened(second)
    if ours.keys() != theirs.keys():
        return False
    for name, array in ours.items():
        one, other = array.ravel(), theirs[name].ravel()
        if one.size != other.size:
            return False
        if one.dtype.kind in "Obiu":
            if (one != other).any():
                return False
        elif not np.allclose(one, other, 1e-2 if one.itemsize == 2 else 1e-4, 1e-6, equal_nan=True):
            return False
    return True


def is_telling(inputs: Columns, outputs: Columns) -> bool:
    """Say whether agreement on these rows is proof enough that a graph does not mix rows up.

    Few values, labels, or values that several inputs share can all agree by chance.
    """
    first, *others = columns.flattened(inputs).values()
    if all(array.shape[:1] == (1,) for array in (first, *others)):
        return True
    values = set(first.ravel()[:_VALUES_SEEN].tolist()) - {0}
    scores = (a for a in columns.flattened(outputs).values() if a.ndim and a.dtype.kind == "f")
    return (not others and len(values) >= _TELLING_VALUES) and any(
        np.isfinite(a).all() and not np.allclose(a, a[:1], 1e-2) for a in scores
    )
