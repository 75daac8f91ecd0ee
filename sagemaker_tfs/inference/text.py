"""The steps round a call that has texts for its inputs: tokenize before it, and pool after it.

Texts are sorted by length and run in groups, so that little is padding. Where padding could change
an answer, each group has texts of one length.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sagemaker_tfs.budget import COPIES
from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats.interface import UNBOUNDED_COST, Answer, Inputs
from sagemaker_tfs.formats.options import EMBEDDING, INPUT_IDS, MASK, TYPE_IDS, TextOptions
from sagemaker_tfs.formats.text.tokens import Tokens, tokenize
from sagemaker_tfs.inference import fitting, ranking
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.runner import Caller, joined
from sagemaker_tfs.inference.target import Target
from sagemaker_tfs.tensors.columns import Column, Columns, Ragged
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.ranked import Ranked

_TOKENS_PER_CALL = 4096  # Attention takes much memory, and larger calls are no faster on a CPU.
_COST_PER_BYTE = 32  # of tokenizing, in bytes of JSON
_FEW_TEXTS = 16
_NARROWEST = 16


def run(
    caller: Caller,
    target: Target,
    texts: Array,
    options: TextOptions,
    context: RequestContext,
    is_batching: bool,
) -> tuple[Answer, int]:
    """Return an answer for each text, in their order, and how many tokens they had."""
    if options.refusal:
        raise InvalidInput(f"this model cannot take text: {options.refusal}")
    is_quick = options.tokenizer.is_loaded and len(texts) <= _FEW_TEXTS
    cost = _COST_PER_BYTE * sum(map(len, texts.flat)) if is_quick else UNBOUNDED_COST
    most_calls = caller.limits.groups

    def plan() -> tuple[_Texts, list[tuple[Array, int]]]:
        tokens = tokenize(texts, options, most_calls * _TOKENS_PER_CALL, context)
        found = _Texts(target, options, tokens, np.diff(tokens.ids.splits))
        return found, list(found.groups(is_batching or target.model.engine_batches))

    found, groups = caller.compute(cost, plan, context)
    context.lap(DECODE)
    _check_calls(len(groups), most_calls, target)
    parts, size = [], 0
    for rows, width in groups:
        inputs = Inputs(found.arrays(rows, width), "rows")
        outputs = fitting.run(caller, target, inputs, context)[0].arrays
        finish = partial(found.finished, outputs, rows, width)
        parts.append(part := caller.compute(_size(outputs) // 16, finish, context))
        size += _size(part)
        context.reserve(COPIES * size, "the model's outputs")

    def join() -> Columns:
        return _ranked(joined(parts, [rows for rows, _ in groups]), target, options)

    return Answer("rows", caller.compute(size, join, context), context), int(found.lengths.sum())


@dataclass
class _Texts:
    target: Target
    options: TextOptions
    tokens: Tokens
    lengths: Array

    def groups(self, is_batching: bool) -> Iterator[tuple[Array, int]]:
        """Yield the rows of each call, and the length to which they are padded."""
        signature, options = self.target.signature, self.options
        batch, fixed = signature.inputs[INPUT_IDS].shape or (-1, -1)
        order = np.argsort(self.lengths, kind="stable")
        widths = lengths = self.lengths[order]
        if fixed > 0:
            widths = np.full_like(lengths, fixed)
        elif options.may_pad and self._pad_id() is not None:
            widths = np.minimum(_buckets(lengths), options.max_length)
        for rows in np.split(np.arange(len(order)), np.flatnonzero(np.diff(widths)) + 1):
            width = int(widths[rows[0]])
            most = batch if batch > 1 else max(_TOKENS_PER_CALL // width, 1)
            for start in range(0, len(rows), most):
                part = rows[start : start + most]
                # Only calls of one width can be merged with those of other requests.
                yield order[part], width if is_batching or fixed > 0 else int(lengths[part[-1]])

    def arrays(self, rows: Array, width: int) -> Arrays:
        mask = self._mask(rows, width)
        if (pad_id := self._pad_id()) is None and not mask.all():
            raise InvalidInput(
                f"the model takes exactly {width} tokens, but neither its config.json nor its "
                "tokenizer has a token to pad with"
            )
        ids, type_ids = np.full(mask.shape, pad_id or 0), np.zeros(mask.shape, np.int32)
        ids[mask], type_ids[mask] = (part[rows].levels()[0] for part in self.tokens)
        filled = {INPUT_IDS: ids, MASK: mask, TYPE_IDS: type_ids}
        specs = self.target.signature.inputs
        return {n: array.astype(specs[n].dtype.numpy) for n, array in filled.items() if n in specs}

    def finished(self, outputs: Columns, rows: Array, width: int) -> Columns:
        """Keep what the reply needs, with no trace of the padding."""
        options, signature, mask = self.options, self.target.signature, self._mask(rows, width)
        if options.embedding:
            return {EMBEDDING: _embedded(outputs[options.embedding], mask, options)}
        if options.classes:
            return {options.classes.output: outputs[options.classes.output]}
        token_axes = ((-1,), (signature.inputs[INPUT_IDS].shape or ())[1:])
        by_token = {
            name
            for name, spec in signature.outputs.items()
            if spec.shape and len(spec.shape) == 3 and spec.shape[1:2] in token_axes
        }
        return {n: _unpadded(out, mask) if n in by_token else out for n, out in outputs.items()}

    def _mask(self, rows: Array, width: int) -> Array:
        mask: Array = np.arange(width) < self.lengths[rows, np.newaxis]
        return mask

    def _pad_id(self) -> int | None:
        options = self.options
        if options.pad_id is not None:
            return options.pad_id
        return options.tokenizer.first_id(options.pad_tokens)


def _buckets(lengths: Array) -> Array:
    """Round up to 16, 32, 48, 64, 96, 128, 192 and so on."""
    steps = np.maximum(2 ** np.frexp(lengths - 1)[1].astype(np.int64) // 4, _NARROWEST)
    buckets: Array = -(-lengths // steps) * steps
    return buckets


def _check_calls(count: int, most: int, target: Target) -> None:
    if count > most:
        raise TooLarge(
            f"these texts need {count} calls of the model; the limit is {most} "
            "(SAGEMAKER_TFS_MAX_GROUPS)"
        )
    if count > 1 and target.signature.name in target.model.stateful:
        raise InvalidInput(
            f"these texts need {count} calls of the model; signature {target.signature.name!r} "
            "changes the model's state, so a request is never split"
        )


def _size(outputs: Columns) -> int:
    return sum(output.nbytes for output in outputs.values())


def _unpadded(output: Column, mask: Array) -> Column:
    if not isinstance(output, np.ndarray) or output.shape[:2] != mask.shape:
        return output
    rows = Ragged.from_lengths(output[mask], mask.sum(axis=1))
    return rows if (dense := rows.dense()) is None else dense


def _embedded(output: Column, mask: Array, options: TextOptions) -> Array:
    expected = mask.shape if options.pooling else mask.shape[:1]
    if not isinstance(output, np.ndarray) or output.shape[:-1] != expected:
        raise InvalidInput(
            f"expected output {options.embedding!r} to hold {list(expected)} vectors, "
            f"got the shape {list(output.shape)}"
        )
    vectors: Array = output[:, 0] if options.pooling == "cls" else output
    vectors = vectors.astype(np.float32, copy=False)
    if options.pooling == "mean":
        sums = vectors.sum(axis=1, where=mask[:, :, np.newaxis], dtype=np.float64)
        vectors = sums / mask.sum(axis=1, keepdims=True)
    if options.normalize:
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors.astype(np.float32)


def _ranked(outputs: Columns, target: Target, options: TextOptions) -> Columns:
    if not (classes := options.classes):
        return outputs
    scores, spec = outputs[classes.output], target.signature.outputs[classes.output]
    if options.is_one_score:
        assert classes.labels and isinstance(scores, np.ndarray)
        ranked = Ranked(classes.labels, np.zeros(scores.shape, np.intp), scores)
    else:
        ranked = ranking.rank(scores, spec, classes)
    if options.sigmoid:
        logits = ranked.scores.astype(np.float32)
        ranked = replace(ranked, scores=np.exp(-np.logaddexp(0, -logits)))
    return {classes.output: ranked}
