"""One connection's bytes to whole requests, as WSGI environs. llhttp does the parsing."""

import io
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any

import httptools

from sagemaker_tfs import errors
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.transport import http_rules
from sagemaker_tfs.transport.compression import body_too_large
from sagemaker_tfs.transport.spool import Spool

REFUSAL = "sagemaker_tfs.refusal"  # in the environ: an error for the app to render and count
STARTED = "sagemaker_tfs.started"
IS_GONE = "sagemaker_tfs.is_gone"  # a function that says whether the client has left
MEMORY = "sagemaker_tfs.memory"  # a large body's reservation, which the app may take and release
HEAD_READ_BYTES = 16 * 1024  # which also bounds how many pipelined requests run in one turn
_CHUNKED_READ_BYTES = 64 * 1024
_BODY_READ_BYTES = MEGABYTE
_LARGEST_HEAD = 65_536
_MOST_HEADERS = 256  # since 64 KB of tiny ones would take a megabyte

Environ = dict[str, Any]


class RequestReader:
    """Call `feed`, answer what is `complete`, and call `watch` if a request is `unfinished`."""

    def __init__(self, body_limit: int, is_gone: Callable[[], bool]) -> None:
        self.complete: deque[tuple[Environ, bool]] = deque()  # each with its wish to keep alive
        self.unfinished = False
        self.refusal: errors.ServingError | None = None  # of what follows those. It is final.
        self.started = 0.0
        self.body_bytes = 0  # of the unfinished request, so far
        self._body_limit = body_limit
        self._blank: Environ = {
            "REQUEST_METHOD": "GET",
            "QUERY_STRING": "",
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "http",
            "wsgi.errors": sys.stderr,
            IS_GONE: is_gone,
        }
        self._most_entries = len(self._blank) + _MOST_HEADERS
        self._parser: Any = httptools.HttpRequestParser(self)
        self._environ = self._blank.copy()
        self._target = b""
        self._good_host = ""
        self._in_body = self._is_watched = False
        self._length: int | None = 0  # None for chunks
        self._framing_bytes = 0  # of headers, chunk extensions and trailers, all of which pile up
        self._content = b""  # a body that came in one piece, as most do
        self._pieces: io.BytesIO | Spool | None = None

    def feed(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        while True:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client offers HTTP/2 on every request, and llhttp then skips the body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self._parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError as error:
                self.refuse(errors.InvalidInput(f"malformed HTTP: {error}"))
                break
        if self._framing_bytes > _LARGEST_HEAD:
            self.refuse(errors.from_status(431, f"headers exceed {_LARGEST_HEAD} bytes"))

    def watch(self) -> Environ | None:
        """Return the unfinished request once, when its headers are complete."""
        if not self._in_body:
            if len(self._environ) > self._most_entries:
                self.refuse(_too_many_headers())
            return None
        is_new, self._is_watched = not self._is_watched, True
        return self._environ if is_new else None

    def read_size(self) -> int:
        """Never read far past the unfinished request, since what follows it has no reservation."""
        if not self._in_body:
            return HEAD_READ_BYTES
        if self._length is None:
            return _CHUNKED_READ_BYTES
        return min(self._length - self.body_bytes, _BODY_READ_BYTES)

    def refuse(self, error: errors.ServingError) -> None:
        self.refusal = self.refusal or error
        self._drop_body()

    def refused(self) -> Environ:
        """Return as much as is known of the refused request."""
        environ = self._environ | {REFUSAL: self.refusal, "wsgi.input": io.BytesIO()}
        environ[STARTED] = self.started if self.unfinished else monotonic()
        if "RAW_URI" not in environ:
            path = self._target.decode("latin-1").partition("?")[0]
            environ["RAW_URI"] = environ["PATH_INFO"] = path if path[:1] == "/" else "/"
        return environ

    def close(self) -> None:
        self._drop_body()
        # These lead back here, and a cycle would wait for the garbage collector.
        self._parser = self.refusal = None
        self.unfinished = False
        self._blank = self._environ = {}
        self.complete.clear()

    def on_message_begin(self) -> None:
        self.unfinished = True
        self.started = monotonic()
        self._framing_bytes = 0

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # trailers are ignored
            key, text = _environ_key(name), value.rstrip().decode("latin-1")
            environ = self._environ
            environ[key] = f"{environ[key]},{text}" if key in environ else text

    def on_headers_complete(self) -> None:
        self._in_body = True
        self._framing_bytes = 0
        environ = self._environ
        method = environ["REQUEST_METHOD"] = self._parser.get_method().decode()
        target = self._target.decode("latin-1")
        version = self._parser.get_http_version()
        try:
            if len(environ) > self._most_entries:
                raise _too_many_headers()
            if version != "1.1" or environ.get("HTTP_HOST") != self._good_host:
                self._check_version_and_host(version)
            if target[0] != "/" or method == "CONNECT":
                target, host = http_rules.origin_form(method, target)
                environ["HTTP_HOST"] = host or self._good_host
            # The path stays percent-encoded, so that an escaped slash is not a separator.
            environ["RAW_URI"] = environ["PATH_INFO"] = target
            if "?" in target:
                environ["PATH_INFO"], _, environ["QUERY_STRING"] = target.partition("?")
            if "HTTP_TRANSFER_ENCODING" in environ:  # llhttp refuses it beside a Content-Length
                http_rules.check_transfer_codings(environ["HTTP_TRANSFER_ENCODING"], version)
                self._length = None
            elif "CONTENT_LENGTH" in environ:
                # llhttp lets any number of leading zeros pass, and int() does not.
                self._length = length = int(environ["CONTENT_LENGTH"][-20:])
                if length > self._body_limit:
                    raise body_too_large(f"the body of {length} bytes", self._body_limit)
        except errors.ServingError as error:
            self.refuse(error)
            raise  # which stops the parser

    def on_body(self, piece: bytes) -> None:
        if len(piece) == self._length:
            self._content = piece
        else:
            self._add_piece(piece)

    def on_message_complete(self) -> None:
        environ = self._environ
        if "HTTP_UPGRADE" in environ and self._parser.should_upgrade():
            return
        if self._length is None:
            environ["CONTENT_LENGTH"] = str(self.body_bytes)
        pieces, self._pieces, self.body_bytes = self._pieces, None, 0
        if isinstance(pieces, io.BytesIO):  # Neither this nor the app's read() copies the body.
            self._content, pieces = pieces.getvalue(), None
        environ["wsgi.input"] = pieces or io.BytesIO(self._content)
        environ[STARTED] = self.started
        self.complete.append((environ, self._parser.should_keep_alive()))
        self._environ = self._blank.copy()
        self._target = self._content = b""
        self._length = self._framing_bytes = 0
        self.unfinished = self._in_body = self._is_watched = False

    def _check_version_and_host(self, version: str) -> None:
        http_rules.check_version(version)
        self._environ["SERVER_PROTOCOL"] = f"HTTP/{version}"
        http_rules.check_host(host := self._environ.get("HTTP_HOST"), version)
        self._good_host = host or ""

    def _add_piece(self, piece: bytes) -> None:
        self.body_bytes += len(piece)
        self._framing_bytes = 0
        if self.body_bytes > self._body_limit:
            self.refuse(error := body_too_large("the body", self._body_limit))
            raise error
        if self._pieces is None:
            self._pieces = Spool() if self._length is None else io.BytesIO()
        try:
            self._pieces.write(piece)
        except errors.ServingError as error:
            self.refuse(error)
            raise

    def _drop_body(self) -> None:
        pieces, self._pieces, self.body_bytes = self._pieces, None, 0
        if pieces:
            pieces.close()

    def _head_without_upgrade(self) -> bytes:
        environ, self._environ = self._environ, self._blank.copy()
        self._target, self._in_body = b"", False
        del environ["HTTP_UPGRADE"]
        lines = [f"{environ['REQUEST_METHOD']} {environ['RAW_URI']} {environ['SERVER_PROTOCOL']}"]
        for key, value in environ.items():
            if key.startswith(("HTTP_", "CONTENT_")):
                lines.append(f"{key.removeprefix('HTTP_').replace('_', '-')}: {value}")
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _too_many_headers() -> errors.ServingError:
    return errors.from_status(431, f"expected at most {_MOST_HEADERS} different headers, got more")


@lru_cache(maxsize=256)
def _environ_key(name: bytes) -> str:
    text = name.decode("latin-1").upper()
    if "_" in text:  # or Content_Length could pass for Content-Length
        return "sagemaker_tfs.ignored"
    key = text.replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
