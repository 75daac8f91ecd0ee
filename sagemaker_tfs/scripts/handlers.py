"""Call a script's handlers for the workers. This runs in the script's process."""

import io
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import monotonic
from typing import Any

from sagemaker_tfs import errors
from sagemaker_tfs.scripts import channels, response, wire
from sagemaker_tfs.scripts.context import Context
from sagemaker_tfs.scripts.exchange import Abandoned, Exchange
from sagemaker_tfs.transport.messages import Message

_CHANNEL = Context._fields.index("channel")
_LONGEST_ATTRIBUTES = 1024
_STREAM_AHEAD_BYTES = 128 * 1024  # how far a stream may run ahead of its client
_CHUNK_OVERHEAD_BYTES = 256
# Under gevent, nothing else runs or is heard until a stream that only computes asks for more.
_STREAM_TURN_SECONDS = 0.01


class Handlers:
    def __init__(self, functions: dict[str, Callable[..., Any]]) -> None:
        self.names = list(functions)
        self._handler = functions.get("handler")
        self._input_handler = functions.get("input_handler")
        self._output_handler = functions.get("output_handler")

    def invoke(self, exchange: Exchange) -> None:
        _, fields, deadline, body = exchange.begin()
        if exchange.progressed > deadline:
            return  # the worker is about to say so itself
        try:
            fields[_CHANNEL] = channels.channel(*fields[_CHANNEL - 1 : _CHANNEL + 1])
            context = tuple.__new__(Context, fields)
            context._predict = exchange.predict
            self._run(exchange, io.BytesIO(body), context)
        except Abandoned:
            raise
        except BaseException as error:  # such as SystemExit, or gevent's Timeout
            exchange.send("error", *_describe(error))

    def _run(self, exchange: Exchange, data: io.BytesIO, context: Context) -> None:
        if self._handler:
            _reply(exchange, "handler", self._handler(data, context))
            return
        payload = _payload(self._input_handler(data, context)) if self._input_handler else None
        if not self._output_handler:
            exchange.send("handover", payload)
            return
        answer = response.build(exchange.ask("forward", payload)[1], context.rest_uri)
        _reply(exchange, "output_handler", self._output_handler(answer, context))


def _payload(result: Any) -> bytes | wire.Given:
    """Take what AWS passes to `requests.post`, or arrays."""
    if type(result) in (bytes, str):  # the usual case, ahead of the slower tests
        return _as_bytes(result, "input_handler")
    if hasattr(result, "read"):
        result = result.read()
    if isinstance(result, Iterator):
        return b"".join(_as_bytes(piece, "input_handler") for piece in result)
    if isinstance(result, Mapping) and isinstance(
        result.get("instances", result.get("examples")), list
    ):
        return wire.to_json(result)
    if isinstance(result, Mapping | list) or hasattr(result, "__array__"):
        return wire.pack(result)
    return _as_bytes(result, "input_handler", ", an array or a dict of arrays")


def _as_bytes(value: Any, source: str, others: str = "") -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    raise TypeError(f"{source} must give str or bytes{others}, got {type(value).__name__}")


def _reply(exchange: Exchange, source: str, result: Any) -> None:
    if not isinstance(result, (tuple, list)) or len(result) not in (2, 3):
        raise TypeError(
            f"{source} must return (body, content_type) or (body, content_type, attributes), "
            f"got {type(result).__name__}"
        )
    body, content_type, attributes = (*result, None)[:3]
    headers = _header(content_type, "content type"), _header(attributes, "custom attributes")
    if type(body) not in (bytes, str) and isinstance(body, Iterator):
        _stream(exchange, source, body, headers)
    else:
        content = b"" if body is None else _as_bytes(body, source, ", or an iterator of them")
        exchange.send("reply", content, *headers)


def _stream(exchange: Exchange, source: str, pieces: Iterable[Any], headers: Message) -> None:
    try:
        exchange.send("stream", *headers)
        ahead, turn_ends = 0, monotonic() + _STREAM_TURN_SECONDS
        for piece in pieces:
            if not (chunk := _as_bytes(piece, source)):
                continue
            ahead += len(chunk) + _CHUNK_OVERHEAD_BYTES
            if ahead < _STREAM_AHEAD_BYTES and monotonic() < turn_ends:
                exchange.send("chunk", chunk, False)
            else:
                exchange.ask("chunk", chunk, True)
                ahead, turn_ends = 0, monotonic() + _STREAM_TURN_SECONDS
        exchange.send("end")
    finally:
        getattr(pieces, "close", lambda: None)()


def _header(value: Any, what: str) -> str | None:
    if value is None:
        return None
    is_text = isinstance(value, str) and value.isascii() and value.isprintable()
    if not is_text or len(value) > _LONGEST_ATTRIBUTES:
        raise ValueError(
            f"the reply's {what} must be at most {_LONGEST_ATTRIBUTES} visible ASCII characters, "
            f"got {errors.quoted(value)}"
        )
    return value if type(value) is str else "".join(value)  # a plain str, even from a subclass


def _describe(error: BaseException) -> tuple[int, str]:
    if isinstance(error, errors.ServingError):
        return int(error.status), str(error)
    falcon = sys.modules.get("falcon")
    if falcon and isinstance(error, falcon.HTTPError):
        return falcon.http_status_to_code(error.status), str(error.description or error.title)
    # A single write keeps the tracebacks of two threads from mixing their lines.
    print("".join(traceback.format_exception(error)), end="", file=sys.stderr)
    text, kind = str(error), type(error).__name__
    if isinstance(error, MemoryError):
        return errors.OutOfResources.status, f"Memory exhausted: {text or kind}"
    # AWS's clients may match any other text, but a KeyError's is only the key.
    return 500, f"{kind}: {text}" if text and isinstance(error, KeyError) else text or kind
