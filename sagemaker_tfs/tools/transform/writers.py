"""Merge the replies to a run of pieces into one file."""

import csv
import io
import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import IO, Any, Generic, NamedTuple, TypeVar

from sagemaker_tfs.errors import SetupError, quoted
from sagemaker_tfs.formats import arrow, npy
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
        return records[replies.own_answers(piece, len(records)) :]


def free_name(taken: Any) -> str:
    name = FILE_COLUMN
    while name in taken:
        name = "_" + name
    return name


class JsonWriter(Writer[bytes]):
    """Asks for JSON even to write JSON Lines, which servers answer in more than one way."""

    _started = False

    def accept(self, piece: Piece, name: str | None) -> str:
        return JSON

    def read(self, piece: Piece, reply: Reply, name: str | None) -> bytes:
        records = self._json_records(piece, reply)
        if b"\n" in reply.body or b"\r" in reply.body:  # only ever layout, in JSON
            records = [_LINE_BREAK.sub(b"", record) for record in records]
        if name is not None:
            records = [_with_name(record.strip(), name) for record in records]
        return b",\n".join(records) if self.media_type == JSON else b"\n".join([*records, b""])

    def write(self, part: bytes, file: IO[bytes]) -> None:
        if self.media_type == JSON and part:
            file.write(b",\n" if self._started else b'{"predictions":[\n')
            self._started = True
        file.write(part)

    def finish(self, file: IO[bytes]) -> None:
        if self.media_type == JSON:
            file.write(b"\n]}\n" if self._started else b'{"predictions":[]}\n')


def _with_name(record: bytes, name: str) -> bytes:
    value = json.dumps(name, ensure_ascii=False).encode(errors="backslashreplace")
    if record.startswith(b"{") and (members := json.loads(record.decode("latin-1"))):
        return b'{"%b":%b,%b' % (free_name(members).encode(), value, record[1:])
    return b'{"%b":%b,"prediction":%b}' % (FILE_COLUMN.encode(), value, record)


class CsvPart(NamedTuple):
    header: bytes | None
    rows: bytes
    columns: list[str] | None = None  # of the answers, if the rows were made from JSON
    remake: Callable[[], "CsvPart"] | None = None


class CsvWriter(Writer[CsvPart]):
    """The server's CSV names no columns unless it answers a header, so others come from JSON."""

    _header: bytes | None = None
    _columns: list[str] | None = None  # of the first answer. TF Serving's keys have no fixed order

    def accept(self, piece: Piece, name: str | None) -> str:
        return CSV if piece.takes_csv_reply and name is None else JSON

    def read(self, piece: Piece, reply: Reply, name: str | None) -> CsvPart:
        if self.accept(piece, name) == JSON:
            return self._from_json(piece, reply, name)
        records = replies.csv_records(reply)
        if records[:1] == [piece.reply_header]:
            del records[0]
        del records[: replies.own_answers(piece, len(records))]
        return CsvPart(piece.reply_header, b"\n".join([*records, b""]))

    def _from_json(self, piece: Piece, reply: Reply, name: str | None) -> CsvPart:
        if not (records := self._json_records(piece, reply)):
            return CsvPart(None, b"")
        columns = self._columns or list(replies.flatten(records[0]))
        expected, text = set(columns), io.StringIO()
        writer = csv.writer(_Unix(text))
        writer.writerow([*([] if name is None else [free_name(columns)]), *columns])
        header_end = text.tell()
        start = [] if name is None else [name]
        for record in records:
            if (cells := replies.flatten(record)).keys() != expected:
                raise Refused(
                    f"expected answers with the columns of the first, {quoted(columns)}, "
                    f"got {quoted(list(cells))}; write JSON Lines instead"
                )
            writer.writerow(start + [cells[column] for column in columns])
        whole = text.getvalue()
        parts = whole[: header_end - 1], whole[header_end:]
        header, rest = (part.encode(errors="surrogateescape") for part in parts)
        return CsvPart(header, rest, columns, partial(self._from_json, piece, reply, name))

    def write(self, part: CsvPart, file: IO[bytes]) -> None:
        if part.header is not None and self._header is None:
            self._header, self._columns = part.header, part.columns
            file.write(part.header + b"\n")
        elif part.remake and part.columns != self._columns:  # read before the first was written
            part = part.remake()
        file.write(part.rows)


class _Unix(NamedTuple):
    """End rows with LF. Told so itself, the csv module would stop quoting a CR in a cell."""

    text: io.StringIO

    def write(self, row: str) -> None:
        self.text.write(row[:-2] + "\n")


class Verbatim(Writer[tuple[Reply, str]]):
    """Join replies as a job does, with a line break after each that is text."""

    _warned = _started = False

    def read(self, piece: Piece, reply: Reply, name: str | None) -> tuple[Reply, str]:
        if piece.records is None or reply.media_type not in (CSV, JSON_LINES):
            return reply, ""
        lines = sum(1 for line in reply.body.splitlines() if line.strip())
        is_header = piece.noun == "line" and piece.span(0)[0] == 1 and lines == piece.records - 1
        if lines == piece.records or is_header:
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
