"""From a model's scores to each row's best classes, as [classes] of serving.toml asks."""

import math
from functools import lru_cache

import numpy as np

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.options import ClassOptions
from sagemaker_tfs.tensors.columns import Column
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.ranked import Labels, Ranked
from sagemaker_tfs.tensors.signatures import TensorSpec

_SORTED_WHOLE = 32  # classes; with more, it pays to pick the best before sorting


def rank(output: Column, spec: TensorSpec, options: ClassOptions) -> Ranked:
    scores = _as_table(output, spec)
    if problem := options.ranking_problem(spec, scores.shape[1]):
        raise InvalidInput(f"[classes] of serving.toml: {problem}")
    labels = options.labels or _numbered(scores.shape[1])
    if options.softmax or spec.dtype.kind == "float":
        scores = scores.astype(np.float64 if spec.dtype.name == "float64" else np.float32)
        _check(np.isnan(scores), spec, "numbers", "NaN")
    if len(labels.names) > scores.shape[1]:
        scores = _as_two_classes(scores, spec, options.softmax)
    # Before softmax, which rounds scores that differ to the same 0.
    indexes = _best(scores, min(options.top_k or scores.shape[1], scores.shape[1]))
    if options.softmax:
        scores = _softmax(scores, spec)
    return Ranked(labels, indexes, np.take_along_axis(scores, indexes, axis=1))


def _as_table(output: Column, spec: TensorSpec) -> Array:
    if isinstance(output, np.ndarray):
        if output.ndim > 1 and math.prod(output.shape[1:-1]) == 1:
            return output.reshape(len(output), output.shape[-1])
        # Unless its length is declared, a vector may as well hold one score for each row.
        if output.ndim == 1 and output.shape == spec.shape:
            return output[np.newaxis]
    got = list(output.shape) if isinstance(output, np.ndarray) else "rows that differ in shape"
    raise InvalidInput(
        f"[classes] of serving.toml: expected output {spec.name!r} to have the shape "
        f"[rows, classes], got {got}"
    )


@lru_cache(maxsize=8)
def _numbered(count: int) -> Labels:
    return Labels(tuple(b"%d" % index for index in range(count)))


def _as_two_classes(unit: Array, spec: TensorSpec, is_logit: bool) -> Array:
    """A single unit speaks for the second class, and softmax of [0, x] is the sigmoid of x."""
    if is_logit:
        return np.hstack([np.zeros_like(unit), unit])
    is_outside = (unit < 0) | (unit > 1)
    _check(is_outside, spec, "a probability", "another number (a logit needs `softmax`)")
    return np.hstack([1 - unit, unit])


def _best(scores: Array, count: int) -> Array:
    """Of classes with equal scores, the earlier one wins."""
    keys = -scores if scores.dtype.kind == "f" else ~scores  # an integer may not negate
    if scores.shape[1] <= max(_SORTED_WHOLE, count):
        return np.argsort(keys, axis=1, kind="stable")[:, :count]
    last = np.partition(keys, count - 1, axis=1)[:, count - 1, np.newaxis]
    better, tied = keys < last, keys == last
    room = count - better.sum(axis=1, keepdims=True)
    is_chosen = better | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room))
    chosen = np.nonzero(is_chosen)[1].reshape(-1, count)
    order = np.argsort(np.take_along_axis(keys, chosen, axis=1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, axis=1)


def _softmax(logits: Array, spec: TensorSpec) -> Array:
    highest = logits.max(axis=1, keepdims=True)
    _check(np.isinf(highest), spec, "a finite best score for softmax", "an infinite one")
    with np.errstate(over="ignore", under="ignore"):
        powers: Array = np.exp(logits - highest)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def _check(is_bad: Array, spec: TensorSpec, expected: str, got: str) -> None:
    if is_bad.any():
        raise InvalidInput(
            f"cannot rank the classes of instance {np.nonzero(is_bad)[0][0]}: expected "
            f"{expected} in output {spec.name!r}, but the model gave {got}"
        )
