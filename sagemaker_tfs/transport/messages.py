"""Tuples of built-in values between two of our processes, each sent after a tag and its length."""

import marshal
import struct
from typing import Any

from sagemaker_tfs.transport.loop_socket import Stream

Message = tuple[Any, ...]
HEAD = struct.Struct("<QQ")  # the tag says which exchange it belongs to, where several share a link
SMALL = 65_536


def framed(tag: int, message: Message) -> tuple[bytes, ...]:
    """Return the pieces to send. A large message is not copied to put its head on."""
    data = marshal.dumps(message)
    head = HEAD.pack(tag, size := len(data))
    return (head + data,) if size <= SMALL else (head, data)


class Peer:
    """One end of a connection that blocks."""

    def __init__(self, connection: Stream) -> None:
        self._connection = connection
        self._buffer = b""

    def send(self, *message: Any) -> None:
        self.send_tagged(0, message)

    def receive(self) -> Message:
        return self.receive_tagged()[1]

    def send_tagged(self, tag: int, message: Message) -> None:
        for piece in framed(tag, message):
            self._connection.sendall(piece)

    def receive_tagged(self) -> tuple[int, Message]:
        data = self._buffer
        while len(data) < HEAD.size:
            data += self._read(SMALL)
        tag, size = HEAD.unpack_from(data)
        end = HEAD.size + size
        self._buffer = data[end:]
        if len(data) >= end:
            return tag, marshal.loads(data[HEAD.size : end])
        whole = bytearray(data[HEAD.size :])
        while (missing := size - len(whole)) > 0:
            whole += self._read(min(missing, 16 * SMALL))
        return tag, marshal.loads(whole)

    def _read(self, size: int) -> bytes:
        if data := self._connection.recv(size):
            return data
        raise ConnectionResetError("the other process closed the connection")
