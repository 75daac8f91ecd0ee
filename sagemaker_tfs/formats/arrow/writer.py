"""A model's outputs as an Arrow table, and that as Parquet or Arrow IPC."""

import math
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sagemaker_tfs.errors import from_status
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.json.writer import require_rows
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import Column, Columns, Kept, Ragged, Records, as_one_row
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.ranked import Ranked


def table(arrays: Columns) -> pa.Table:
    if all(array.ndim == 0 for array in arrays.values()):
        arrays = {name: as_one_row(array) for name, array in arrays.items()}
    require_rows(arrays)
    names = named.in_reply_order(arrays)
    return pa.table([_column(name, arrays[name]) for name in names], names)


def parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(table, sink)
    except pa.ArrowException as error:
        raise from_status(406, f"Parquet cannot hold a kept column: {error}") from None
    return bytes(sink.getvalue())


def stream(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def file(table: pa.Table) -> bytes:
    try:
        table = table.unify_dictionaries()  # unlike a stream, a file has one for each column
    except pa.ArrowException as error:
        raise from_status(406, f"an Arrow file cannot hold a kept column: {error}") from None
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _column(name: str, column: Column) -> pa.Array:
    if isinstance(column, Kept):
        return _kept(column) if column.source is None else column.source
    if isinstance(column, Records):
        fields = [_column(field, values) for field, values in column.fields.items()]
        return pa.StructArray.from_arrays(fields, list(column.fields))
    if isinstance(column, Ranked):
        pairs = Records({part[1:]: array.reshape(-1) for part, array in column.parts().items()})
        return _lists(np.arange(len(column) + 1) * column.width, _column(name, pairs))
    if isinstance(column, Ragged):
        return _lists(column.splits, _column(name, column.values))
    assert isinstance(column, np.ndarray)
    # The lists have no fixed size, since the replies to a file's pieces must share one schema.
    array = _flat(name, column.reshape(-1))
    for axis in range(column.ndim - 1, 0, -1):
        array = _lists(np.arange(math.prod(column.shape[:axis]) + 1) * column.shape[axis], array)
    return array


def _lists(splits: Array, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(splits, pa.int32()), values)


def _flat(name: str, array: Array) -> pa.Array:
    dtype = dtypes.of(array)
    if dtype.kind == "string":
        strings = pa.array(array, pa.binary())
        with suppress(pa.ArrowInvalid):
            return strings if name.endswith("_bytes") else strings.cast(pa.string())
        return strings
    if dtype.kind == "complex":
        raise from_status(406, f"output {name!r} is {dtype.name}, which Arrow cannot carry")
    # Arrow has no bfloat16, and few of Parquet's readers know float16.
    return pa.array(array.astype(np.float32) if dtype.field == "half_val" else array)


def _kept(column: Kept) -> pa.Array:
    """Cells of CSV or JSON. Unless they are all of one simple type, they become text."""
    found = set(map(type, column.values)) - {type(None)}
    if found in ({str}, {int}, {float}, {int, float}, {bool}):
        with suppress(pa.ArrowInvalid, OverflowError, UnicodeEncodeError):
            return pa.array(column.values.tolist())
    pairs = zip(column.values, column.texts(), strict=True)
    return _flat("", np.array([None if cell is None else text for cell, text in pairs], object))
