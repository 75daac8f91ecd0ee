"""Split and merge Parquet and Arrow IPC. Importing this needs pyarrow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats.arrow import PARQUET, STREAM
from sagemaker_tfs.tools.harness.client import Refused, Reply, media_type
from sagemaker_tfs.tools.transform import replies
from sagemaker_tfs.tools.transform.pieces import Piece, Splitting
from sagemaker_tfs.tools.transform.writers import Writer, free_name

_READ_BYTES = 1 << 20
_MOST_ROWS_READ = 8192  # a file's own sizes hide what its dictionaries expand to
_GROUP_BYTES = 8 << 20
_MOST_HELD = 1024


@dataclass
class Rows(Piece):
    content_type: str
    table: Any
    first: int
    noun = "row"

    def __len__(self) -> int:
        return len(self.table)

    def body(self) -> bytes:
        sink = pa.BufferOutputStream()
        with _writer(media_type(self.content_type), sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return bytes(sink.getvalue())

    def span(self, index: int) -> tuple[int, int]:
        return self.first + index, self.first + index


def _writer(kind: str, sink: Any, schema: Any) -> Any:
    return pq.ParquetWriter(sink, schema) if kind == PARQUET else pa.ipc.new_stream(sink, schema)


def split(stream: IO[bytes], content_type: str, splitting: Splitting) -> Iterator[Piece]:
    kind, first = media_type(content_type), 1
    try:
        batches = _parquet_batches(stream) if kind == PARQUET else _ipc_batches(stream)
        for table in _tables(batches, 0 if splitting.single_record else splitting.piece_bytes):
            yield Rows(content_type if kind == PARQUET else STREAM, table, first)
            first += len(table)
    except (pa.ArrowException, OSError) as error:
        raise SetupError(f"row {first}: expected {kind}: {error}") from None


def _parquet_batches(stream: IO[bytes]) -> Iterator[Any]:
    file = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        count = group.num_rows * _READ_BYTES // max(group.total_byte_size, 1)
        count = min(max(count, 1), _MOST_ROWS_READ)
        yield from file.iter_batches(count, row_groups=[index], use_threads=False)


def _ipc_batches(stream: IO[bytes]) -> Iterator[Any]:
    is_file = stream.read(6) == b"ARROW1"  # the suffix .arrow is used for streams too
    stream.seek(0)
    if is_file:
        file = pa.ipc.open_file(stream)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        yield from pa.ipc.open_stream(stream)


def _tables(batches: Iterator[Any], limit: int) -> Iterator[Any]:
    held: list[Any] = []
    size = 0
    for batch in batches:
        step = max(len(batch) * limit // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            if held and size + part.nbytes > limit:
                yield pa.Table.from_batches(held)
                held, size = [], 0
            held.append(part)
            size += part.nbytes
    if held:
        yield pa.Table.from_batches(held)


class ArrowWriter(Writer[Any]):
    """Holds small replies back, so that a folder of images does not get a row group for each."""

    def __init__(self, media_type: str, opaque: bool) -> None:
        super().__init__(media_type, opaque)
        self._schema: Any = None
        self._writer: Any = None
        self._held: list[Any] = []
        self._held_bytes = 0

    def read(self, piece: Piece, reply: Reply, name: str | None) -> Any:
        replies.expect(reply, self.media_type)
        source = pa.BufferReader(reply.body)
        try:
            if self.media_type == PARQUET:
                table = pq.ParquetFile(source).read(use_threads=False)
            else:
                table = pa.ipc.open_stream(source).read_all()
        except (pa.ArrowException, OSError) as error:
            raise Refused(f"expected a reply in {self.media_type}: {error}") from None
        if not self._opaque:
            replies.check_count(piece, len(table))
        if name is not None:
            names = pa.repeat(name.encode(errors="backslashreplace").decode(), len(table))
            table = table.add_column(0, free_name(table.column_names), names)
        # pandas' notes describe one piece's index, which is wrong for the whole.
        return table.replace_schema_metadata()

    def write(self, part: Any, file: IO[bytes]) -> None:
        if self._schema is None:
            self._schema = part.schema
            self._writer = _writer(self.media_type, file, part.schema)
        if part.schema != self._schema:
            raise SetupError(
                f"expected answers with the columns of the first, {self._schema}, "
                f"got {part.schema}; write JSON Lines instead"
            )
        self._held.append(part)
        self._held_bytes += part.nbytes
        if self._held_bytes >= _GROUP_BYTES or len(self._held) >= _MOST_HELD:
            self._flush()

    def finish(self, file: IO[bytes]) -> None:
        if self._writer:
            self._flush()
            self._writer.close()

    def abandon(self) -> None:
        if self._writer:  # it would otherwise close itself later, on a closed file
            self._writer.close()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._held_bytes = [], 0
