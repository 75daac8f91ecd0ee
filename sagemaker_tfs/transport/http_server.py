"""HTTP/1.1 to WSGI on one socket.

gunicorn's own loop costs several times what a small request does. This one also reads the
whole body first, within a limit, so that a stalled client never holds a request slot.
A large body is read only once its memory has been reserved. Each connection has a greenlet.
"""

import select
import socket
import struct
import sys
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from io import BytesIO
from math import floor, inf
from time import monotonic, sleep, time
from typing import Any

from sagemaker_tfs import errors
from sagemaker_tfs.budget import COPIES, NO_BUDGET, UNCOUNTED, Budget, Reservation, no_room_in_time
from sagemaker_tfs.transport.http_reader import (
    HEAD_READ_BYTES,
    IS_GONE,
    MEMORY,
    REFUSAL,
    STARTED,
    Environ,
    RequestReader,
)
from sagemaker_tfs.transport.loop_socket import Stream
from sagemaker_tfs.transport.pacing import Pacer

__all__ = ["IS_GONE", "MEMORY", "REFUSAL", "STARTED", "Connection", "Server", "StreamBroken"]

IDLE_SECONDS = 75.0  # longer than the 60 s of common load balancers, so that they close first
_LINGER_SECONDS = 10.0
_STEP_BYTES = 128 * 1024  # less than this is not progress, so a trickle counts as a stall
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class StreamBroken(Exception):
    """A streamed reply failed after its headers went out, so the connection must be cut."""


@dataclass
class Server:
    app: Callable[..., Iterable[bytes]]
    body_limit: int
    wrap: Callable[[socket.socket], Stream] = lambda accepted: accepted
    budget: Budget = NO_BUDGET
    pacer: Pacer | None = None
    memory_factor: Callable[[str], int] = lambda _: COPIES  # of a body, by its content type
    timeout: float = inf  # how long a body may wait for memory
    sleep: Callable[[float], object] = sleep
    owner_of: Callable[[Environ], Hashable] = lambda _: None  # whose share a request counts towards
    max_waiting: int = sys.maxsize  # for memory, of one owner
    waiting: dict[Hashable, int] = field(default_factory=dict)
    keep_alive: bool = True
    # Connections beyond this many are kept for health checks and refusals.
    usual_connections: int = sys.maxsize
    connections: set["Connection"] = field(default_factory=set)
    streaming: set["Connection"] = field(default_factory=set)
    answering: int = 0

    def serve(self, accepted: socket.socket) -> None:
        with suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with closing(self.wrap(accepted)) as client, suppress(OSError, StreamBroken):
            client.settimeout(IDLE_SECONDS)
            Connection(self, client).run()


class Connection:
    def __init__(self, server: Server, client: Stream) -> None:
        self.memory = Reservation(server.budget)  # a body until the app has it, and then the reply
        self.waits_for_memory = False
        self.waiting_since = 0.0  # for the client to make progress; 0 while the turn is ours
        self._server = server
        self._client = client
        self._socket: Any = getattr(client, "plain", client)
        self._reader = RequestReader(server.body_limit, self._is_gone)
        self._answering_since = 0.0
        self._is_first = True
        self._is_sending = self._may_prod = False
        self._cut_for: errors.ServingError | None = None
        self._status, self._reply_headers = "", [("", "")]

    def run(self) -> None:
        self._server.connections.add(self)
        try:
            self._converse()
        finally:
            self._server.connections.discard(self)
            self._server.streaming.discard(self)
            self._release()
            self._reader.close()

    @property
    def busy_since(self) -> float:
        """When the request that is being read or answered began, or 0 if there is none."""
        reader = self._reader
        is_reading = reader.unfinished and not reader.refusal
        return self._answering_since or (reader.started if is_reading else 0.0)

    @property
    def held_bytes(self) -> int:
        return max(self.memory.size, min(self._reader.body_bytes, UNCOUNTED))

    def is_stalled(self, since: float) -> bool:
        """Say whether the client has kept us waiting since then, and still does."""
        if not 0 < self.waiting_since <= since:
            return False
        readiness = select.poll()  # since it may be our own loop that has been held up
        readiness.register(self._socket, select.POLLOUT if self._is_sending else select.POLLIN)
        return not readiness.poll(0)

    def cut(self, error: errors.ServingError) -> None:
        """End the wait for the client. It gets the error, unless a reply is under way."""
        self._cut_for, self.waiting_since = error, 0.0
        with suppress(OSError):
            if self._is_sending:  # the reset frees the kernel's buffers too
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._socket.shutdown(socket.SHUT_RDWR if self._is_sending else socket.SHUT_RD)

    def _converse(self) -> None:
        reader = self._reader
        while not reader.refusal:
            if reader.unfinished:
                self._read_rest()
            else:
                self.waiting_since = monotonic()
                if not self._read(HEAD_READ_BYTES):
                    return
            while reader.complete:
                if not self._answer(*reader.complete.popleft()):
                    if reader.complete or reader.unfinished or reader.refusal:
                        self._linger()
                    return
        self._answer(reader.refused(), False)
        self._linger()

    def _read_rest(self) -> None:
        reader = self._reader
        self.waiting_since, step = monotonic(), reader.body_bytes + _STEP_BYTES
        factor = 0
        while not reader.complete and not reader.refusal:
            try:
                if environ := reader.watch():
                    factor = self._server.memory_factor(environ.get("CONTENT_TYPE", ""))
                    self._begin_body(environ)
                # A chunked body has its reservation only once it is complete.
                self._server.budget.check_limit(factor * reader.body_bytes, "the body")
            except errors.ServingError as error:
                reader.refuse(copy(error))
            if not reader.refusal:
                self._read(reader.read_size())
            if reader.body_bytes >= step:
                self.waiting_since, step = monotonic(), reader.body_bytes + _STEP_BYTES

    def _begin_body(self, environ: Environ) -> None:
        if "CONTENT_LENGTH" in environ:
            self._reserve(environ)
            self.waiting_since = monotonic()
        is_old = environ["SERVER_PROTOCOL"] == "HTTP/1.0"
        if environ.get("HTTP_EXPECT", "").lower() == "100-continue" and not is_old:
            self._send(_CONTINUE)

    def _reserve(self, environ: Environ) -> None:
        server = self._server
        factor = server.memory_factor(environ.get("CONTENT_TYPE", ""))
        if (size := factor * int(environ["CONTENT_LENGTH"][-20:])) <= UNCOUNTED:
            return
        memory = Reservation(server.budget, owner=(owner := server.owner_of(environ)))
        deadline, ahead = monotonic() + server.timeout, server.waiting.get(owner, 0)

        def pause(seconds: float) -> None:
            if ahead >= server.max_waiting:
                raise errors.Overloaded(
                    f"the server is busy: {ahead} requests are waiting for memory "
                    "(SAGEMAKER_TFS_MAX_WAITING_REQUESTS); try again"
                )
            if self._cut_for or self._is_gone():
                raise copy(self._cut_for or errors.Cancelled())
            if monotonic() > deadline:
                raise no_room_in_time(server.timeout)
            server.sleep(seconds)

        self.waiting_since, self.waits_for_memory = 0.0, True
        server.waiting[owner] = ahead + 1
        try:
            memory.wait_for(size, "the body", pause)
        finally:
            self.waits_for_memory = False
            if left := server.waiting.pop(owner) - 1:
                server.waiting[owner] = left
        memory.charged = size
        self.memory = environ[MEMORY] = memory

    def _release(self) -> None:
        self.memory.release()
        self.memory = Reservation(self._server.budget)

    def _read(self, size: int) -> bool:
        """Return False if the connection has ended with nothing left to answer."""
        reader = self._reader
        try:
            if data := self._client.recv(size):
                reader.feed(data)
                return True
            error = self._cut_for or errors.InvalidInput(
                "the connection closed before the request ended"
            )
        except TimeoutError:
            error = errors.from_status(408, f"nothing came for {IDLE_SECONDS:g} s")
        # A new connection's request is surely on its way.
        if reader.unfinished or (self._is_first and self._cut_for):
            reader.refuse(error)
        return reader.refusal is not None

    def _linger(self) -> None:
        """Closing with unread data resets the connection before the client can read the reply."""
        self._reader.close()
        self._release()
        self._client.shutdown(socket.SHUT_WR)
        self._client.settimeout(1.0)
        self.waiting_since = monotonic()
        deadline = monotonic() + _LINGER_SECONDS
        while self._client.recv(_STEP_BYTES) and monotonic() < deadline:
            pass

    def _is_gone(self) -> bool:
        """Only a write tells a client that has left from one that has just finished sending."""
        client = self._socket
        try:
            if client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                return True
            if self._may_prod and not client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                self._may_prod = False
                client.send(_CONTINUE)  # which every HTTP/1.1 client must pass over
        except BlockingIOError:
            return False
        except OSError:
            return True
        return False

    def _start_response(self, status: str, headers: list[tuple[str, str]]) -> None:
        self._status, self._reply_headers = status, headers

    def _answer(self, environ: Environ, keep_alive: bool) -> bool:
        server = self._server
        self.waiting_since, self._answering_since = 0.0, environ[STARTED]
        is_old = environ["SERVER_PROTOCOL"] == "HTTP/1.0"
        if "HTTP_TRANSFER_ENCODING" in environ and REFUSAL not in environ:
            try:
                self._reserve(environ)
            except errors.ServingError as error:
                environ["wsgi.input"].close()
                environ |= {REFUSAL: copy(error), "wsgi.input": BytesIO()}
        if MEMORY in environ:  # It is the app's from here on.
            self.memory = Reservation(server.budget)
        if server.answering >= server.usual_connections:
            _refuse_for_descriptors(environ, server.answering)
        app = _no_options if environ["PATH_INFO"] == "*" else server.app
        self._may_prod = not is_old
        server.answering += 1
        try:
            body = app(environ, self._start_response)
        finally:
            server.answering -= 1
            self._may_prod = False
            if MEMORY in environ:
                environ.pop(MEMORY).release()
        environ["wsgi.input"].close()  # A slow reader would otherwise keep its request's body too.
        # While descriptors are short, clients take turns with them, and none is kept waiting.
        has_room = len(server.connections) <= server.usual_connections
        keep_alive = keep_alive and has_room and server.keep_alive and not self._cut_for
        if not isinstance(body, list):
            keep_alive = keep_alive and not is_old
            server.streaming.add(self)
            self._stream(body, keep_alive, is_old)
            server.streaming.discard(self)
        elif self._status[:3] == "429" and server.pacer and has_room:
            reply = self._head(keep_alive, is_old) + b"".join(body)
            server.pacer.refuse(lambda: self._send(reply), keep_alive and not self._is_first)
        else:
            self._send(self._head(keep_alive, is_old), b"".join(body))
        self._answering_since, self._is_first = 0.0, False
        return keep_alive

    def _head(self, keep_alive: bool, is_old: bool) -> bytes:
        fields = "\r\n".join(map(": ".join, self._reply_headers))
        if not keep_alive:
            fields += "\r\nConnection: close"
        elif is_old:
            fields += "\r\nConnection: keep-alive"
        return f"HTTP/1.1 {self._status}\r\n{fields}{_ending(floor(time()))}".encode("latin-1")

    def _stream(self, chunks: Any, keep_alive: bool, is_old: bool) -> None:
        with closing(chunks):
            if not is_old:
                self._reply_headers.append(("Transfer-Encoding", "chunked"))
            self._send(self._head(keep_alive, is_old))
            for chunk in filter(None, chunks):  # an empty one would end the reply
                if is_old:
                    self._send(b"", chunk)
                else:
                    self._send(b"%x\r\n" % len(chunk), chunk, b"\r\n")
            if not is_old:
                self._send(b"0\r\n\r\n")

    def _send(self, before: bytes, content: bytes = b"", after: bytes = b"") -> None:
        send, waited_since = self._client.sendall, self.waiting_since
        self._is_sending, self.waiting_since = True, monotonic()
        if len(content) <= _STEP_BYTES:
            send(before + content + after)
        else:
            view = memoryview(content)
            self.memory.force(len(content))
            send(before)
            for start in range(0, len(view), 2 * _STEP_BYTES):
                send(view[start : start + 2 * _STEP_BYTES])  # type: ignore[arg-type]
                self.waiting_since = monotonic()
            if after:
                send(after)
            self._release()
        self._is_sending, self.waiting_since = False, waited_since


def _no_options(_: Environ, start_response: Callable[..., None]) -> list[bytes]:
    start_response("200 OK", [("content-length", "0")])
    return []


def _refuse_for_descriptors(environ: Environ, answering: int) -> None:
    """A request with no body, as a health check is, needs no more descriptors."""
    if REFUSAL not in environ and environ.get("CONTENT_LENGTH", "0") != "0":
        environ[REFUSAL] = errors.Overloaded(
            f"the server is busy: it has {answering} requests, and its limit on open files "
            "(ulimit -n) allows no more; try again"
        )


@lru_cache(maxsize=1)
def _ending(second: int) -> str:
    return f"\r\nDate: {formatdate(second, usegmt=True)}\r\n\r\n"
