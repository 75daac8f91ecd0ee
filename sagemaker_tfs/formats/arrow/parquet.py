"""Read chosen columns of a Parquet file, once their pages are known to fit the limits."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import TooLarge
from sagemaker_tfs.formats.arrow import kinds, pages
from sagemaker_tfs.formats.arrow.pages import Chunk, Page
from sagemaker_tfs.formats.arrow.sizes import OFFSET_BYTES, Budget
from sagemaker_tfs.formats.arrow.thrift import Cursor
from sagemaker_tfs.settings import Limits

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_WIDTHS["BYTE_ARRAY"] = OFFSET_BYTES
_ROWS_AT_ONCE = 1 << 16
_NOT_MEASURED = 8 << 20  # below this, a loose bound on a size is as good as the size
_GROWTH = 2  # pyarrow's buffers double as they fill
_LEVEL_BYTES = 4  # for each value: whether it is null, and whether it starts a list


class _Leaf(NamedTuple):
    name: str  # of its column
    repeats: int  # the sizes of the fixed-size lists around it, multiplied


class Parquet:
    def __init__(self, data: bytes, limits: Limits, meter: Meter) -> None:
        self._meter = meter
        self._data, self._limits, self._cursor = data, limits, Cursor(data)
        self._groups = pages.row_groups(data, self._cursor)
        self._file = pq.ParquetFile(
            pa.BufferReader(data),
            coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's year 9999 overflows
            page_checksum_verification=True,
        )
        self.schema = self._file.schema_arrow

    def read(self, fields: Sequence[int]) -> pa.Table:
        # A list or a struct is stored as the leaves of its tree, and pyarrow picks by those.
        every = [
            (index, _Leaf(field.name, repeats))
            for index, field in enumerate(self.schema)
            for repeats in _repeats(field.type)
        ]
        wanted = set(fields)
        leaves = {number: leaf for number, (index, leaf) in enumerate(every) if index in wanted}
        self._check_sizes(leaves)
        table = self._file.reader.read_all(list(leaves), use_threads=False)
        if table.num_rows != (rows := sum(group.rows for group in self._groups)):
            raise ValueError(f"its footer counts {rows} rows, but it holds {table.num_rows}")
        return table

    def _check_sizes(self, leaves: dict[int, _Leaf]) -> None:
        stored, decoded = Budget(self._limits, self._meter), Budget(self._limits, self._meter)
        texts: dict[int, list[list[Page]]] = {}
        padded: dict[int, int] = {}  # by leaf, the bytes that one null list may become
        for leaf, (name, repeats) in leaves.items():
            chunks = [self._pages(group.chunks[leaf], stored) for group in self._groups]
            count = sum(page.values for chunk in chunks for page in chunk if not page.is_dictionary)
            decoded.check_count(name, count)
            column = self._file.schema.column(leaf)
            if column.physical_type == "BYTE_ARRAY":
                texts[leaf] = chunks
            width = _WIDTHS.get(column.physical_type) or column.length
            decoded.spend(count * width)
            share = min(decoded.left, _NOT_MEASURED) // len(leaves)
            if repeats > 1 and count * width * repeats > share:
                padded[leaf] = width * repeats
        most = {leaf: sum(map(_most_text, chunks)) for leaf, chunks in texts.items()}
        stored.charge(copies=1)
        self._meter.charge(decoded.values * _LEVEL_BYTES, "the decompressed table")
        if sum(most.values()) > min(decoded.left, _NOT_MEASURED):
            measured = Budget(self._limits, self._meter)
            for leaf, chunks in texts.items():
                self._measure(leaf, leaves[leaf].name, chunks, measured)
            measured.charge(_GROWTH)
        else:
            self._meter.charge(_GROWTH * sum(most.values()), "the table's strings")
        if padded:
            self._measure_padding(padded, decoded)
        decoded.charge(_GROWTH)

    def _measure_padding(self, padded: dict[int, int], budget: Budget) -> None:
        """A null list of a fixed size takes a bit in the file, and its whole size in memory."""
        footer = self._data[pages.footer_start(self._data) :]
        # Hiding Arrow's own schema makes pyarrow read these as ordinary lists, with no padding.
        metadata = pq.read_metadata(pa.BufferReader(footer.replace(b"ARROW:", b"arrow:")))
        reader = pq.ParquetFile(pa.BufferReader(self._data), metadata=metadata).reader
        for leaf, size in padded.items():
            for array in reader.read_all([leaf], use_threads=False).column(0).chunks:
                while array.type.num_fields:
                    budget.spend(array.null_count * size)
                    array = array.field(0) if pa.types.is_struct(array.type) else array.values

    def _pages(self, chunk: Chunk, budget: Budget) -> list[Page]:
        found = []
        for page in pages.read(self._cursor, chunk):
            budget.spend(max(page.size, page.values) if page.is_dictionary else page.size)
            found.append(page)
        return found

    def _measure(self, leaf: int, name: str, chunks: list[list[Page]], budget: Budget) -> None:
        """Count strings whose size no header gives, without ever holding too many of them."""
        is_nested = self._file.schema.column(leaf).max_repetition_level
        for group, chunk in enumerate(chunks):
            reader, rows = self._file.reader, _ROWS_AT_ONCE
            if _most_text(chunk) <= sum(page.size for page in chunk):
                budget.spend(_most_text(chunk))
                continue
            if not any(page.encoding in pages.DELTA_ENCODINGS for page in chunk):
                source = pa.BufferReader(self._data)
                (reader := type(reader)()).open(
                    source, metadata=self._file.metadata, read_dictionary=[leaf]
                )
            elif not is_nested:  # pyarrow cannot read these as a dictionary
                room = min(self._limits.body_bytes, _NOT_MEASURED)
                rows = min(rows, room // max(page.size for page in chunk) or 1)
            elif _most_text(chunk) > self._limits.body_bytes:  # one row may hold them all
                raise TooLarge(
                    f"column {name!r} holds lists of delta-encoded strings, which could inflate "
                    "to more than SAGEMAKER_TFS_MAX_BODY_MB; write it with another encoding"
                )
            else:
                self._meter.charge(_most_text(chunk), f"the strings of column {name!r}")
            for batch in reader.iter_batches(rows, [group], [leaf], use_threads=False):
                budget.spend_on(name, batch.column(0))


def _most_text(chunk: list[Page]) -> int:
    """Bound a chunk's strings. None is longer than the page that holds it."""
    dictionary = sum(page.size for page in chunk if page.is_dictionary)
    total = 0
    for page in chunk:
        if page.is_dictionary:
            continue
        if page.encoding in pages.DICTIONARY_ENCODINGS:
            total += page.values * dictionary
        else:
            total += page.size * (page.values if page.encoding == pages.SHARED_PREFIXES else 1)
    return total


def _repeats(kind: pa.DataType, outer: int = 1) -> list[int]:
    """For each leaf of a type, multiply the sizes of the fixed-size lists around it."""
    kind = kinds.storage(kind)
    outer *= getattr(kind, "list_size", 1)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return [repeats for child in children for repeats in _repeats(child, outer)] or [outer]
