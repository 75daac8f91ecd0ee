"""Where a Parquet file's pages are, and what their headers declare.

pyarrow allocates what a page's header declares, whatever the footer says, and does not show that
header. Asked about a damaged column of the footer, it aborts the process. So both are read here,
by the field numbers of parquet.thrift.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sagemaker_tfs.formats.arrow.thrift import I32, I64, LIST, STRUCT, Cursor, Struct

DICTIONARY_ENCODINGS = (2, 8)
DELTA_ENCODINGS = (6, 7)  # of strings
SHARED_PREFIXES = 7
_MAGIC = b"PAR1"
_MOST_DEPTH = 100
_DICTIONARY_PAGE = 2
# By the type of page: the field that holds its own header, and that header's field for encoding.
_DETAILS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}


class Chunk(NamedTuple):
    """One column of one row group."""

    start: int
    stored: int
    values: int


class Group(NamedTuple):
    rows: int
    chunks: list[Chunk]


class Page(NamedTuple):
    is_dictionary: bool
    size: int  # when it is decompressed
    values: int
    encoding: int


def footer_start(data: bytes) -> int:
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def row_groups(data: bytes, cursor: Cursor) -> list[Group]:
    if not data.endswith(_MAGIC) or (footer := footer_start(data)) < 0:
        raise ValueError("it has no Parquet footer; it may be cut short, or encrypted")
    cursor.position = footer
    metadata = cursor.struct()
    _check_depth(metadata[2, LIST])
    groups = [
        Group(group[3, I64], [_chunk(column[3, STRUCT]) for column in group[1, LIST]])
        for group in metadata[4, LIST]
    ]
    end = max((chunk.start + chunk.stored for group in groups for chunk in group.chunks), default=0)
    # If files were joined, the last one's footer would be applied to the first one's pages. The
    # earlier files must then fit in the bytes that this footer leaves over.
    if data.find(_MAGIC * 2, 0, max(footer - end, 0) + len(_MAGIC)) > 0:
        raise ValueError("it is several files joined together")
    return groups


def read(cursor: Cursor, chunk: Chunk) -> Iterator[Page]:
    cursor.position, left = chunk.start, chunk.values
    while left > 0:
        header = cursor.struct()
        kind, size, stored = header[1, I32], header[2, I32], header[3, I32]
        field, encoding = _DETAILS[kind]
        details = header[field, STRUCT]
        page = Page(kind == _DICTIONARY_PAGE, size, details[1, I32], details[encoding, I32])
        if min(chunk.start, size, stored, page.values) < 0:
            raise ValueError("a page has a negative size")
        cursor.position += stored
        left -= 0 if page.is_dictionary else page.values
        yield page


def _check_depth(schema: list[Struct]) -> None:
    """Older releases of pyarrow overflow their stack on a deep schema."""
    unread: list[int] = []  # the children of each group that is still open
    for element in schema:
        while unread and not unread[-1]:
            unread.pop()
        if unread:
            unread[-1] -= 1
        unread.append(max(element.get((5, I32), 0), 0))
        if len(unread) > _MOST_DEPTH:
            raise ValueError(f"its schema is nested more than {_MOST_DEPTH} deep")


def _chunk(column: Struct) -> Chunk:
    data, dictionary = column[9, I64], column.get((11, I64), 0)
    return Chunk(dictionary if 0 < dictionary < data else data, column[7, I64], column[5, I64])
