"""One socket that carries all the exchanges between a worker and a script's process.

Messages that are ready together then share their system calls and wake-ups, and either side can
speak while the other is busy. Both processes use this, so it imports only gevent.
"""

import marshal
import socket
from _socket import socket as PlainSocket  # never monkey-patched
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

import gevent

from sagemaker_tfs.transport.loop_socket import READABLE, WRITABLE
from sagemaker_tfs.transport.messages import HEAD, SMALL, Message, framed

_PATIENCE_SECONDS = 1.0  # with a worker that reads nothing


class Receiver(Protocol):
    """The event loop calls these, so none may wait."""

    def admits(self, tag: int, size: int) -> bool:
        """A large message is coming. If the answer is no, it is skipped and takes no memory."""

    def on_message(self, tag: int, message: Message) -> None: ...

    def on_closed(self) -> None: ...


class Mailbox:
    """A queue that the event loop fills, and that runs its one reader at once."""

    __slots__ = ("_items", "_reader")

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._reader: Any = None

    def put(self, item: Any) -> None:
        if self._reader is None:
            self._items.append(item)
        else:
            self._reader.switch(item)

    def get(self) -> Any:
        if self._items:
            return self._items.pop(0)
        self._reader = gevent.getcurrent()
        try:
            return gevent.get_hub().switch()
        finally:
            self._reader = None


class Link:
    def __init__(self, connected: socket.socket, receiver: Receiver) -> None:
        self._socket = PlainSocket(fileno=connected.detach())
        self._socket.setblocking(False)
        self._receiver = receiver
        self._loop = gevent.get_hub().loop
        self._readable = self._loop.io(self._socket.fileno(), READABLE)
        self._writable = self._loop.io(self._socket.fileno(), WRITABLE)
        self._gathered: list[bytes] = []  # these follow `_unsent`, in one write if small
        self._unsent: deque[bytes | memoryview] = deque()
        self._rest = b""  # the start of a small message
        self._large: bytearray | None = None  # None while one is being skipped
        self._large_tag = self._missing = 0
        self._readable.start(self._read)

    def send_tagged(self, tag: int, message: Message) -> None:
        """Send all of it now, as a reply must be: the next handler may hold the loop for minutes.

        Only a script may do this. A worker never waits for a script, so it will soon have read.
        """
        was_stalled = bool(self._unsent)
        self._gathered += framed(tag, message)
        self._flush()
        if self._unsent and not was_stalled:
            self._socket.settimeout(_PATIENCE_SECONDS)
            try:
                self._write()
            finally:
                self._socket.setblocking(False)

    def send_soon(self, tag: int, message: Message) -> None:
        """Send at the end of the loop's turn, with whatever else is ready by then."""
        if not self._gathered:
            self._loop.run_callback(self._flush)
        self._gathered += framed(tag, message)

    def _flush(self) -> None:
        pieces, self._gathered = self._gathered, []
        if len(pieces) > 1 and sum(map(len, pieces)) <= 4 * SMALL:
            pieces = [b"".join(pieces)]
        self._unsent += pieces
        self._write()

    def _write(self) -> None:
        unsent = self._unsent
        try:
            while unsent:
                if (sent := self._socket.send(unsent[0])) == len(unsent[0]):
                    unsent.popleft()
                else:
                    unsent[0] = memoryview(unsent[0])[sent:]
        except (BlockingIOError, TimeoutError):
            self._writable.start(self._resume_writing)
        except OSError:
            unsent.clear()
            with suppress(OSError):  # so that the reading side reports it, from the loop
                self._socket.shutdown(socket.SHUT_RDWR)

    def _resume_writing(self) -> None:
        self._writable.stop()
        self._write()

    def _read(self) -> None:
        try:
            data = self._socket.recv(min(self._missing, 16 * SMALL) or SMALL)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._close()
        elif self._missing:
            self._add_to_large(data)
        else:
            self._deliver(self._rest + data)

    def _deliver(self, data: bytes) -> None:
        on_message, start, length = self._receiver.on_message, 0, len(data)
        while (body := start + HEAD.size) <= length:
            tag, size = HEAD.unpack_from(data, start)
            if size > SMALL:  # more than one read, so all that follows is part of it
                self._rest, self._large_tag, self._missing = b"", tag, size
                self._large = bytearray() if self._receiver.admits(tag, size) else None
                self._add_to_large(data[body:])
                return
            if body + size > length:
                break
            start = body + size
            on_message(tag, marshal.loads(data[body:start]))
        self._rest = data[start:]

    def _add_to_large(self, data: bytes) -> None:
        self._missing -= len(data)
        if self._large is None:
            return
        self._large += data
        if not self._missing:
            message = marshal.loads(self._large)
            self._large = None
            self._receiver.on_message(self._large_tag, message)

    def let_go(self) -> None:
        """Read and write no more. A process that shares the socket keeps its use of it."""
        self._readable.stop()
        self._writable.stop()
        self._socket.close()
        self._unsent.clear()
        self._large = None

    def _close(self) -> None:
        self.let_go()
        self._readable.close()
        self._writable.close()
        self._receiver.on_closed()
