"""From texts to token ids, within the model's limit on length."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sagemaker_tfs.budget import Meter, Scratch
from sagemaker_tfs.errors import BadRecord, TooLarge, quoted
from sagemaker_tfs.formats.options import TextOptions
from sagemaker_tfs.formats.text.tokenizer import Encoding, Text
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array

# No real text averages this many bytes for each token, so a longer one is not worth tokenizing.
_MOST_BYTES_PER_TOKEN = 128
_BATCH_BYTES = 64 * 1024  # The deadline is checked this often.
_OVERHEAD_BYTES = 16  # Even an empty text costs as much as this many bytes do.
_SCRATCH_PER_BYTE, _KEPT_PER_TOKEN = 200, 16
_REMEDY = "`[text] truncate = true` in serving.toml would cut it"


class Tokens(NamedTuple):
    ids: Ragged
    type_ids: Ragged


def tokenize(texts: Array, options: TextOptions, most_tokens: int, meter: Meter) -> Tokens:
    """`texts` holds UTF-8, in one column or in two for pairs."""
    ids, type_ids, lengths = [], [], list[int]()
    total = 0
    for batch, size in _batches(texts, options):
        meter.check()
        with Scratch(meter) as scratch:
            scratch.charge(size * _SCRATCH_PER_BYTE, "tokenizing")
            encodings = [
                _within_limit(text, encoding, options, row)
                for row, (text, encoding) in enumerate(
                    zip(batch, options.tokenizer.encode(batch), strict=True), len(lengths)
                )
            ]
            lengths += [len(encoding.ids) for encoding in encodings]
            ids.append(np.fromiter(chain.from_iterable(e.ids for e in encodings), np.int32))
            type_ids.append(np.fromiter(chain.from_iterable(e[1] for e in encodings), np.int32))
        meter.charge(len(ids[-1]) * _KEPT_PER_TOKEN, "the tokens")
        if (total := total + len(ids[-1])) > most_tokens:
            raise TooLarge(
                f"expected at most {most_tokens} tokens in a request (SAGEMAKER_TFS_MAX_GROUPS), "
                f"got {total} in the first {len(lengths)} of its {len(texts)} texts"
            )
    return Tokens(*(Ragged.from_lengths(np.concatenate(p), lengths) for p in (ids, type_ids)))


def _batches(texts: Array, options: TextOptions) -> Iterator[tuple[list[Text], int]]:
    batch: list[Text] = []
    size = 0
    for row, cells in enumerate(texts):
        batch.append(text := tuple(_as_text(cell, options, row) for cell in cells))
        if (size := size + _OVERHEAD_BYTES + sum(map(len, text))) >= _BATCH_BYTES:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size


def _as_text(data: bytes, options: TextOptions, row: int) -> str:
    limit = options.max_length * _MOST_BYTES_PER_TOKEN
    is_long = len(data) > limit
    if is_long and not options.truncate:
        raise _too_long(options, f"a text of {len(data)} bytes; {_REMEDY}", row)
    try:
        text = (_cut(data, limit, options.truncates_left) if is_long else data).decode()
    except UnicodeDecodeError as error:
        got = quoted(error.object[error.start : error.start + 8])
        raise BadRecord(f"expected text in UTF-8, got {got}", instance=row) from None
    # The cut must lie well beyond the tokens that are kept, or it could change them.
    if is_long and len(options.tokenizer.encode([(text,)])[0].ids) < 2 * options.max_length:
        raise _too_long(options, f"a text of {len(data)} bytes that is mostly not words", row)
    text = text.strip() if options.strips else text
    return text.lower() if options.lowercase else text


def _cut(data: bytes, size: int, from_left: bool) -> bytes:
    """Cut between two characters."""
    place = len(data) - size if from_left else size
    starts = [n for n in range(max(place - 3, 0), place + 1) if data[n] >> 6 != 2]
    place = starts[-1] if starts else place
    return data[place:] if from_left else data[:place]


def _within_limit(text: Text, encoding: Encoding, options: TextOptions, row: int) -> Encoding:
    if not encoding.ids:
        raise BadRecord(f"expected at least one token, got none in {quoted(text[0])}", instance=row)
    if len(encoding.ids) <= options.max_length:
        return encoding
    if not options.truncate:
        raise _too_long(options, f"{len(encoding.ids)}; {_REMEDY}", row)
    return options.tokenizer.truncate(text, encoding, options.max_length, options.truncates_left)


def _too_long(options: TextOptions, got: str, row: int) -> BadRecord:
    return BadRecord(f"expected at most {options.max_length} tokens, got {got}", instance=row)
