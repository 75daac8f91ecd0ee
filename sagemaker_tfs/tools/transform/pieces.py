"""A piece is what one request carries. It knows where in its file each of its records is."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import IO, TypeVar

from sagemaker_tfs.errors import BadRecord, InvalidInput, SetupError
from sagemaker_tfs.formats import examples, tfrecord
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.transform import rows

Item = TypeVar("Item", bound=Sized)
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
    """A run of a file's records."""

    content_type: str
    noun = "record"
    has_header = False
    takes_csv_reply = False  # the server's CSV will do: it has a header if the input has

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def body(self) -> bytes: ...

    @abstractmethod
    def span(self, index: int) -> tuple[int, int]:
        """Return the record's first and last number in the whole file."""

    @property
    def records(self) -> int | None:
        return len(self)

    def locate(self, fault: BadRecord) -> str:
        """Word a fault of this piece by its place in the whole file."""
        index = fault.instance if len(self) > 1 else 0
        if index is None or not 0 <= index < len(self):
            return f"{self.where(0, len(self) - 1)}: {fault}"
        return fault.at(self.where(index, index))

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

    def span(self, index: int) -> tuple[int, int]:
        return 1, 1

    @property
    def records(self) -> None:
        return None

    def locate(self, fault: BadRecord) -> str:
        return str(fault)


@dataclass
class Lines(Piece):
    content_type: str
    items: list[str]  # each record, with the blank lines before it
    first_line: int
    above: str = ""  # the file's title and header, which are sent first
    noun = "line"

    def __len__(self) -> int:
        return len(self.items)

    def body(self) -> bytes:
        items = self.items
        if self.above.endswith("\r") and items[0].startswith("\n"):
            items = ["\r", *items]  # the CR and the LF would otherwise be one line break
        return "".join([self.above, *items]).encode(rows.BYTES_AS_TEXT)

    def span(self, index: int) -> tuple[int, int]:
        start = self.first_line + rows.line_breaks("".join(self.items[:index]))
        item = self.items[index]
        inside = item.lstrip("\r\n")
        start += rows.line_breaks(item[: len(item) - len(inside)])
        return start, start + rows.line_breaks(inside.rstrip("\r\n"))

    def locate(self, fault: BadRecord) -> str:
        if fault.line is None:
            return super().locate(fault)
        below = fault.line - rows.line_breaks(self.above)
        return fault.at(f"line {self.first_line + below - 1 if below > 0 else fault.line}")


@dataclass
class Frames(Piece):
    content_type: str
    items: list[bytes]
    first: int

    def __len__(self) -> int:
        return len(self.items)

    def body(self) -> bytes:
        return b"".join(self.items)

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
        if size > limit and batch:
            yield batch
            batch, size = [], len(item)
        batch.append(item)
    if batch:
        yield batch


def of_lines(
    items: Iterable[str], content_type: str, splitting: Splitting, line: int = 1
) -> Iterator[Lines]:
    for batch in batches(items, splitting):
        yield Lines(content_type, batch, line)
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
        except InvalidInput:
            raise SetupError(
                f"record {number}: invalid TFRecord: it is cut short, or its checksum is wrong"
            ) from None
        yield frame
