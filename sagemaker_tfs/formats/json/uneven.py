"""JSON values that no array can hold as they are: uneven rows, nulls, and 7.0 for an integer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from sagemaker_tfs.errors import BadRecord, InvalidInput
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json.document import LAZY, LISTS, batches, charge_for_all, meter_of
from sagemaker_tfs.formats.json.tensors import to_array
from sagemaker_tfs.formats.options import filler
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import columns, dtypes
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array, DType
from sagemaker_tfs.tensors.signatures import TensorSpec

_EXACT_IN_FLOAT = 2**53  # a larger float may already have been rounded


def to_column(
    value: Any, spec: TensorSpec, body: Body, number: Callable[[int], int] | None = None
) -> Array | Ragged:
    """If the items are records, `number` gives an item's place in the body, for errors."""
    limits, dtype = body.limits, spec.dtype
    with suppress(InvalidInput):
        return to_array(value, spec, limits)
    adapted = partial(_adapted, dtype=dtype, missing=filler(dtype, body.options.table.missing))
    if not isinstance(value, LISTS) or not value:
        return to_array(_adapted(value, dtype, None), spec, limits)
    may_differ = spec.shape is not None and (-1 in spec.shape[1:] or spec.shape == (-1,))
    read = partial(_nested, spec=spec, limits=limits, may_differ=may_differ)
    parts: list[Array | Ragged] = []
    rows = count = 0
    for batch in batches(value):
        batch = adapted(parsed(batch))
        earlier = parts[0].shape[1:] if parts and not may_differ else None
        try:
            part = read(batch)
            if earlier not in (None, part.shape[1:]):
                raise InvalidInput(_not_rectangular(spec, earlier, part.shape[1:]))
        except InvalidInput:
            if number and (fault := _first_fault(batch, read, spec, earlier, may_differ)):
                raise BadRecord(fault[1], instance=number(rows + fault[0])) from None
            raise
        parts.append(part)
        rows += len(batch)
        count += (values := part.levels()[0] if isinstance(part, Ragged) else part).size
        meter_of(value).charge(memory.held_by(values) + 3 * part.nbytes, memory.DECODING)
        dtypes.element_count(f"input {spec.name!r}", [count], limits.tensor_elements)
    column: Array | Ragged = columns.concatenate(f"input {spec.name!r}", parts)
    return column


def _first_fault(
    records: list[Any],
    read: Callable[[list[Any]], Array | Ragged],
    spec: TensorSpec,
    expected: tuple[int, ...] | None,
    may_differ: bool,
) -> tuple[int, str] | None:
    """Find a record with a bad value or, failing that, one whose shape is not the others'."""
    shapes = []
    for index, record in enumerate(records):
        try:
            shapes.append(read([record]).shape[1:])
        except InvalidInput as error:
            return index, str(error)
    if expected is None:
        expected = next((shape for shape in shapes if spec.fits((1, *shape))), shapes[0])
    for index, shape in enumerate(shapes):
        if (len(shape) != len(expected)) if may_differ else (shape != expected):
            return index, _not_rectangular(spec, expected, shape)
    return None


def _not_rectangular(spec: TensorSpec, expected: Sequence[int] | None, got: Sequence[int]) -> str:
    return (
        f"input {spec.name!r}: lists must be rectangular: expected the shape "
        f"{list(expected or ())}, as other items have, got {list(got)}"
    )


def parsed(value: Any, is_charged: bool = False) -> Any:
    """Finish parsing the long lists that were left as text."""
    if isinstance(value, dict):
        return {name: parsed(member, is_charged) for name, member in value.items()}
    if not isinstance(value, LISTS):
        return value
    if isinstance(value, LAZY) and not is_charged:
        charge_for_all(value)
        is_charged = True
    items = list(chain.from_iterable(batches(value)))
    is_flat = not set(map(type, items)) & {dict, *LISTS}
    return items if is_flat else [parsed(item, is_charged) for item in items]


def _adapted(value: Any, dtype: DType, missing: Any) -> Any:
    """Respell a value in the input's type where that changes nothing, as CSV and Parquet do."""
    kind = type(value)
    if kind is list:
        return [_adapted(item, dtype, missing) for item in value]
    if value is None:
        return missing
    if dtype.kind == "bool":
        return bool(value) if kind in (int, float) and value in (0, 1) else value
    if kind is bool and dtype.kind in ("int", "float"):
        return int(value)
    is_whole = kind is float and value.is_integer() and abs(value) < _EXACT_IN_FLOAT
    return int(value) if is_whole and dtype.kind == "int" else value


def _nested(rows: list[Any], spec: TensorSpec, limits: Limits, may_differ: bool) -> Array | Ragged:
    try:
        return to_array(rows, spec, limits)
    except InvalidInput:
        if not may_differ or set(map(type, rows)) != {list}:
            raise
    values = _nested(list(chain.from_iterable(rows)), spec, limits, may_differ)
    return Ragged.from_lengths(values, list(map(len, rows)))
