"""Read a reply as lists, dicts, arrays and scalars, losing nothing that a client could see."""

import csv
import io
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sagemaker_tfs.formats.npy import NPY, NPZ
from sagemaker_tfs.tools.transform import rows
from sagemaker_tfs.tools.transform.replies import CSV, JSON, JSON_LINES

UNREADABLE = (
    *(ValueError, TypeError, SyntaxError, RuntimeError, MemoryError, OverflowError, EOFError),
    *(OSError, csv.Error, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
# This matches only numbers as programs write them, so ids such as 007, +47 and 1234e56 stay text.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]*)\.[0-9]*|[0-9](\.[0-9]+)?[eE][-+]?[0-9]{1,3})")
_NOT_FINITE = re.compile(r"nan|NaN|-?(inf|Inf|Infinity)")

Path = tuple[str | int, ...]


class Reader(NamedTuple):
    read: Callable[[bytes], Any]
    position: Callable[[Path], str]


def _json(body: bytes) -> Any:
    """The standard parser keeps integers of any size, and takes TF Serving's NaN and Infinity."""
    return json.loads(body.decode(), object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):  # Clients disagree on which value counts.
        raise ValueError("a key is repeated")
    return found


def _json_lines(body: bytes) -> list[Any]:
    return [_json(line) if line.strip() else _BLANK for line in body.rstrip().splitlines()]


class _Blank:
    """A blank line, which a Batch Transform job would join to a line of its input."""

    def __repr__(self) -> str:
        return "a blank line"


_BLANK = _Blank()


def _csv(body: bytes) -> list[list[object]]:
    text = body.decode(errors="surrogateescape")
    lines = list(io.StringIO(text, newline=""))
    separator = rows.find_separator(lines[:32])
    table = [list(map(_cell, row)) for row in csv.reader(lines, delimiter=separator, strict=True)]
    return Table(table, separator)


class Table(list[list[object]]):
    def __init__(self, cells: list[list[object]], separator: str) -> None:
        super().__init__(cells)
        self.separator = separator


def _cell(text: str) -> object:
    bare = text.strip(" ")
    if _INTEGER.fullmatch(bare):
        return int(bare)
    if _NOT_FINITE.fullmatch(bare) or (_FLOAT.fullmatch(bare) and math.isfinite(float(bare))):
        return float(bare)
    return text


def _numpy(body: bytes) -> Any:
    stream = io.BytesIO(body)
    loaded = np.load(stream, allow_pickle=False)
    if not isinstance(loaded, np.ndarray):
        return dict(loaded)
    if stream.read(1):
        raise ValueError("more data follows the array")
    return loaded


def _subscripts(path: Path) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{json.dumps(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def _in_lines(path: Path) -> str:
    return f"line {int(path[0]) + 1}, {_subscripts(path[1:])}".removesuffix(", ") if path else ""


def _in_table(path: Path) -> str:
    return ", ".join(f"{n} {int(i) + 1}" for n, i in zip(("row", "column"), path, strict=False))


READERS = {
    JSON: Reader(_json, _subscripts),
    "*/*": Reader(_json, _subscripts),  # Many scripts answer with `accept_header`.
    JSON_LINES: Reader(_json_lines, _in_lines),
    CSV: Reader(_csv, _in_table),
    NPY: Reader(_numpy, _subscripts),
    NPZ: Reader(_numpy, _subscripts),
}
