"""The client's side of HTTP/2 (RFC 9113), for one local connection on the event loop.

It has only what a unary gRPC call needs. docs/architecture.md says why it is not a library's.
"""

import socket
import struct
from collections.abc import Mapping
from typing import Any

import gevent
import hpack

from sagemaker_tfs.transport.loop_socket import READABLE, WRITABLE

DATA, HEADERS, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY = 0, 1, 3, 4, 5, 6, 7
WINDOW_UPDATE, CONTINUATION = 8, 9
END_STREAM = ACK = 0x1
END_HEADERS, PADDED, PRIORITY = 0x4, 0x8, 0x20
ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 2, 3, 4, 5
REFUSED_STREAM, CANCEL = 7, 8
FRAME_HEAD = struct.Struct(">IBI")  # the length and the type, the flags, the stream
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_NUMBER, _SETTING = struct.Struct(">I"), struct.Struct(">HI")
_LARGEST = 2**31 - 1  # of windows and of stream ids
_FIRST_WINDOW, _FIRST_FRAME_SIZE = 65_535, 16_384
_OUR_WINDOW = 16 * 1024 * 1024
_READ_BYTES = 256 * 1024
_MOST_HEADER_BLOCKS = 64
Headers = Mapping[bytes, bytes]


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


class Stream:
    """One request. A subclass takes the reply; the loop calls its methods, so none may wait."""

    __slots__ = ("head", "id", "received", "unsent", "window")

    def __init__(self, head: bytes, body: bytes) -> None:
        """`head` is an encoded header block that fits one frame and changes no table."""
        self.head, self.unsent = head, body
        self.id = self.window = self.received = 0

    def on_headers(self, headers: Headers) -> None:
        raise NotImplementedError

    def on_data(self, data: bytes) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        raise NotImplementedError

    def on_reset(self, code: int | None) -> None:
        """REFUSED_STREAM means that it was never processed, and None that the connection broke."""
        raise NotImplementedError


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._socket.setblocking(False)
        self._loop = gevent.get_hub().loop
        self._readable = self._loop.io(self._socket.fileno(), READABLE)
        self._writable = self._loop.io(self._socket.fileno(), WRITABLE)
        self._readable.start(self._read)
        self.takes_more = True
        self.streams: dict[int, Stream] = {}
        self.queued: list[Stream] = []  # with frames still to send
        self._next_id = 1
        self._most_streams = _LARGEST
        self._frame_size = _FIRST_FRAME_SIZE
        self._window = self._stream_window = _FIRST_WINDOW
        self._received = 0
        self._input = b""
        self._block: tuple[int, int, bytes] | None = None  # headers that wait for CONTINUATION
        self._decoder = hpack.Decoder(max_header_list_size=_OUR_WINDOW)
        self._decoded: dict[bytes, Headers] = {}
        self._is_due = self._is_closed = False
        ours = _SETTING.pack(ENABLE_PUSH, 0) + _SETTING.pack(INITIAL_WINDOW_SIZE, _OUR_WINDOW)
        self._output = [PREFACE, frame(SETTINGS, 0, 0, ours)]
        self._send(frame(WINDOW_UPDATE, 0, 0, _NUMBER.pack(_OUR_WINDOW - _FIRST_WINDOW)))

    def start(self, stream: Stream) -> None:
        self.queued.append(stream)
        self._flush_soon()

    def cancel(self, stream: Stream) -> None:
        """The stream hears nothing more."""
        if self._forget(stream):
            self._send(frame(RST_STREAM, 0, stream.id, _NUMBER.pack(CANCEL)))

    def retire(self, last_processed: int = _LARGEST) -> None:
        """Open no more streams, and close once the open ones have ended."""
        self.takes_more = False
        refused = [stream for stream in self.queued if not stream.id]
        refused += [stream for stream in self.streams.values() if stream.id > last_processed]
        for stream in refused:
            self._forget(stream)
        self._flush_soon()
        for stream in refused:
            stream.on_reset(REFUSED_STREAM)

    def _close(self) -> None:
        self._is_closed, self.takes_more = True, False
        for closable in (self._readable, self._writable, self._socket):
            closable.close()
        self.retire()
        self.queued = []
        while self.streams:
            self.streams.popitem()[1].on_reset(None)

    def _forget(self, stream: Stream) -> bool:
        """Return whether the server knew of it."""
        if stream.unsent:
            self.queued = [other for other in self.queued if other is not stream]
        if self.queued or not self.takes_more:
            self._flush_soon()
        return self.streams.pop(stream.id, None) is not None

    def _send(self, data: bytes) -> None:
        self._output.append(data)
        self._flush_soon()

    def _flush_soon(self) -> None:
        """After the loop's turn, so that the calls that came together share one write."""
        if not self._is_due:
            self._is_due = True
            self._loop.run_callback(self._flush)

    def _flush(self) -> None:
        self._is_due = False
        if self._is_closed:
            return
        self.queued = [stream for stream in self.queued if not self._write_frames(stream)]
        data = b"".join(self._output)
        try:
            sent = self._socket.send(data) if data else 0
        except BlockingIOError:
            sent = 0
        except OSError:
            self._close()
            return
        if sent < len(data):
            self._output = [data[sent:]]
            self._writable.start(self._on_writable)
        else:
            self._output = []
        if self._next_id > _LARGEST and self.takes_more:
            self.retire()
        elif not self.takes_more and not self.streams:
            self._close()

    def _on_writable(self) -> None:
        self._writable.stop()
        self._flush()

    def _write_frames(self, stream: Stream) -> bool:
        """Write what the server's limits allow, and return whether that was all."""
        if not stream.id:
            if len(self.streams) >= self._most_streams or self._next_id > _LARGEST:
                return False
            stream.id, stream.window = self._next_id, self._stream_window
            self._next_id += 2
            self.streams[stream.id] = stream
            self._output.append(frame(HEADERS, END_HEADERS, stream.id, stream.head))
        while rest := stream.unsent:
            if (size := min(len(rest), self._window, stream.window, self._frame_size)) <= 0:
                return False
            self._window -= size
            stream.window -= size
            stream.unsent = rest[size:]
            self._output.append(
                frame(DATA, END_STREAM * (size == len(rest)), stream.id, rest[:size])
            )
        return True

    def _read(self) -> None:
        try:
            if not (data := self._socket.recv(_READ_BYTES)):
                raise ConnectionResetError
            data, start = self._input + data, 0
            while len(data) - start >= FRAME_HEAD.size:
                head, flags, number = FRAME_HEAD.unpack_from(data, start)
                if (end := start + FRAME_HEAD.size + (head >> 8)) > len(data):
                    break
                payload, start = data[start + FRAME_HEAD.size : end], end
                self._on_frame(head & 0xFF, flags, number & _LARGEST, payload)
            self._input = data[start:]
        except BlockingIOError:
            pass
        except (OSError, hpack.HPACKError, struct.error, IndexError):  # the last two: a short frame
            self._close()

    def _on_frame(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if self._block is not None:
            if kind != CONTINUATION or number != self._block[1]:
                raise ConnectionError("expected the rest of a header block")
            self._on_headers(self._block[0] | flags & END_HEADERS, number, self._block[2] + payload)
        elif kind == HEADERS:
            block = _unpadded(payload) if flags & PADDED else payload
            self._on_headers(flags, number, block[5:] if flags & PRIORITY else block)
        elif kind == DATA:
            self._on_data(flags, number, payload)
        else:
            self._on_control(kind, flags, number, payload)

    def _on_headers(self, flags: int, number: int, block: bytes) -> None:
        if not flags & END_HEADERS:
            self._block = flags, number, block
            return
        self._block = None
        # Even for a stream that we have cancelled, since a block may change the table.
        headers = self._decoded.get(block) or self._decode(block)
        if stream := self.streams.get(number):
            stream.on_headers(headers)
            if flags & END_STREAM:
                self._end(stream)

    def _decode(self, block: bytes) -> Headers:
        """A block means the same until the table changes, and replies repeat a few blocks."""
        table = self._decoder.header_table
        before = list(table.dynamic_entries)
        fields: Any = self._decoder.decode(block, raw=True)
        headers = dict(fields)
        if list(table.dynamic_entries) != before or len(self._decoded) >= _MOST_HEADER_BLOCKS:
            self._decoded.clear()
        else:
            self._decoded[block] = headers
        return headers

    def _on_data(self, flags: int, number: int, payload: bytes) -> None:
        self._received = self._credit(0, self._received + len(payload))
        if stream := self.streams.get(number):
            stream.received = self._credit(number, stream.received + len(payload))
            stream.on_data(_unpadded(payload) if flags & PADDED else payload)
            if flags & END_STREAM and number in self.streams:
                self._end(stream)

    def _credit(self, number: int, received: int) -> int:
        """Reopen a window once half is used. Return what is still to be credited."""
        if received < _OUR_WINDOW // 2:
            return received
        self._send(frame(WINDOW_UPDATE, 0, number, _NUMBER.pack(received)))
        return 0

    def _end(self, stream: Stream) -> None:
        if stream.unsent:  # it was answered early, and our half is still open
            self.cancel(stream)
        else:
            self._forget(stream)
        stream.on_end()

    def _on_control(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        stream = self.streams.get(number)
        if kind == WINDOW_UPDATE:
            more = _NUMBER.unpack(payload)[0] & _LARGEST
            if stream:
                stream.window += more
            elif not number:
                self._window += more
            if self.queued:
                self._flush_soon()
        elif kind == RST_STREAM and stream:
            (code,) = _NUMBER.unpack(payload)
            self._forget(stream)
            stream.on_reset(code)
        elif kind == PING and not flags & ACK:
            self._send(frame(PING, ACK, 0, payload))
        elif kind == SETTINGS and not flags & ACK:
            self._apply(dict(_SETTING.iter_unpack(payload)))
            self._send(frame(SETTINGS, ACK, 0, b""))
        elif kind == GOAWAY:
            self.retire(_NUMBER.unpack_from(payload)[0] & _LARGEST)
        elif kind in (PUSH_PROMISE, CONTINUATION):
            raise ConnectionError("a frame that is not allowed here")

    def _apply(self, settings: dict[int, int]) -> None:
        self._most_streams = settings.get(MAX_CONCURRENT_STREAMS, self._most_streams)
        self._frame_size = settings.get(MAX_FRAME_SIZE, self._frame_size)
        change = settings.get(INITIAL_WINDOW_SIZE, self._stream_window) - self._stream_window
        self._stream_window += change
        for stream in self.streams.values():
            stream.window += change


def _unpadded(payload: bytes) -> bytes:
    return payload[1 : len(payload) - payload[0]]
