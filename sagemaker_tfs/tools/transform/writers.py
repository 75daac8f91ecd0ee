"""Merge the replies to a run of pieces into one file."""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, Generic, NamedTuple, TypeVar

from sagemaker_tfs.errors import SetupError, quoted
from sagemaker_tfs.formats import arrow, npy
from sagemaker_tfs.formats.csv import writer as csv_writer
from sagemaker_tfs.tools.harness.client import Refused, Reply
from sagemaker_tfs.tools.transform import replies
from sagemaker_tfs.tools.transform.pieces import Piece, WholeFile
from sagemaker_tfs.tools.transform.replies import CSV, JSON, JSON_LINES

log = logging.getLogger(__name__)
Part = TypeVar("Part")
FILE_COLUMN = "file"
# Joined end to end, these are unreadable, or read as just one of their parts.
UNJOINABLE = (arrow.PARQUET, arrow.STREAM, arrow.FILE, npy.NPY, npy.NPZ)
_LINE_BREAK = re.compile(rb"[\r\n]\s*")


class Writer(ABC, Generic[Part]):
    """`read` runs in a piece's own thread, and `write` gets what it returned, in order."""

    def __init__(self, media_type: str, opaque: bool) -> None:
        self.media_type = media_type
        self._opaque = opaque  # a script may have written the replies

    def accept(self, piece: Piece, name: str | None) -> str:
        return self.media_type

    @abstractmethod
    def read(self, piece: Piece, reply: Reply, name: str | None) -> Part:
        """`name` is the input file's, if it is to stand beside each answer."""

    @abstractmethod
    def write(self, part: Part, file: IO[bytes]) -> None: ...

    def finish(self, file: IO[bytes]) -> None:
        return None

    def abandon(self) -> None:
        return None

    def _json_records(self, piece: Piece, reply: Reply) -> list[bytes]:
        if self._opaque or isinstance(piece, WholeFile):
            return replies.any_records(reply)
        records = replies.json_records(reply)
        replies.check_count(piece, len(records))
        return records


def free_name(taken: Any) -> str:
    name = FILE_COLUMN
    while name in taken:
        name = "_" + name
    return name


class JsonPart(NamedTuple):
    text: bytes
    keys: list[str] | None  # of its first answer, if those of every piece must be the same


class JsonWriter(Writer[JsonPart]):
    """Asks for JSON even to write JSON Lines, which servers answer in more than one way."""

    _started = False
    _keys: list[str] | None = None

    def accept(self, piece: Piece, name: str | None) -> str:
        return JSON

    def read(self, piece: Piece, reply: Reply, name: str | None) -> JsonPart:
        records = self._json_records(piece, reply)
        if b"\n" in reply.body or b"\r" in reply.body:  # in JSON, a line break is only ever layout
            records = [_LINE_BREAK.sub(b"", record) for record in records]
        if name is not None:
            records = [_with_name(record.strip(), name) for record in records]
        keys = None
        if records and name is None and not self._opaque:
            is_object = records[0].startswith(b"{") and not records[0].startswith(b'{"b64"')
            keys = sorted(json.loads(records[0].decode(errors="replace"))) if is_object else []
        text = b",\n".join(records) if self.media_type == JSON else b"\n".join([*records, b""])
        return JsonPart(text, keys)

    def write(self, part: JsonPart, file: IO[bytes]) -> None:
        if self._keys is None:
            self._keys = part.keys
        elif part.keys != self._keys:
            raise Refused(
                f"expected answers with the keys of the first, {quoted(self._keys)}, got "
                f"{quoted(part.keys)}; give a kept column in all the records or in none"
            )
        if self.media_type == JSON and part.text:
            file.write(b",\n" if self._started else b'{"predictions":[\n')
            self._started = True
        file.write(part.text)

    def finish(self, file: IO[bytes]) -> None:
        if self.media_type == JSON:
            file.write(b"\n]}\n" if self._started else b'{"predictions":[]}\n')


def _with_name(record: bytes, name: str) -> bytes:
    value = json.dumps(name, ensure_ascii=False).encode(errors="backslashreplace")
    if record.startswith(b"{") and (members := json.loads(record.decode("latin-1"))):
        return b'{"%b":%b,%b' % (free_name(members).encode(), value, record[1:])
    return b'{"%b":%b,"prediction":%b}' % (FILE_COLUMN.encode(), value, record)


class CsvPart(NamedTuple):
    header: bytes | None = None
    rows: bytes = b""
    cells: Sequence[dict[str, str]] = ()  # instead of those, for each record of a reply in JSON
    name: str | None = None


class CsvWriter(Writer[CsvPart]):
    """The server's CSV names no columns unless it answers a header, so others come from JSON."""

    _header: bytes | None = None
    _columns: list[str] | None = None  # of the first answer; a JSON object's keys have no order

    def accept(self, piece: Piece, name: str | None) -> str:
        return CSV if piece.takes_csv_reply and name is None else JSON

    def read(self, piece: Piece, reply: Reply, name: str | None) -> CsvPart:
        if self.accept(piece, name) == JSON:
            cells = list(map(replies.flatten, self._json_records(piece, reply)))
            return CsvPart(cells=cells, name=name)
        records = replies.csv_records(reply)
        header = records.pop(0) if piece.has_header and records else None
        replies.check_count(piece, len(records))
        return CsvPart(header, b"\n".join([*records, b""]))

    def write(self, part: CsvPart, file: IO[bytes]) -> None:
        if part.cells:
            part = self._from_cells(part.cells, part.name)
        if part.header and not self._header:
            self._header = part.header
            file.write(part.header + b"\n")
        elif part.header != self._header and part.rows:
            raise _other_columns(self._header, part.header)
        file.write(part.rows)

    def _from_cells(self, records: Sequence[dict[str, str]], name: str | None) -> CsvPart:
        self._columns = columns = self._columns or list(records[0])
        expected, start, lines = set(columns), [] if name is None else [name], []
        for cells in records:
            if cells.keys() != expected:
                raise _other_columns(columns, list(cells))
            lines.append(_csv_line(start + [cells[column] for column in columns]))
        header = _csv_line(columns if name is None else [free_name(columns), *columns])
        return CsvPart(header, b"\n".join([*lines, b""]))


def _other_columns(expected: object, got: object) -> Refused:
    return Refused(
        f"expected answers with the columns of the first, {quoted(expected)}, "
        f"got {quoted(got)}; write JSON Lines instead"
    )


def _csv_line(cells: list[str]) -> bytes:
    texts = (cell.encode(errors="surrogateescape") for cell in cells)
    return b",".join(text and csv_writer.cell(text) for text in texts) or b'""'


class Verbatim(Writer[tuple[Reply, str]]):
    """Join replies as a job does, with a line break after each that is text."""

    _warned = _started = False

    def read(self, piece: Piece, reply: Reply, name: str | None) -> tuple[Reply, str]:
        if piece.records is None or reply.media_type not in (CSV, JSON_LINES):
            return reply, ""
        lines = sum(1 for line in reply.body.splitlines() if line.strip())
        may_have_header = piece.noun == "line" and piece.span(0)[0] == 1
        if lines == piece.records or (may_have_header and lines == piece.records - 1):
            return reply, ""
        where = piece.where(0, len(piece) - 1)
        return reply, f"the reply to {where} has {lines} lines for {piece.records} records"

    def write(self, part: tuple[Reply, str], file: IO[bytes]) -> None:
        reply, doubt = part
        if self._started and reply.media_type in UNJOINABLE:
            raise SetupError(
                f"replies in {reply.media_type} cannot be joined end to end; "
                f"accept {CSV}, {JSON_LINES} or {arrow.PARQUET}"
            )
        self._started = True
        if doubt and not self._warned:
            self._warned = True
            log.warning("%s, so the output cannot be joined to the input line by line", doubt)
        file.write(reply.body)
        if is_text(reply.media_type) and not reply.body.endswith(b"\n") and reply.body:
            file.write(b"\n")


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or "json" in media_type
