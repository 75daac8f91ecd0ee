"""Unary gRPC calls on the event loop, for a fraction of what grpcio costs in a thread."""

import math
import socket
import struct
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Protocol
from urllib.parse import unquote_to_bytes

import gevent
import grpc
import hpack
from gevent.hub import Waiter

from sagemaker_tfs import errors
from sagemaker_tfs.transport import http2
from sagemaker_tfs.transport.unix_sockets import Lost, NotSent

LARGEST_REQUEST = 128 * 1024
_PREFIX = struct.Struct(">?I")  # whether a message is compressed, and its length
_CODES = {b"%d" % code.value[0]: code.name for code in grpc.StatusCode}
_RESETS = {http2.CANCEL: "CANCELLED", 11: "RESOURCE_EXHAUSTED", 12: "PERMISSION_DENIED"}
_SWEEP_SECONDS = 0.25
_LONGEST_TIMEOUT = 99_999_999  # the header takes eight digits


class Caller(Protocol):
    deadline: float

    def admit_reply(self, size: int) -> None:
        """Raise if a reply of this size must not be read."""

    def retain(self) -> Callable[[], None]: ...


class _Call(http2.Stream):
    __slots__ = ("caller", "connection", "headers", "on_done", "pieces", "size")

    def __init__(
        self, head: bytes, message: bytes, caller: Caller, connection: http2.Connection
    ) -> None:
        super().__init__(head, _PREFIX.pack(False, len(message)) + message)
        self.caller, self.connection = caller, connection
        self.on_done: Callable[[bytes | errors.ServingError], object]
        self.headers: http2.Headers = {}
        self.pieces: list[bytes] = []
        self.size = -1  # of the message, once its prefix has come

    def on_headers(self, headers: http2.Headers) -> None:
        self.headers = headers

    def on_data(self, data: bytes) -> None:
        if self.size < 0:
            if self.pieces:
                data = self.pieces.pop() + data
            if len(data) >= _PREFIX.size:
                is_compressed, self.size = _PREFIX.unpack_from(data)
                data = data[_PREFIX.size :]
                try:
                    if is_compressed:  # which we never offer to take
                        raise errors.ServingError("the engine sent a compressed reply")
                    self.caller.admit_reply(self.size)
                except errors.ServingError as error:
                    self.give_up(error.with_traceback(None))
                    return
        self.pieces.append(data)

    def on_end(self) -> None:
        message, self.pieces = b"".join(self.pieces), []
        if (status := self.headers.get(b"grpc-status")) != b"0":
            code = _CODES.get(status or b"", "UNKNOWN")
            details = unquote_to_bytes(self.headers.get(b"grpc-message", b""))
            self.on_done(errors.from_code(code, details.decode(errors="replace") or code))
        elif len(message) != self.size:
            self.on_done(errors.ServingError("the engine's reply was not one whole message"))
        else:
            self.on_done(message)

    def on_reset(self, code: int | None) -> None:
        if code is None:
            self.on_done(Lost())
        elif code == http2.REFUSED_STREAM:
            self.on_done(NotSent("the engine did not take the call"))
        elif monotonic() >= self.caller.deadline:
            self.on_done(errors.Expired())
        else:
            self.on_done(
                errors.from_code(_RESETS.get(code, "INTERNAL"), "the engine reset the call")
            )

    def give_up(self, error: errors.ServingError) -> None:
        self.connection.cancel(self)
        self.on_done(error)


class LoopChannel:
    def __init__(self, socket_path: str) -> None:
        self._socket_path = socket_path
        self._connections: list[http2.Connection] = []  # the last is in use; the others are ending
        self._timer = gevent.get_hub().loop.timer(_SWEEP_SECONDS, _SWEEP_SECONDS, ref=False)

    def call(self, path: str, message: bytes, caller: Caller) -> bytes:
        try:
            return self._call_once(path, message, caller)
        except NotSent:  # the server was closing that connection, and may take another
            return self._call_once(path, message, caller)

    def connect(self) -> http2.Connection:
        if not self._connections or not self._connections[-1].takes_more:
            try:
                self._connections.append(http2.Connection(self.open_socket()))
            except OSError as error:
                raise NotSent(str(error)) from None
            self._timer.again(self._sweep)
        return self._connections[-1]

    def open_socket(self) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as opened:
            opened.setblocking(False)  # A Unix socket connects at once or not at all.
            opened.connect(self._socket_path)
            return opened.dup()

    def close(self) -> None:
        """Calls in progress still finish."""
        for connection in self._connections:
            gevent.get_hub().loop.run_callback(connection.retire)

    def _call_once(self, path: str, message: bytes, caller: Caller) -> bytes:
        if (seconds := caller.deadline - monotonic()) <= 0:
            raise errors.Expired
        connection, waiter = self.connect(), Waiter()
        call = _Call(_head(path) + _timeout_field(seconds), message, caller, connection)
        call.on_done = waiter.switch
        connection.start(call)
        try:
            result: bytes | errors.ServingError = waiter.get()
        except BaseException:
            if not call.unsent:  # TF Serving stops a graph at its deadline, not at a cancellation
                settle = caller.retain()
                call.on_done = lambda _: settle()
            else:
                connection.cancel(call)
            raise
        if isinstance(result, bytes):
            return result
        try:
            raise result
        finally:
            del result  # The traceback and this frame would otherwise form a cycle.

    def _sweep(self) -> None:
        """End the calls that a server has left unanswered past their deadlines."""
        self._connections = [c for c in self._connections if c.takes_more or c.streams]
        if not self._connections:
            self._timer.stop()
        overdue = monotonic() - _SWEEP_SECONDS
        for connection in self._connections:
            for call in {*connection.streams.values(), *connection.queued}:
                assert isinstance(call, _Call)
                if call.caller.deadline < overdue:
                    call.give_up(errors.Expired())


@lru_cache(maxsize=32)
def _head(path: str) -> bytes:
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    fields |= {"te": "trailers", "content-type": "application/grpc"}
    never_indexed = [hpack.NeverIndexedHeaderTuple(*field) for field in fields.items()]
    return hpack.Encoder().encode(never_indexed, huffman=False)


def _timeout_field(seconds: float) -> bytes:
    """It is rounded up, so that the server never gives up before we do."""
    if seconds * 1000 < _LONGEST_TIMEOUT:
        value = b"%dm" % math.ceil(seconds * 1000)
    else:
        value = b"%dS" % math.ceil(min(seconds, _LONGEST_TIMEOUT))
    return b"\x00\x0cgrpc-timeout%c%b" % (len(value), value)  # a literal that is not indexed
