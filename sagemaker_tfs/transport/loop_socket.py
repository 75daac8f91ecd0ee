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
        self._is_watched = False  # it stays so between reads, which saves two system calls
        self._reader: Any = None
        self._timer: Any = None
        self.shutdown = self.plain.shutdown

    def settimeout(self, seconds: float) -> None:
        if self._timer:
            self._timer.close()
        self._timer = self._hub.loop.timer(seconds, repeat=seconds)

    def recv(self, size: int) -> bytes:
        while True:
            if not self._is_watched:
                self._is_watched = True
                self._readable.start(self._on_readable)
            self._reader = current = gevent.getcurrent()
            try:
                self._wait(current)
            finally:
                self._reader = None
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
                writable.start((current := gevent.getcurrent()).switch)
                self._wait(current)

    def close(self) -> None:
        for watcher in filter(None, (self._readable, self._timer)):
            watcher.close()
        self.plain.close()

    def _on_readable(self) -> None:
        if self._reader is None:
            self._is_watched = False
            self._readable.stop()
        else:
            self._reader.switch()

    def _wait(self, current: Any) -> None:
        if (timer := self._timer) is None:
            self._hub.switch()
            return
        timer.again(current.throw, TimeoutError)  # `start` would go on with what the last wait left
        try:
            self._hub.switch()
        finally:
            timer.stop()
