"""Cut a request into requests of one row each."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats import npy
from sagemaker_tfs.formats.csv.layout import Layout
from sagemaker_tfs.tools.harness.client import media_type
from sagemaker_tfs.tools.replay import values
from sagemaker_tfs.tools.transform import rows
from sagemaker_tfs.tools.transform.replies import CSV, JSON, JSON_LINES

_MOST_ROWS = 64
_MOST_LINES_ABOVE = 16


class Rows(NamedTuple):
    total: int  # in the request
    bodies: list[bytes]  # a sample, from its whole length


def split(body: bytes, content_type: str, is_answered: Callable[[bytes], bool]) -> Rows:
    """A request that cannot be cut counts as one row."""
    kind = media_type(content_type)
    try:
        if kind in (CSV, JSON_LINES):
            return _of_lines(body, kind, is_answered)
        if kind == JSON:
            return _of_columns(json.loads(body), lambda row: json.dumps(row).encode())
        if kind in (npy.NPY, npy.NPZ):
            return _of_columns(values.READERS[kind].read(body), _saved)
    except (SetupError, *values.UNREADABLE):  # only the script knows how to read it
        pass
    return Rows(1, [body])


def _sample(count: int) -> Sequence[int]:
    return range(0, count, -(-count // _MOST_ROWS) or 1)


def _of_lines(body: bytes, kind: str, is_answered: Callable[[bytes], bool]) -> Rows:
    lines = list(io.StringIO(body.decode(rows.BYTES_AS_TEXT), newline=""))
    if kind == CSV:
        found = rows.of_csv(lines, Layout(rows.find_separator(lines[:32]), padded=True))
    else:
        found = rows.of_lines(lines)
    items = [item.encode(rows.BYTES_AS_TEXT) for item in found]
    # The server says where the data starts: it refuses a title or a header with no row under it.
    for above in range(min(len(items), _MOST_LINES_ABOVE)):
        if is_answered(b"".join(items[: above + 1])):
            lead, data = b"".join(items[:above]), items[above:]
            return Rows(len(data), [lead + data[index] for index in _sample(len(data))])
    raise ValueError("no row is answered alone")


def _of_columns(document: Any, write: Callable[[Any], bytes]) -> Rows:
    (count,) = _lengths(document)
    return Rows(count, [write(_row(document, index)) for index in _sample(count)])


def _lengths(value: Any) -> set[int]:
    if isinstance(value, dict):
        return {length for part in value.values() for length in _lengths(part)}
    return {len(value)} if isinstance(value, list | np.ndarray) else set()


def _row(value: Any, index: int) -> Any:
    if isinstance(value, dict):
        return {name: _row(part, index) for name, part in value.items()}
    return value[index : index + 1] if isinstance(value, list | np.ndarray) else value


def _saved(row: Any) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, **row) if isinstance(row, dict) else np.save(stream, row)
    return stream.getvalue()
