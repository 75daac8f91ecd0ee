"""A piece is what one request carries. It knows where in its file each of its records is."""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, NamedTuple, TypeVar

from sagemaker_tfs.errors import InvalidInput, SetupError
from sagemaker_tfs.formats import examples, tfrecord
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.transform import rows

Item = TypeVar("Item", bound=Sized)
_CSV_LINE = re.compile(r"CSV line (\d+)")
_FRAME_HEAD, _FRAME_TAIL = 12, 4
_LONGEST_RECORD = 1024 * MEGABYTE
HEADER_IN_JOB = (
    "with header=present, a job would lose the first row of every piece after the first; "
    "leave it out, and set `[table] columns` in serving.toml"
)


@dataclass(frozen=True)
class Splitting:
    piece_bytes: int
    single_record: bool = False
    as_job: bool = False  # nothing is added to a piece
    opaque_replies: bool = False  # a script may write them, so they cannot be counted or cut


class Piece(ABC):
    """A run of items, each of which is one record or a few that cannot be parted."""

    content_type: str
    noun = "record"
    repeats = 0  # records at its start that another piece answers for
    optional = 0  # records at its end that may or may not get an answer
    takes_csv_reply = False  # the server's CSV will do: it has a header if the input has
    reply_header: bytes | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def body(self) -> bytes: ...

    @abstractmethod
    def part(self, start: int, stop: int) -> "Piece":
        """Return the first item, which may be a header or fix a shape, and those in the range."""

    @abstractmethod
    def span(self, index: int) -> tuple[int, int]:
        """Return the item's first and last number in the whole file."""

    @property
    def records(self) -> int | None:
        return len(self)

    def relocate(self, message: str) -> str | None:
        """If the message names a place in the piece, make it the place in the file."""
        return None

    def where(self, first: int, last: int) -> str:
        low, high = self.span(first)[0], self.span(last)[1]
        return f"{self.noun} {low}" if low == high else f"{self.noun}s {low} to {high}"


@dataclass
class WholeFile(Piece):
    content_type: str
    data: bytes

    def __len__(self) -> int:
        return 1

    def body(self) -> bytes:
        return self.data

    def part(self, start: int, stop: int) -> Piece:
        return self

    def span(self, index: int) -> tuple[int, int]:
        return 1, 1

    @property
    def records(self) -> None:
        return None

    def where(self, first: int, last: int) -> str:
        return ""


class Excerpt(NamedTuple):
    line: int
    text: str


@dataclass
class Lines(Piece):
    content_type: str
    items: list[str]
    first_line: int
    lead: list[Excerpt] = field(default_factory=list)  # other lines of the file, sent first
    noun = "line"

    def __len__(self) -> int:
        return len(self.items)

    def body(self) -> bytes:
        return "".join([*(part.text for part in self.lead), *self.items]).encode(rows.BYTES_AS_TEXT)

    def part(self, start: int, stop: int) -> Piece:
        part = replace(self, items=self.items[:1] + self.items[start:stop])
        part.repeats, part.optional = self.repeats, self.optional * (stop == len(self))
        part.takes_csv_reply, part.reply_header = self.takes_csv_reply, self.reply_header
        return part

    def span(self, index: int) -> tuple[int, int]:
        start = self.first_line + rows.line_breaks("".join(self.items[:index]))
        item = self.items[index]
        inside = item.lstrip("\r\n")
        start += rows.line_breaks(item[: len(item) - len(inside)])
        return start, start + rows.line_breaks(inside.rstrip("\r\n"))

    @cached_property
    def records(self) -> int:
        return rows.record_count(self.items)

    def relocate(self, message: str) -> str | None:
        if not (match := _CSV_LINE.match(message)):
            return None
        offset, line = int(match[1]) - 1, self.first_line
        for part in self.lead:
            if offset < (length := rows.line_breaks(part.text)):
                line = part.line
                break
            offset -= length
        return f"line {line + offset}{message[match.end() :]}"


@dataclass
class Frames(Piece):
    content_type: str
    items: list[bytes]
    first: int

    def __len__(self) -> int:
        return len(self.items)

    def body(self) -> bytes:
        return b"".join(self.items)

    def part(self, start: int, stop: int) -> Piece:
        return replace(self, items=self.items[:1] + self.items[start:stop])

    def span(self, index: int) -> tuple[int, int]:
        return self.first + index, self.first + index


def declares_header(content_type: str) -> bool:
    return formats.for_request(content_type)[1].get("header", "").lower() == "present"


def batches(items: Iterable[Item], splitting: Splitting) -> Iterator[list[Item]]:
    """Fill each batch as far as the size allows. An item that is larger goes alone."""
    limit = 0 if splitting.single_record else splitting.piece_bytes
    batch: list[Item] = []
    size = 0
    for item in items:
        size += len(item)
        is_padding = isinstance(item, rows.Run) and not item.records  # stays with its rows
        if size > limit and batch and not is_padding:
            yield batch
            batch, size = [], len(item)
        batch.append(item)
    if batch:
        yield batch


def of_lines(
    items: Iterable[str], content_type: str, splitting: Splitting, line: int = 1
) -> Iterator[Lines]:
    for batch in batches(items, splitting):
        piece = Lines(content_type, batch, line)
        piece.optional = getattr(batch[-1], "optional", 0)
        if piece.records or piece.optional:
            yield piece
        line += rows.line_breaks("".join(batch))


def of_tfrecord(stream: IO[bytes], content_type: str, splitting: Splitting) -> Iterator[Piece]:
    first = 1
    for batch in batches(_frames(stream), splitting):
        if splitting.single_record:  # a job then strips the framing
            yield Frames(examples.MEDIA_TYPE, [batch[0][_FRAME_HEAD:-_FRAME_TAIL]], first)
        else:
            yield Frames(content_type, batch, first)
        first += len(batch)


def _frames(stream: IO[bytes]) -> Iterator[bytes]:
    number = 0
    while head := stream.read(_FRAME_HEAD):
        number += 1
        length = struct.unpack("<Q", head[:8])[0] if len(head) == _FRAME_HEAD else 0
        frame = head + (stream.read(length + _FRAME_TAIL) if length <= _LONGEST_RECORD else b"")
        try:
            next(tfrecord.records(frame))
        except InvalidInput as error:
            problem = str(error).partition(": ")[2].partition(". ")[0]
            raise SetupError(f"record {number}: invalid TFRecord: {problem}") from None
        yield frame
