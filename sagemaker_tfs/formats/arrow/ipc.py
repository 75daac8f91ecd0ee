"""Read chosen columns of an Arrow stream or file, once its buffers are known to fit the limits.

pyarrow does not show a buffer's size before it inflates it, so the sizes are read here, from the
FlatBuffers tables of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.formats.arrow.sizes import Budget
from sagemaker_tfs.settings import Limits

_FILE_MAGIC = b"ARROW1"
_NOT_COMPRESSED = -1
# The numbers of fields, in Message, DictionaryBatch, RecordBatch and Footer.
_VERSION, _HEADER, _CUSTOM_METADATA = 0, 2, 4
_ID, _DATA, _IS_DELTA = 0, 1, 2
_BUFFERS, _COMPRESSION = 2, 3
_DICTIONARIES, _BATCHES = 2, 3
_V5 = 4
_CHUNK_BYTES = 256  # what pyarrow's own objects take for each column of each batch
_BLOCK = "<qi4xq"  # a message's offset, and the sizes of its metadata and its body


class Ipc:
    def __init__(self, data: bytes, limits: Limits, meter: Meter) -> None:
        self._data, self._limits, self._meter = data, limits, meter
        self._is_file = data.startswith(_FILE_MAGIC)
        self._open = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
        self.schema = self._open(pa.BufferReader(data)).schema

    def read(self, fields: Sequence[int]) -> pa.Table:
        self._check_sizes()
        options = pa.ipc.IpcReadOptions(included_fields=list(fields), use_threads=False)
        return self._open(pa.BufferReader(self._data), options=options).read_all()

    def _check_sizes(self) -> None:
        budget, dictionaries = Budget(self._limits, self._meter), Counter[int]()
        for message in self._file_messages() if self._is_file else self._stream_messages():
            root = _Table.root(message.metadata.to_pybytes())
            if root.number(_VERSION, "<h") < _V5 and root.has(_CUSTOM_METADATA):
                raise ValueError("it may use the experimental compression of Arrow 0.17")
            if message.type == "record batch":
                budget.spend(_inflated(root.table(_HEADER), message.body))
            elif message.type == "dictionary":
                header = root.table(_HEADER)
                name = header.number(_ID, "<q")
                if not header.number(_IS_DELTA, "<b"):  # a delta copies the whole dictionary again
                    dictionaries[name] = 0
                dictionaries[name] += _inflated(header.table(_DATA), message.body)
                budget.spend(dictionaries[name])
            self._meter.charge(len(self.schema) * _CHUNK_BYTES, "the table's batches")
        budget.charge(copies=1)

    def _stream_messages(self) -> Iterator[pa.Message]:
        source = pa.BufferReader(self._data)
        yield from pa.ipc.MessageReader.open_stream(source)
        if extra := len(self._data) - source.tell():
            raise ValueError(f"{extra} bytes follow the end of the stream")

    def _file_messages(self) -> Iterator[pa.Message]:
        end = len(self._data) - len(_FILE_MAGIC) - 4
        start = end - struct.unpack_from("<I", self._data, end)[0]
        footer = _Table.root(self._data[start:end])
        blocks = [*footer.structs(_DICTIONARIES, _BLOCK), *footer.structs(_BATCHES, _BLOCK)]
        # If files were joined, the earlier ones fit in the bytes that this footer leaves over.
        spare = max(start - max(map(sum, blocks), default=0), 0)
        if self._data.find(_FILE_MAGIC * 2, 0, spare + len(_FILE_MAGIC)) > 0:
            raise ValueError("it is several files joined together")
        unread = len(self._data)
        for offset, _, _ in blocks:
            message = pa.ipc.read_message(pa.py_buffer(self._data).slice(offset))
            if (unread := unread - message.metadata.size) < 0:
                raise ValueError("its batches overlap")
            yield message


@dataclass(frozen=True)
class _Table:
    data: bytes
    position: int

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, struct.unpack_from("<I", data)[0])

    def has(self, field: int) -> bool:
        return self._place(field) is not None

    def number(self, field: int, layout: str) -> int:
        place = self._place(field)
        return 0 if place is None else self._read(layout, place)

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self._target(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        if not self.has(field):
            return iter(())
        start = self._target(field) + 4
        end = start + self._read("<I", start - 4) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.data[start:end])

    def _target(self, field: int) -> int:
        if (place := self._place(field)) is None:
            raise ValueError("a message lacks a part")
        return place + self._read("<I", place)

    def _place(self, field: int) -> int | None:
        directory, entry = self.position - self._read("<i", self.position), 4 + 2 * field
        offset = self._read("<H", directory + entry) if entry < self._read("<H", directory) else 0
        return self.position + offset if offset else None

    def _read(self, layout: str, place: int) -> int:
        return int(struct.unpack_from(layout, self.data, place)[0])


def _inflated(batch: _Table, body: pa.Buffer) -> int:
    total, is_compressed = 0, batch.has(_COMPRESSION)
    for offset, size in batch.structs(_BUFFERS, "<qq"):
        if is_compressed and size:
            (declared,) = struct.unpack_from("<q", body, offset)
            size = size if declared == _NOT_COMPRESSED else declared
        if min(offset, size) < 0:
            raise ValueError("a buffer has a negative size")
        total += size
    return total
