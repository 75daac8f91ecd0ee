"""Arrays to CSV: one row per record, each output flattened, kept columns, then outputs by name."""

import base64
import math
import re
from collections.abc import Iterator

import numpy as np

from sagemaker_tfs.formats import lines, named
from sagemaker_tfs.formats.interface import Answer, Joining
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.tensors.columns import Column, Columns, Kept, Rows, Sparse
from sagemaker_tfs.tensors.ranked import Ranked

_SHORT = 4096  # values
_NEVER_QUOTED = bytes(range(ord("!"), 128)).translate(None, b'",')
_NEEDS_QUOTES = re.compile(rb'[",\r\n]|^$|^\s|\s$')


def encode(answer: Answer, joining: Joining | None) -> bytes:
    if len(answer.arrays) == 1 and joining is None:
        (array,) = answer.arrays.values()
        if _is_short_table(array):  # as JSON, it differs only in its brackets
            return json_writer.tensor("", array)[2:-2].replace(b"],[", b"\n") + b"\n"

    def parts() -> Iterator[list[bytes]]:
        for part in json_writer.in_parts(answer):
            answer.meter.check()
            yield records(part.arrays, joining is not None)

    return lines.write(parts(), lambda: header(answer.arrays), joining)


def _is_short_table(column: Column) -> bool:
    return (
        isinstance(column, np.ndarray)
        and column.ndim == 2
        and column.dtype.kind in "fiub"
        and 0 < column.size <= _SHORT
    )


def records(arrays: Columns, one_line_each: bool = False) -> list[bytes]:
    columns = [_cells(name, arrays[name]) for name in named.in_reply_order(arrays)]
    rows = list(map(b",".join, zip(*columns, strict=True)))
    if one_line_each and (b"\n" in (joined := b"".join(rows)) or b"\r" in joined):
        return [row.replace(b"\r", b"\\r").replace(b"\n", b"\\n") for row in rows]
    return rows


def header(arrays: Columns) -> bytes:
    names = []
    for name in named.in_reply_order(arrays):
        if isinstance(column := arrays[name], Ranked):
            names += [f"{part}_{i}" for i in range(column.width) for part in ("label", "score")]
            continue
        width = math.prod(column.shape[1:])
        names += [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
    return b",".join(cell(name.encode()) for name in names)


def _cells(name: str, array: Column) -> list[bytes]:
    if isinstance(array, Kept):
        return _strings(array.texts(), empty=b"")
    if isinstance(array, Ranked):
        scores = json_writer.rows("", array.scores.reshape(-1))
        pairs = list(map(b",".join, zip(array.written(cell), scores, strict=True)))
        return [b",".join(pairs[i : i + array.width]) for i in range(0, len(pairs), array.width)]
    if isinstance(array, Sparse):
        return [cell(json_writer.tensor(name, array))]
    if isinstance(array, Rows):  # one cell of JSON gives every row the same columns
        return list(map(cell, json_writer.rows(name, array)))
    table = array.reshape(len(array) if array.ndim else 1, math.prod(array.shape[1:]))
    if array.dtype == object:
        values, width = table.ravel().tolist(), table.shape[1]
        if name.endswith("_bytes"):
            values = list(map(base64.b64encode, values))
        cells = _strings(values, empty=b'""')
        if width == 1:
            return cells
        return [b",".join(cells[row * width : (row + 1) * width]) for row in range(len(table))]
    return json_writer.tensor(name, table)[2:-2].split(b"],[") if len(table) else []


def _strings(values: list[bytes], empty: bytes) -> list[bytes]:
    """Ids seldom need any change, and labels repeat."""
    if all(values) and not b"".join(values).translate(None, _NEVER_QUOTED):
        return values
    written = {value: _string(value) if value else empty for value in set(values)}
    return list(map(written.__getitem__, values))


def _string(value: bytes) -> bytes:
    try:
        value.decode()
    except UnicodeDecodeError:
        value = json_writer.b64(value)
    return cell(value)


def cell(value: bytes) -> bytes:
    # csv.writer takes str, and these are bytes.
    return b'"%b"' % value.replace(b'"', b'""') if _NEEDS_QUOTES.search(value) else value
