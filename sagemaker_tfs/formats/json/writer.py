"""Arrays to JSON, by TF Serving's conventions: bare NaN, and base64 for outputs named *_bytes.

Any other string that is not UTF-8 is written as base64 too. TF Serving writes its raw bytes, which
no JSON parser accepts.
"""

import base64
import io
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import lines
from sagemaker_tfs.formats.interface import Answer, Joining
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import (
    Column,
    Columns,
    Kept,
    Ragged,
    Records,
    Rows,
    Sparse,
    as_json,
    flattened,
    row_count,
)
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.footprint import ELEMENTS_AT_ONCE, rows_at_once
from sagemaker_tfs.tensors.ranked import Ranked
from sagemaker_tfs.tensors.traits import SPARSE_PARTS

_DOCUMENTS = {
    "rows": b'{"predictions":%b}',
    "columns": b'{"outputs":%b}',
    "classify": b'{"results":%b}',
    "regress": b'{"results":%b}',
}


def encode(answer: Answer, _: Joining | None) -> bytes:
    return document(answer)


def encode_lines(answer: Answer, joining: Joining | None) -> bytes:
    return lines.write(map(records, in_parts(answer)), lambda: b"null", joining)


def document(answer: Answer) -> bytes:
    if answer.form == "columns" or len(answer.arrays) == 1:
        return _DOCUMENTS[answer.form] % content(answer)
    require_rows(answer.arrays)
    opening, closing = _DOCUMENTS[answer.form].split(b"%b")
    written = io.BytesIO()  # Joining the parts would hold the reply in memory three times.
    written.write(opening + b"[")
    for index, part in enumerate(in_parts(answer)):
        if index:
            written.write(b",")
        written.write(b",".join(records(part)))
    written.write(b"]" + closing)
    return written.getvalue()


def content(answer: Answer) -> bytes:
    arrays, meter = answer.arrays, answer.meter
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        if not array.shape and answer.form != "columns":
            require_rows(arrays)
        return tensor(name, array, meter)
    if answer.form == "columns":
        members = (orjson.dumps(name) + b":" + tensor(name, a, meter) for name, a in arrays.items())
        return b"{%b}" % b",".join(members)
    require_rows(arrays)
    return b"[%b]" % b",".join(b",".join(records(part)) for part in in_parts(answer))


def in_parts(answer: Answer) -> Iterator[Answer]:
    """Cut an answer into runs of rows, since a bytes object for every row would dwarf the data."""
    arrays = answer.arrays
    if all(array.ndim == 0 for array in arrays.values()):
        yield answer
        return
    count = require_rows(arrays)
    step = rows_at_once(sum(math.prod(array.shape[1:]) for array in arrays.values()))
    for start in range(0, count, step):
        answer.meter.check()
        part = {n: a[start : start + step] for n, a in arrays.items() if not isinstance(a, Sparse)}
        yield Answer(answer.form, part, answer.meter)


def records(answer: Answer) -> list[bytes]:
    """Write one JSON value per row."""
    arrays = answer.arrays
    if all(array.ndim == 0 for array in arrays.values()):
        return [content(answer)]
    if answer.form == "classify":
        plain = flattened(arrays)
        labels, scores = (rows("", plain[name].reshape(-1)) for name in ("classes", "scores"))
        pairs = [b"[%b,%b]" % pair for pair in zip(labels, scores, strict=True)]
        return _nest(pairs, arrays["scores"].shape)
    if len(arrays) == 1:
        return rows(*next(iter(arrays.items())))
    return _objects(arrays)


def _objects(arrays: Columns) -> list[bytes]:
    columns = [rows(name, array) for name, array in arrays.items()]
    keys = (orjson.dumps(name).replace(b"%", b"%%") for name in arrays)
    template = b"{%b}" % b",".join(key + b":%b" for key in keys)
    return list(map(template.__mod__, zip(*columns, strict=True)))


def require_rows(arrays: Columns) -> int:
    if (count := row_count(arrays)) is None:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise InvalidInput(
            f"a reply in rows needs outputs that share a first dimension, got {shapes}; "
            "send columnar JSON ('inputs') and accept JSON"
        )
    return count


def tensor(name: str, array: Column, meter: Meter = UNMETERED) -> bytes:
    if not isinstance(array, np.ndarray):
        return (
            _sparse(name, array, meter)
            if isinstance(array, Sparse)
            else _by_row(name, array, meter)
        )
    if array.ndim == 0:
        return tensor(name, array.reshape(1))[1:-1]
    if array.size > ELEMENTS_AT_ONCE and len(array) == 1:
        return b"[%b]" % tensor(name, array[0, ...], meter)
    dtype = dtypes.of(array)
    if dtype.kind == "string":
        return _by_row(name, array, meter)
    if array.size > ELEMENTS_AT_ONCE:
        texts = []
        for part in np.array_split(array, min(len(array), array.size // ELEMENTS_AT_ONCE + 1)):
            meter.check()
            texts.append(tensor(name, part, meter)[1:-1])
        text = b",".join(texts)
        texts.clear()
        return b"[%b]" % text
    if dtype.kind == "complex":
        raise InvalidInput(f"output {name!r} is {dtype.name}, which JSON cannot carry")
    if dtype.field == "half_val":
        array = array.astype(np.float32)
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    if dtype.kind == "float" and b"n" in text:  # orjson writes null for NaN and the infinities.
        spelled = (json.dumps(value).encode() for value in array[~np.isfinite(array)].tolist())
        return text.replace(b"null", b"%b") % tuple(spelled)
    return text


def _sparse(name: str, array: Sparse, meter: Meter) -> bytes:
    members = (
        b'"%b":%b' % (part.encode(), tensor(name, getattr(array, part), meter))
        for part in SPARSE_PARTS
    )
    return b"{%b}" % b",".join(members)


def _by_row(name: str, array: Array | Rows, meter: Meter) -> bytes:
    step = rows_at_once(math.prod(array.shape[1:]))
    if len(array) <= step:
        return b"[%b]" % b",".join(rows(name, array))
    parts = in_parts(Answer("rows", {name: array}, meter))
    return b"[%b]" % b",".join(b",".join(records(part)) for part in parts)


def rows(name: str, array: Column) -> list[bytes]:
    """Write one JSON value for each row of one output."""
    if isinstance(array, Ragged):
        items = rows(name, array.values)
        return [b"[%b]" % b",".join(items[a:b]) for a, b in pairwise(array.splits.tolist())]
    if isinstance(array, Records):
        return _objects(array.fields)
    if isinstance(array, Ranked):
        pairs = zip(array.written(_string), rows("", array.scores.reshape(-1)), strict=True)
        return _nest([b'{"label":%b,"score":%b}' % pair for pair in pairs], array.scores.shape)
    if isinstance(array, Kept):
        return _kept_rows(array.values.tolist())
    assert isinstance(array, np.ndarray)
    if array.dtype == object:
        write = b64 if name.endswith("_bytes") else _string
        values = array.ravel().tolist()
        written = {value: write(value) for value in set(values)}  # Labels repeat.
        return _nest(list(map(written.__getitem__, values)), array.shape)
    if not array.size:
        return [tensor(name, row) for row in array]
    closing, opening = b"]" * (array.ndim - 1), b"[" * (array.ndim - 1)
    text = tensor(name, array)[1:-1]
    return text.replace(closing + b"," + opening, closing + b"\n" + opening).split(b"\n")


def _nest(items: list[bytes], shape: tuple[int, ...]) -> list[bytes]:
    """Group flat items into one JSON value per row."""
    for axis in range(len(shape) - 1, 0, -1):
        size, groups = shape[axis], math.prod(shape[:axis])
        items = [b"[%b]" % b",".join(items[i * size : (i + 1) * size]) for i in range(groups)]
    return items


def _kept_rows(values: list[Any]) -> list[bytes]:
    if set(map(type, values)) <= {str, int}:
        with suppress(TypeError):  # No value that orjson writes holds a line break.
            text = orjson.dumps(values, option=orjson.OPT_INDENT_2)
            return text[4:-2].split(b",\n  ") if values else []
    return list(map(_kept, values))


def _kept(value: Any) -> bytes:
    if type(value) in (str, int):
        with suppress(TypeError):  # orjson refuses integers beyond 64 bits, and lone surrogates.
            return orjson.dumps(value)
    return json.dumps(value, separators=(",", ":"), default=as_json).encode()


def b64(value: bytes) -> bytes:
    return b'{"b64":"%b"}' % base64.b64encode(value)


def _string(value: bytes) -> bytes:
    try:
        value.decode()
    except UnicodeDecodeError:
        return b64(value)
    # Latin-1 keeps each byte as it is, and takes a quarter of the memory that wide text would.
    return json.dumps(value.decode("latin-1"), ensure_ascii=False).encode("latin-1")
