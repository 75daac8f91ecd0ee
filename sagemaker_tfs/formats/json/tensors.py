"""Parsed JSON to arrays. The nesting gives the shape; the signature gives only the type."""

import base64
import json
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, TypeGuard

import numpy as np

from sagemaker_tfs.budget import UNMETERED, Meter, Scratch
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json import syntax as json_syntax
from sagemaker_tfs.formats.json.document import LAZY, LISTS, LongList, kind_of
from sagemaker_tfs.formats.json.memory import DECODING
from sagemaker_tfs.formats.json.numbers import NumberList, read_numbers
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_ALLOWED: dict[str, set[type]] = {
    "float": {float, int},
    "int": {int},
    "bool": {bool},
    "string": {str, dict},
}
_ONLY_LISTS = {list}
# struct converts Python's numbers several times faster than NumPy does.
_STRUCT_CODES = {"float32": "f", "float64": "d", "int32": "i", "int64": "q"}


def is_b64(value: Any) -> TypeGuard[dict[str, str]]:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def to_bytes(value: str | dict[str, Any], name: str) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if is_b64(value):
            text = value["b64"].encode().translate(None, b" \t\n\r\v\f")
            return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        expected = "valid Unicode" if isinstance(value, str) else "standard base64"
        raise InvalidInput(f"{name}: expected {expected}, got {_shown(value)}") from None
    raise InvalidInput(f'{name}: expected a string or {{"b64": "..."}}, got an object')


def to_array(value: Any, spec: TensorSpec, limits: Limits) -> Array:
    if isinstance(value, NumberList):
        return _from_text(value, spec, limits)
    if isinstance(value, LongList):
        parts = (to_array(batch, spec, limits) for batch in value.batches())
        return join(parts, spec, limits, value.meter)
    shape: list[int] = []
    level = [value]
    while len(level) == 1 and type(level[0]) is list:
        shape.append(len(level := level[0]))
    while (kinds := set(map(type, level))) == _ONLY_LISTS and len(set(map(len, level))) == 1:
        shape.append(len(level[0]))
        level = list(chain.from_iterable(level))
    if not kinds.isdisjoint(LAZY):
        meter = next(item.meter for item in level if isinstance(item, LAZY))
        items = join((_as_row(item, spec, limits) for item in level), spec, limits, meter)
        shape += items.shape[1:]
    elif list in kinds:
        raise _ragged(level, shape, f"input {spec.name!r}")
    else:
        items = _leaves(level, kinds, spec)
    if len(shape) > dtypes.MAX_RANK or not 0 < items.size <= limits.tensor_elements:
        _count(shape, spec, limits)
    return items.reshape(shape)


def join(
    parts: Iterable[Array], spec: TensorSpec, limits: Limits, meter: Meter = UNMETERED
) -> Array:
    """Concatenate batches of rows, which must agree in shape."""
    kept: list[Array] = []
    rows = 0
    for part in parts:
        if kept and part.shape[1:] != kept[0].shape[1:]:
            raise InvalidInput(
                f"input {spec.name!r}: expected every item to have the shape "
                f"{list(kept[0].shape[1:])}, but item {rows} has {list(part.shape[1:])}"
            )
        rows += len(part)
        _count((rows, *part.shape[1:]), spec, limits)
        if meter is not UNMETERED:
            meter.charge(memory.held_by(part), DECODING)
        kept.append(part)
    if len(kept) == 1:
        return kept[0]
    with Scratch(meter) as scratch:
        scratch.charge(sum(part.nbytes for part in kept), DECODING)
        return np.concatenate(kept)


def _as_row(value: Any, spec: TensorSpec, limits: Limits) -> Array:
    """Its charge is handed back, since `join` charges for the rows that it keeps."""
    if not isinstance(value, LAZY):
        array = to_array(value, spec, limits)
    else:
        with Scratch(value.meter) as scratch:
            array = to_array(replace(value, meter=scratch), spec, limits)
    return array[np.newaxis]


def _count(shape: Sequence[int], spec: TensorSpec, limits: Limits) -> int:
    return dtypes.element_count(f"input {spec.name!r}", shape, limits.tensor_elements)


def _from_text(numbers: NumberList, spec: TensorSpec, limits: Limits) -> Array:
    name = f"input {spec.name!r}"
    _check_convertible(spec)
    if (whole := numbers.read_regular(spec.dtype, limits.tensor_elements)) is not None:
        return whole
    shape = numbers.shape(name)
    count = _count(shape, spec, limits)
    numbers.meter.charge(count * spec.dtype.numpy.itemsize, DECODING)
    array = np.empty(count, spec.dtype.numpy)
    filled = 0
    with np.errstate(over="ignore"):
        for text, offset in numbers.pieces():
            piece = read_numbers(text, spec.dtype)
            if piece is None:  # NaN, booleans or a mistake
                level = [json_syntax.loads(text, offset)]
                for _ in shape:
                    level = list(chain.from_iterable(i if type(i) is list else [i] for i in level))
                piece = _leaves(level, set(map(type, level)), spec)
            if filled + piece.size <= count:
                array[filled : filled + piece.size] = piece
            filled += piece.size
    if filled != count:
        raise InvalidInput(f"{name}: shape {shape} takes {count} values, got {filled}")
    return array.reshape(shape)


def _check_convertible(spec: TensorSpec) -> None:
    if spec.dtype.kind not in _ALLOWED:
        raise InvalidInput(f"input {spec.name!r} is {spec.dtype.name}, which JSON cannot carry")


def _leaves(values: list[Any], kinds: set[type], spec: TensorSpec) -> Array:
    dtype = spec.dtype
    if (code := _STRUCT_CODES.get(dtype.name)) and kinds <= _ALLOWED[dtype.kind]:
        array = np.empty(len(values), dtype.numpy)
        try:
            struct.Struct(f"{len(values)}{code}").pack_into(array.data, 0, *values)
        except (struct.error, OverflowError):
            pass  # NumPy rounds it to an infinity, or the error is put into words below
        else:
            return array
    _check_convertible(spec)
    name = f"input {spec.name!r}"
    if not kinds <= _ALLOWED[dtype.kind]:
        wrong = next(value for value in values if type(value) not in _ALLOWED[dtype.kind])
        raise InvalidInput(f"{name}: expected {dtype.name} values, got {_shown(wrong)}")
    if dtype.kind == "string":
        with suppress(TypeError, UnicodeEncodeError):
            return dtypes.strings(list(map(str.encode, values)))
        return dtypes.strings([to_bytes(value, name) for value in values])
    wide = np.float64 if dtype.kind == "float" else dtype.numpy
    try:
        with np.errstate(over="ignore"):
            return np.array(values, wide).astype(dtype.numpy, copy=False)
    except OverflowError:
        too_low = dtype.kind == "int" and min(values) < np.iinfo(dtype.numpy).min
        wrong = min(values) if too_low else max(values, key=abs)
        raise InvalidInput(f"{name}: {_shown(wrong)} is out of range for {dtype.name}") from None


def _ragged(level: list[Any], shape: list[int], name: str) -> InvalidInput:
    def describe(item: Any) -> str:
        return f"a list of {len(item)}" if type(item) is list else "a single value"

    expected = describe(level[0])
    index = next(index for index, item in enumerate(level) if describe(item) != expected)
    path = "".join(f"[{position}]" for position in np.unravel_index(index, shape))
    return InvalidInput(
        f"{name}: lists must be rectangular: expected {expected} at {path}, "
        f"got {describe(level[index])}"
    )


def _shown(value: Any) -> str:
    if is_b64(value):
        return quoted(value["b64"])
    if isinstance(value, (dict, *LISTS)):
        return kind_of(value)
    return f"{kind_of(value)} {quoted(value)}" if isinstance(value, str) else json.dumps(value)[:40]
