"""A socket that yields to gevent's loop, at a fraction of the cost of gevent's own.

Every protocol here takes turns, so a read waits first instead of failing first, and a write
nearly always completes at once. This imports only gevent, since scripts' processes use it too.
"""

import socket
from _socket import socket as PlainSocket  # never monkey-patched
from typing import Any, Protocol

import gevent

READABLE, WRITABLE = 1, 2


class Stream(Protocol):
    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def settimeout(self, seconds: float, /) -> None: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


class LoopSocket:
    def __init__(self, connected: socket.socket) -> None:
        self.plain = PlainSocket(fileno=connected.detach())
        self.plain.setblocking(False)
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(self.plain.fileno(), READABLE)
        self._timer: Any = None
        self.shutdown = self.plain.shutdown

    def settimeout(self, seconds: float) -> None:
        if self._timer:
            self._timer.close()
        self._timer = self._hub.loop.timer(seconds, repeat=seconds)

    def recv(self, size: int) -> bytes:
        while True:
            self._wait(self._readable)
            try:
                return self.plain.recv(size)
            except BlockingIOError:
                continue

    def sendall(self, data: bytes) -> None:
        rest: bytes | memoryview = data
        while True:
            try:
                sent = self.plain.send(rest)
            except BlockingIOError:
                sent = 0
            if sent == len(rest):
                return
            rest = memoryview(rest)[sent:]
            with self._hub.loop.io(self.plain.fileno(), WRITABLE) as writable:
                self._wait(writable)

    def is_quiet(self) -> bool:
        """Say whether an idle connection is still open. Anything to read means that it is not."""
        try:
            self.plain.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        for watcher in filter(None, (self._readable, self._timer)):
            watcher.close()
        self.plain.close()

    def _wait(self, watcher: Any) -> None:
        current, timer = gevent.getcurrent(), self._timer
        watcher.start(current.switch)
        if timer:
            # `start` would only go on with the time that the last wait left.
            timer.again(current.throw, TimeoutError)
        try:
            self._hub.switch()
        finally:
            watcher.stop()
            if timer:
                timer.stop()
