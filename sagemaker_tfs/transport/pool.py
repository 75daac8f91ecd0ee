"""Kept-alive sockets from a worker to the processes beside it."""

import socket
from time import monotonic

import gevent.socket

from sagemaker_tfs.errors import Unavailable
from sagemaker_tfs.transport.loop_socket import LoopSocket

# A server may close a connection that has long been idle just as a request is written to it.
_LONGEST_IDLE = 5.0


class NotSent(Unavailable):
    """The request never left, so another peer may take it."""


class Lost(Unavailable):
    """The connection broke after the request had left, so it may have run."""


class Pool:
    def __init__(self, address: tuple[str, int] | str) -> None:
        self._address = address
        self._idle: list[tuple[float, LoopSocket]] = []
        self._closed = False
        self.lent = 0

    def take(self) -> LoopSocket:
        connection = self._reusable() or self._connect()
        self.lent += 1
        return connection

    def give_back(self, connection: LoopSocket, reusable: bool) -> None:
        self.lent -= 1
        if reusable and not self._closed:
            self._idle.append((monotonic(), connection))
        else:
            connection.close()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop()[1].close()

    def _reusable(self) -> LoopSocket | None:
        while self._idle:
            since, connection = self._idle.pop()
            if connection.is_quiet() and monotonic() - since < _LONGEST_IDLE:
                return connection
            connection.close()
        return None

    def _connect(self) -> LoopSocket:
        is_tcp = isinstance(self._address, tuple)
        connection: socket.socket = gevent.socket.socket(
            socket.AF_INET if is_tcp else socket.AF_UNIX
        )
        try:
            connection.connect(self._address)
            if is_tcp:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            connection.close()
            raise NotSent(str(error)) from None
        return LoopSocket(connection)
