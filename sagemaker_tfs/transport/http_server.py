"""HTTP/1.1 to WSGI on one socket, with llhttp doing the parsing.

gunicorn's own loop costs several times what relaying a request does. This one also reads the
whole body first, within a limit, so that a stalled client never holds a request slot.
It blocks, and so runs in a greenlet in the workers and in a thread in the embedded engine.
"""

import io
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from time import monotonic, time
from typing import IO, Any

import httptools

from sagemaker_tfs import errors
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.transport.compression import body_too_large
from sagemaker_tfs.transport.loop_socket import Stream

REFUSAL = "sagemaker_tfs.refusal"  # in the environ: an error for the app to render and count
STARTED = "sagemaker_tfs.started"
IS_GONE = "sagemaker_tfs.is_gone"  # a function that says whether the client has left
IDLE_SECONDS = 75.0  # longer than the 60 s of common load balancers, so that they close first
_LINGER_SECONDS = 10.0
_LARGEST_HEAD = 65_536
_HEAD_READ_BYTES = 16 * 1024  # which also bounds how many pipelined requests run in one turn
_READ_BYTES = 1024 * 1024
_SPILL_BYTES = 32 * MEGABYTE
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_BASE_ENVIRON = {
    "SERVER_NAME": "localhost",
    "SERVER_PORT": "80",
    "SERVER_PROTOCOL": "HTTP/1.1",
    "wsgi.version": (1, 0),
    "wsgi.url_scheme": "http",
    "wsgi.errors": sys.stderr,
}


class StreamBroken(Exception):
    """A streamed reply failed after its headers went out, so the connection must be cut."""


@dataclass
class Server:
    app: Callable[..., Iterable[bytes]]
    body_limit: int
    wrap: Callable[[socket.socket], Stream] = lambda accepted: accepted
    keep_alive: bool = True
    held_bytes: int = 0
    busy: set["Connection"] = field(default_factory=set)

    def serve(self, accepted: socket.socket) -> None:
        with suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with closing(self.wrap(accepted)) as client, suppress(OSError, StreamBroken):
            client.settimeout(IDLE_SECONDS)
            Connection(self, client).run()


class Connection:
    def __init__(self, server: Server, client: Stream) -> None:
        self._server = server
        self._client = client
        self._socket: Any = getattr(client, "plain", client)
        self._parser = httptools.HttpRequestParser(self)
        self._complete: deque[tuple[dict[str, Any], bool]] = deque()
        self._in_request = self._may_prod = False
        self._held = 0
        self._spill: IO[bytes] | None = None
        self._status, self._reply_headers = "", [("", "")]
        self._reset()

    def _reset(self) -> None:
        self._environ: dict[str, Any] = {**_BASE_ENVIRON, STARTED: monotonic()}
        self._url = b""
        self._pieces: list[bytes] = []
        self._size = self._head_bytes = 0
        self._wants_continue = False
        self._refusal: errors.ServingError | None = None

    def run(self) -> None:
        try:
            while self._read() and self._answer_complete():
                pass
        finally:
            self._server.busy.discard(self)
            self._server.held_bytes -= self._held
            if self._spill:
                self._spill.close()

    def on_message_begin(self) -> None:
        self._reset()
        self._in_request = True
        self._server.busy.add(self)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._head_bytes >= 0:  # trailers are ignored
            key, text = _environ_key(name), value.decode("latin-1").rstrip()
            environ = self._environ
            environ[key] = f"{environ[key]},{text}" if key in environ else text

    def on_headers_complete(self) -> None:
        self._head_bytes = -1
        environ = self._environ
        environ["REQUEST_METHOD"] = self._parser.get_method().decode()
        self._set_path()
        if int(environ.get("CONTENT_LENGTH", 0)) > self._server.body_limit:
            what = f"the body of {environ['CONTENT_LENGTH']} bytes"
            self._refusal = body_too_large(what, self._server.body_limit)
        elif environ.get("HTTP_EXPECT", "").lower() == "100-continue":
            self._wants_continue = True

    def on_body(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._spill:
            self._spill.write(piece)
        else:
            self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._size > self._server.body_limit:
            self._refusal = self._refusal or body_too_large("the body", self._server.body_limit)
        if self._refusal or self._parser.should_upgrade():
            return
        if self._spill:
            with self._spill as spill:
                spill.seek(0)
                self._pieces, self._spill = [spill.read()], None
        self._environ["wsgi.input"] = io.BytesIO(b"".join(self._pieces))
        self._environ["CONTENT_LENGTH"] = str(self._size)
        keep_alive = self._parser.should_keep_alive()
        self._environ["SERVER_PROTOCOL"] = f"HTTP/{self._parser.get_http_version()}"
        self._complete.append((self._environ, keep_alive))
        self._environ, self._pieces = {}, []
        self._in_request = self._wants_continue = False

    def _set_path(self) -> None:
        # The path stays percent-encoded, so that an escaped slash in a name is not a separator.
        uri = self._environ["RAW_URI"] = self._url.decode("latin-1")
        self._environ["PATH_INFO"], _, self._environ["QUERY_STRING"] = uri.partition("?")

    def _read(self) -> bool:
        try:
            in_body = self._in_request and self._head_bytes < 0
            data = self._client.recv(_READ_BYTES if in_body else _HEAD_READ_BYTES)
        except TimeoutError:
            self._refusal = errors.from_status(408, f"nothing came for {IDLE_SECONDS:g} s")
            return self._in_request
        if not data:
            self._refusal = errors.InvalidInput("the connection closed before the request ended")
            return self._in_request
        self._feed(data)
        if self._in_request and not self._refusal:
            self._watch_unfinished(len(data))
        return True

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 on every request, and llhttp then skips the body.
            if self._environ.pop("HTTP_UPGRADE", None) is None:
                self._refusal = errors.InvalidInput("CONNECT is not supported")
                return
            self._parser = httptools.HttpRequestParser(self)
            self._feed(self._head_again() + data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refusal = self._refusal or errors.InvalidInput(f"malformed HTTP: {error}")

    def _head_again(self) -> bytes:
        lines = [f"{self._environ['REQUEST_METHOD']} {self._environ['RAW_URI']} HTTP/1.1"]
        for key, value in self._environ.items():
            if key.startswith(("HTTP_", "CONTENT_")):
                lines.append(f"{key.removeprefix('HTTP_').replace('_', '-')}: {value}")
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _watch_unfinished(self, received: int) -> None:
        server = self._server
        if self._head_bytes >= 0:
            self._head_bytes += received
            if self._head_bytes > _LARGEST_HEAD:
                self._refusal = errors.from_status(431, f"headers exceed {_LARGEST_HEAD} bytes")
            return
        self._held += received
        server.held_bytes += received
        if self._size > server.body_limit:
            self._refusal = body_too_large("the body", server.body_limit)
        elif server.held_bytes > max(2 * server.body_limit, 512 * MEGABYTE):
            self._refusal = errors.Overloaded("too many large bodies are in memory; try again")
        elif self._wants_continue and not self._complete:
            self._wants_continue = False
            self._client.sendall(_CONTINUE)
        elif (
            self._size > _SPILL_BYTES and not self._spill and "CONTENT_LENGTH" not in self._environ
        ):
            # A chunked body may yet pass the limit, and refusing it should cost no memory.
            self._spill = tempfile.TemporaryFile()  # noqa: SIM115
            self._spill.writelines(self._pieces)
            self._pieces = []

    def _answer_complete(self) -> bool:
        answered = bool(self._complete)
        while self._complete:
            if not self._answer(*self._complete.popleft()):
                return False
        if self._refusal:
            self._refuse()
            return False
        if answered:
            self._server.held_bytes -= self._held
            self._held = 0
        if not self._in_request:
            self._server.busy.discard(self)
        return True

    def _refuse(self) -> None:
        self._pieces = []
        self._set_path()
        environ = {"REQUEST_METHOD": "GET", **_BASE_ENVIRON, **self._environ}
        self._answer(environ | {REFUSAL: self._refusal, "wsgi.input": io.BytesIO()}, False)
        self._server.busy.discard(self)
        # Closing with unread data resets the connection before the client can read the reply.
        self._client.shutdown(socket.SHUT_WR)
        self._client.settimeout(1.0)
        deadline = monotonic() + _LINGER_SECONDS
        while self._client.recv(_READ_BYTES) and monotonic() < deadline:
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

    def _answer(self, environ: dict[str, Any], keep_alive: bool) -> bool:
        is_old = environ["SERVER_PROTOCOL"] == "HTTP/1.0"
        environ[IS_GONE], self._may_prod = self._is_gone, not is_old
        body = self._server.app(environ, self._start_response)
        is_whole, self._may_prod = isinstance(body, list), False
        keep_alive = keep_alive and self._server.keep_alive and (is_whole or not is_old)
        lines = [
            f"HTTP/1.1 {self._status}",
            *map(": ".join, self._reply_headers),
            _date(int(time())),
        ]
        if is_old or not keep_alive:
            lines.append("Connection: keep-alive" if keep_alive else "Connection: close")
        if not is_whole and not is_old:
            lines.append("Transfer-Encoding: chunked")
        head = "\r\n".join([*lines, "", ""]).encode("latin-1")
        send = self._client.sendall
        if not is_whole:
            try:
                send(head)
                for chunk in body:
                    send(chunk if is_old else b"%x\r\n%b\r\n" % (len(chunk), chunk))
                send(b"" if is_old else b"0\r\n\r\n")
            finally:
                body.close()  # type: ignore[attr-defined]
        elif len(content := b"".join(body)) < _READ_BYTES:
            send(head + content)
        else:
            send(head)
            send(content)
        return keep_alive


@lru_cache(maxsize=256)
def _environ_key(name: bytes) -> str:
    text = name.decode("latin-1").upper()
    if "_" in text:  # or Content_Length could pass for Content-Length
        return "sagemaker_tfs.ignored"
    key = text.replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return f"Date: {formatdate(second, usegmt=True)}"
