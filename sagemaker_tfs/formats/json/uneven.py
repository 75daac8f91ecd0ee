"""JSON values that no array can hold as they are: rows of different lengths, and nulls."""

from itertools import chain
from typing import Any

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json.document import LAZY, LISTS, batches, charge_for_all, meter_of
from sagemaker_tfs.formats.json.tensors import to_array
from sagemaker_tfs.formats.options import filler
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import columns, dtypes
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec


def to_column(value: Any, spec: TensorSpec, body: Body) -> Array | Ragged:
    limits = body.limits
    try:
        return to_array(value, spec, limits)
    except InvalidInput:
        missing = body.options.table.missing
        may_differ = spec.shape is not None and (-1 in spec.shape[1:] or spec.shape == (-1,))
        if not isinstance(value, LISTS) or (missing is None and not may_differ):
            raise
    parts, count = [], 0
    for batch in batches(value):
        batch = parsed(batch)
        if missing is not None:
            batch = _filled(batch, filler(spec.dtype, missing))
        parts.append(part := _nested(batch, spec, limits, may_differ))
        count += (values := part.levels()[0] if isinstance(part, Ragged) else part).size
        meter_of(value).charge(memory.held_by(values) + 3 * part.nbytes, memory.DECODING)
        dtypes.element_count(f"input {spec.name!r}", [count], body.limits.tensor_elements)
    column: Array | Ragged = columns.concatenate(f"input {spec.name!r}", parts)
    return column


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


def _filled(value: Any, stand_in: Any) -> Any:
    if type(value) is list:
        return [_filled(item, stand_in) for item in value]
    return stand_in if value is None else value


def _nested(rows: list[Any], spec: TensorSpec, limits: Limits, may_differ: bool) -> Array | Ragged:
    try:
        return to_array(rows, spec, limits)
    except InvalidInput:
        if not may_differ or set(map(type, rows)) != {list}:
            raise
    values = _nested(list(chain.from_iterable(rows)), spec, limits, may_differ)
    return Ragged.from_lengths(values, list(map(len, rows)))
