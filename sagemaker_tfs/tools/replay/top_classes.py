"""Find the class that each prediction in a reply puts first."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sagemaker_tfs.tools.replay import values

_WRAPPERS = ("predictions", "outputs", "results")
_SCORES = ("probabilities", "probs", "scores", "logits")
_LABELS = ("label", "class", "classes", "class_id", "class_ids")


def of_reply(reply: Any) -> list[object]:
    """Return a label or an index for each prediction, or nothing if the reply shows no classes."""
    if isinstance(reply, values.Table):
        return [top for row in reply for top in _of_cells(row)]
    return list(_of_predictions(reply))


def _of_predictions(reply: Any) -> Iterator[object]:
    """A plain vector here has one number for each record, so it holds no scores of classes."""
    if isinstance(reply, dict):  # It wraps the predictions, or has a column for each output.
        if (name := _named(reply, _WRAPPERS + _SCORES)) is not None:
            yield from _of_predictions(reply[name])
        elif ranked := [name for name in reply if name.endswith(".label")]:  # [classes], in .npz
            yield from (
                row[0] for row in _labels(reply[ranked[0]]) if isinstance(row, list) and row
            )
        elif (name := _named(reply, _LABELS)) is not None:
            yield from _labels(reply[name])
        elif len(found := [t for v in reply.values() if (t := list(_of_predictions(v)))]) == 1:
            yield from found[0]
    elif isinstance(reply, np.ndarray):
        if reply.ndim > 1 and reply.shape[-1] > 1 and reply.dtype.kind == "f":
            yield from reply.argmax(-1).reshape(-1).tolist()
    elif isinstance(reply, list):
        for prediction in reply:
            yield from _of_prediction(prediction)


def _of_prediction(value: Any) -> Iterator[object]:
    if isinstance(value, dict):
        if (name := _named(value, _WRAPPERS)) is not None:  # a line of JSON Lines
            yield from _of_predictions(value[name])
        elif (name := _named(value, _SCORES)) is not None:
            yield from _of_prediction(value[name])
        elif (name := _named(value, _LABELS)) is not None:
            yield from _labels(value[name])
        elif len(found := [t for v in value.values() if (t := list(_of_prediction(v)))]) == 1:
            yield from found[0]
    elif isinstance(value, list) and value:
        if all(map(_is_number, value)):
            if len(value) > 1:
                yield _best(value)
        elif all(pairs := [_label_and_score(entry) for entry in value]):
            yield pairs[_best([pair[1] for pair in pairs])][0]
        else:
            for part in value:
                yield from _of_prediction(part)


def _of_cells(row: list[Any]) -> Iterator[object]:
    """A row may hold an id or a class beside its scores, and CSV does not say which is which."""
    ranked = [pair for pair in zip(row[-2::-2], row[::-2], strict=False) if _label_and_score(pair)]
    if len(ranked) > 1:  # A single pair may be an id and a regression's answer.
        yield ranked[::-1][_best([score for _, score in ranked[::-1]])][0]
        return
    for start, cells in ((0, row), (1, row[1:]), (0, row[:-1])):
        are_shares = len(cells) > 1 and all(_is_number(cell) and 0 <= cell <= 1 for cell in cells)
        if are_shares and math.isclose(sum(cells), 1, abs_tol=0.01):
            yield start + _best(cells)
            return
    if len(row) > 1 and all(type(cell) is float for cell in row):
        yield _best(row)


def _named(outputs: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in outputs), None)


def _labels(value: Any) -> list[object]:
    labels = value.tolist() if isinstance(value, np.ndarray) else value
    return labels if isinstance(labels, list) else [labels]


def _label_and_score(entry: Any) -> tuple[Any, ...]:
    match entry:
        case {"label": label, "score": score} | [str(label), score] if _is_number(score):
            return label, score
    return ()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _best(scores: list[Any]) -> int:
    return max(range(len(scores)), key=scores.__getitem__)
