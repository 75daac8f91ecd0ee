"""JSON as TF Serving spells it, and a scan of its nesting that builds no values."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.counting import count
from sagemaker_tfs.tensors.dtypes import Array

_SHORT_CONSTANTS = re.compile(r'"(?:[^"\\]|\\.)*"?|-?\bInf\b|-NaN\b', re.DOTALL)
_CONSTANTS = {"Inf": "Infinity", "-Inf": "-Infinity", "-NaN": "NaN"}
_SPACE = re.compile(r"[ \t\r\n]*")
_ESCAPED_MARK = re.compile(rb'\\[\\"]')
_QUOTE, _COMMA = ord('"'), ord(",")
_STRUCTURAL = bytes(byte in b'"[]{},' for byte in range(256))
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int32)
_FIRST_SCAN, _LARGEST_SCAN = 4096, 1 << 16


def loads(text: bytes, offset: int = 0) -> Any:
    """Parse one value whose depth is already checked. `offset` is its place in the body.

    A repeated key means its first value, as in TF Serving.
    """
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    else:
        colons = count(text, b":") if b"{" in text else 0
        if colons < 2 or _has_every_member(value, text, colons):
            return value
    found = values(text, offset)
    value = next(found)
    for _ in found:
        raise InvalidInput("invalid JSON: expected one value, but more follow it")
    return value


def _has_every_member(value: Any, text: bytes, colons: int) -> bool:
    """orjson silently drops repeated keys, so compare the number of colons before and after."""
    if type(value) is dict and len(value) == colons:
        return True
    if type(value) is list and set(map(type, value)) == {dict} and sum(map(len, value)) == colons:
        return True
    if b"\\" in text:
        plain = text.replace(b"\\\\", b"__")
        colons += plain.count(b"\\u003a") + plain.count(b"\\u003A")
    try:
        return count(orjson.dumps(value), b":") == colons
    except orjson.JSONEncodeError:  # orjson writes fewer levels than it reads
        return False


def _with_first_values(members: list[tuple[str, Any]]) -> dict[str, Any]:
    built = dict(members)
    if len(built) < len(members):
        built.update(reversed(members))
    return built


def values(text: bytes, offset: int = 0) -> Iterator[Any]:
    """Yield each of one or more values, with NaN and the infinities allowed."""
    try:
        source = text.decode()
    except UnicodeDecodeError as error:
        raise syntax_error("UTF-8 text", text, error.start, offset) from None
    if "Inf" in source or "-NaN" in source:
        source = _SHORT_CONSTANTS.sub(lambda match: _CONSTANTS.get(match[0], match[0]), source)
    position = _skip_space(source, 0)
    if position == len(source):
        raise InvalidInput("invalid JSON: expected a value, got nothing")
    decoder = json.JSONDecoder(parse_float=_finite, object_pairs_hook=_with_first_values)
    while position < len(source):
        try:
            value, end = decoder.raw_decode(source, position)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            if offset:
                where = f"about byte {offset + error.pos}"
            got = quoted(source[error.pos :]) if error.pos < len(source) else "the end"
            raise InvalidInput(f"invalid JSON at {where}: {error.msg.lower()}, got {got}") from None
        except ValueError as error:
            raise InvalidInput(f"invalid JSON: {error}") from None
        yield value
        position = _skip_space(source, end)
        if position == end < len(source) and source[end] not in "[{":
            raise InvalidInput(
                f"invalid JSON at byte {offset + end}: expected the end of the value, "
                f"got {quoted(source[end:])}"
            )


def syntax_error(expected: str, body: bytes, position: int, offset: int = 0) -> InvalidInput:
    got = quoted(body[position : position + 30]) if position < len(body) else "the end"
    return InvalidInput(f"invalid JSON at byte {offset + position}: expected {expected}, got {got}")


def too_deep(limit: int) -> InvalidInput:
    return InvalidInput(
        f"JSON is nested deeper than the limit of {limit} levels (SAGEMAKER_TFS_MAX_JSON_DEPTH)"
    )


def check_depth(body: bytes, limit: int, meter: Meter = UNMETERED) -> None:
    if body.count(b"[") + body.count(b"{") > limit:
        for _, _, depths in _scan(body, 0, _LARGEST_SCAN):
            meter.check()
            if depths.max(initial=0) > limit:
                raise too_deep(limit)


def cut_points(
    body: bytes, start: int, span: int, depth: int, limit: int, meter: Meter
) -> list[int]:
    """Find where to cut the list or object that opens at `start`: its ends, and some commas.

    Between two cuts lies either less than `span` bytes or exactly one item.
    """
    cuts = [start]
    for positions, characters, depths in _scan(body, start, _FIRST_SCAN):
        meter.check()
        closings = np.flatnonzero(depths == 0)
        inside = slice(closings[0] if closings.size else None)
        if depth + depths[inside].max(initial=0) > limit:
            raise too_deep(limit)
        commas = positions[inside][(characters[inside] == _COMMA) & (depths[inside] == 1)]
        if commas.size:
            crosses = np.diff(commas // span, prepend=-1, append=-1) != 0
            cuts += commas[crosses[:-1] | crosses[1:]].tolist()
        if closings.size:
            return [*cuts, int(positions[closings[0]])]
    raise syntax_error("a closing bracket", body, len(body))


def _scan(body: bytes, start: int, size: int) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the brackets and commas outside strings, with the depth after each."""
    depth = in_string = 0
    while start < len(body):
        piece = body[start : start + size]
        if b"\\" in piece and _ESCAPED_MARK.search(piece):
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        positions = np.flatnonzero(np.frombuffer(piece.translate(_STRUCTURAL), bool))
        characters = np.frombuffer(piece, np.uint8)[positions]
        quotes = characters == _QUOTE
        outside = np.flatnonzero(~quotes & (np.logical_xor.accumulate(quotes) == in_string % 2))
        in_string += int(np.count_nonzero(quotes))
        characters = characters[outside]
        depths = np.cumsum(_NESTING.take(characters)) + depth
        depth = int(depths[-1]) if depths.size else depth
        yield positions[outside] + start, characters, depths
        start += len(piece) + piece.endswith(b"\\")  # an escape can straddle two pieces
        size = min(size * 4, _LARGEST_SCAN)


def _skip_space(source: str, position: int) -> int:
    match = _SPACE.match(source, position)
    return match.end() if match else position


def _finite(literal: str) -> float:
    if math.isinf(value := float(literal)):
        raise ValueError(f"expected a number that fits in a float64, got {quoted(literal)}")
    return value
