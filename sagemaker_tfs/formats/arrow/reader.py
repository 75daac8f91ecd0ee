"""An Arrow table to a model's inputs: choose its columns, read only those, and convert them."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import BadRecord, InvalidInput, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.arrow import kinds, values
from sagemaker_tfs.formats.arrow.sizes import Budget
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import footprint
from sagemaker_tfs.tensors.columns import Kept, Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

_DAMAGED = (
    pa.ArrowException,
    OSError,
    EOFError,
    ValueError,
    TypeError,
    AttributeError,  # metadata that holds another type than it should
    LookupError,
    OverflowError,
    RecursionError,
    struct.error,
)


class Source(Protocol):
    schema: pa.Schema

    def read(self, fields: Sequence[int]) -> pa.Table:
        """Return these fields, which are in ascending order."""


@dataclass(slots=True)
class _Table:
    names: Sequence[str]
    lists: Sequence[bool]
    columns: dict[int, pa.ChunkedArray]  # only those that are needed
    features: set[int]  # the columns of tf.Examples, which need their decimals as numbers
    body: Body
    is_ordered: bool = True

    def array(self, index: int, spec: TensorSpec) -> Array | Ragged:
        with _reading(self.names[index]):
            return values.InputReader(self.names[index], spec, self.body).read(self.columns[index])

    def holds_lists(self, index: int) -> bool:
        return self.lists[index]

    def cells(self, index: int) -> Kept:
        with _reading(self.names[index]):
            return values.cells(self.columns[index], decimals_as_text=index not in self.features)


def decode(
    open_source: Callable[[bytes, Limits, Meter], Source],
    what: str,
    body: Body,
    signature: Signature,
) -> Inputs:
    options = body.options.table
    try:
        source = open_source(body.data, body.limits, body.meter)
        names, places = _visible(source.schema, signature, body)
        view = signature.as_named(names)
        lists = [isinstance(p, int) and _is_nested(source.schema.types[p]) for p in places]
        found = named.match(names, view, options, True, lists.__getitem__)
        kept = set(named.kept_columns(names, options).values())
        needed = {index: places[index] for index in sorted(kept.union(*found.values()))}
        as_examples = view is not signature and bool(signature.traits.features)
        features = {index for indexes in found.values() for index in indexes if as_examples}
        columns = _read(source, names, needed, kept | features, body)
    except _DAMAGED as error:
        is_obscure = isinstance(error, LookupError | TypeError | AttributeError)
        cause = "it is damaged" if is_obscure else str(error)
        raise InvalidInput(f"expected {what}, got {quoted(body.data)}: {cause[:300]}") from None
    inputs = named.decode(_Table(names, lists, columns, features, body), signature, body)
    if not as_examples:
        inputs.arrays = {
            name: _in_rows(array, view.inputs[name], [names[index] for index in found[name]])
            for name, array in inputs.arrays.items()
        }
    inputs.is_table = True
    return inputs


def _is_nested(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "storage_type", kind).num_fields)


def _visible(
    schema: pa.Schema, signature: Signature, body: Body
) -> tuple[list[str], list[int | range]]:
    """Return each column's name and field. pandas' index is a column only if it is asked for."""
    options = body.options.table
    asked = (*signature.inputs, *signature.as_named().inputs, *options.columns, *options.keep)
    wanted = set(map(named.key, asked))
    pandas = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    indexes = pandas.get("index_columns", []) if isinstance(pandas, dict) else []
    found: list[tuple[str, int | range]] = [
        (name, field)
        for field, name in enumerate(schema.names)
        if name not in indexes or named.key(name) in wanted
    ]
    for index in indexes:  # evenly spaced numbers are stored as no more than their range
        name = index.get("name") if isinstance(index, dict) else None
        if isinstance(name, str) and named.key(name) in wanted and name not in schema.names:
            found.append((name, range(index["start"], index["stop"], index["step"])))
    return [name for name, _ in found], [place for _, place in found]


def _read(
    source: Source,
    names: Sequence[str],
    places: dict[int, int | range],
    as_cells: set[int],
    body: Body,
) -> dict[int, pa.ChunkedArray]:
    """The columns in `as_cells` will become Python objects."""
    fields = [place for place in places.values() if isinstance(place, int)]
    table, budget, columns = source.read(fields or [0]), Budget(body.limits, body.meter), {}
    table.validate()
    stored = iter(table.columns)
    for index, place in places.items():
        budget.check_count(name := names[index], table.num_rows)
        if isinstance(place, range):
            if len(place) != table.num_rows:
                raise InvalidInput(
                    f"expected {table.num_rows} rows of the pandas index {name!r}, got "
                    f"{len(place)}; save it as a column, with reset_index()"
                )
            budget.spend(8 * len(place))
            body.meter.charge(footprint.OBJECT * len(place), f"the pandas index {name!r}")
            columns[index] = pa.chunked_array([np.arange(place.start, place.stop, place.step)])
            continue
        with _reading(name):
            column = next(stored)
            left, counted = budget.left, budget.values
            for chunk in column.chunks:
                budget.spend_on(name, chunk)
            size = (left - budget.left) * _copies(column, index in as_cells)
            if index in as_cells:
                size += (budget.values - counted) * footprint.OBJECT
            body.meter.charge(size, f"column {name!r}")
            column.validate(full=True)
            if pa.types.is_run_end_encoded(column.type):
                column = pc.run_end_decode(column)
            columns[index] = kinds.converted(column, kinds.without_views)
    return columns


def _copies(column: pa.ChunkedArray, as_cells: bool) -> int:
    """Plain numbers in one chunk are only pointed at. All else is joined and spelled out."""
    if pa.types.is_primitive(column.type) and not as_cells:
        return int(column.num_chunks > 1)
    return 2


def _in_rows(array: Array | Ragged, spec: TensorSpec, columns: Sequence[str]) -> Array | Ragged:
    """Give each row the declared shape. A graph may well run on another, and give nonsense."""
    if spec.shape is None or spec.shape[:1] != (-1,):
        return array
    width = named.row_width(spec)
    if isinstance(array, Ragged):
        lengths = np.diff(array.splits)
        if width is not None and len(spec.shape) == 2 and (lengths != width).any():
            row = int((lengths != width).argmax())
            reason = f"expected {width} values for input {spec}, got {lengths[row]}"
            raise BadRecord(reason, instance=row, column=columns[0])
        return array
    if array.ndim > 2 or len(spec.shape) == 1:
        return array
    table = array if array.ndim == 2 else array[:, np.newaxis]
    if width not in (None, table.shape[1]):
        raise InvalidInput(
            f"input {spec}: expected {width} values in each row, got {table.shape[1]} from the "
            f"columns {listed(columns)}; `[table] columns` in serving.toml can choose among them"
        )
    return named.shaped(table, spec, by_name=True)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise InvalidInput(f"column {name!r} cannot be read: {str(error)[:300]}") from None
