"""Read regular CSV a column at a time, with pyarrow.

pyarrow only cuts the cells, and converts plain numbers. `CellReader` still decides what any other
cell means. This module words no errors: it gives what the csv module would, or declines the piece.
"""

import codecs
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sagemaker_tfs.formats.csv import rows
from sagemaker_tfs.formats.csv.cells import CellReader
from sagemaker_tfs.formats.csv.layout import COMMA, POINT, Layout
from sagemaker_tfs.tensors.dtypes import Array, DType

_NUMBER_CHARACTERS = b"0123456789+-.eE"
_LONGEST_INTEGER = 40  # characters; pyarrow takes any number of leading zeros


def cut(piece: bytes, layout: Layout, wanted: Collection[int]) -> dict[int, pa.Array] | None:
    """Return the cells of the wanted columns as strings, or None to decline."""
    edges = rows.quoted_edges(piece, layout.separator)
    is_trimmed = layout.padded and b" " in piece
    # pyarrow would drop the byte-order mark, and does not say which cells had quotes.
    if edges is None or piece.startswith(codecs.BOM_UTF8) or (is_trimmed and b" " in edges):
        return None
    names = list(map(str, range(layout.width)))
    types = {names[index]: pa.string() for index in wanted}
    try:
        piece.decode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(piece),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(piece) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, include_columns=list(types)
            ),
        )
    except (UnicodeDecodeError, pa.ArrowInvalid):
        return None
    if not table.num_rows:
        return None
    columns = {index: pa.concat_arrays(table[names[index]].chunks) for index in wanted}
    if layout.width == 1 and pc.any(pc.ascii_is_space(columns[0])).as_py():
        return None  # a line of spaces is no row, unless they are in quotes
    if is_trimmed:
        return {index: pc.ascii_trim(column, " ") for index, column in columns.items()}
    return columns


def convert(columns: Sequence[pa.Array], dtype: DType, reader: CellReader) -> Array:
    """Return a table of the columns. The index of a `BadCell` means nothing to the caller."""
    cells = pa.concat_arrays(columns)
    values = _plain_numbers(cells, dtype, reader.decimal)
    if values is None:
        coded = cells.dictionary_encode()  # so that each distinct cell is converted only once
        values = reader.convert(coded.dictionary.to_pylist(), dtype)[_numbers(coded.indices)]
    return values.reshape(len(columns), -1).T


def _plain_numbers(cells: pa.Array, dtype: DType, decimal: str | None) -> Array | None:
    if dtype.kind not in ("float", "int"):
        return None
    characters = bytes(cells.buffers()[2] or b"")
    if decimal == COMMA and b"." not in characters:
        cells, characters = pc.replace_substring(cells, ",", "."), characters.replace(b",", b".")
    elif decimal != POINT:
        return None
    if characters.translate(None, _NUMBER_CHARACTERS):
        return None
    if dtype.kind == "int" and _numbers(pc.binary_length(cells)).max() > _LONGEST_INTEGER:
        return None
    # A float goes by way of float64, since rounding it at once may give its neighbour.
    kind = pa.float64() if dtype.kind == "float" else pa.from_numpy_dtype(dtype.numpy)
    with suppress(pa.ArrowInvalid), np.errstate(over="ignore"):
        return _numbers(cells.cast(kind)).astype(dtype.numpy)
    return None


def _numbers(array: pa.Array) -> Array:
    """`to_numpy` would import pandas, wherever that is installed."""
    kind = np.dtype(str(array.type))
    return np.frombuffer(array.buffers()[1], kind, len(array))
