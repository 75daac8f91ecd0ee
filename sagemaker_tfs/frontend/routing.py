"""What happens round every HTTP request: body, admission, errors, headers and telemetry."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import falcon

from sagemaker_tfs import errors
from sagemaker_tfs.api.http_connection import REFUSAL, STARTED, StreamBroken
from sagemaker_tfs.api.replies import Reply, as_serving_error, error_reply
from sagemaker_tfs.backend.interface import ENCODE, STAGES, Trace
from sagemaker_tfs.codecs import compression
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.runtime import Runtime

_SERVER_TIMING = ", ".join(f"{stage};dur=%.3f" for stage in STAGES)
_MOST_INFLATION = 1000


@dataclass(slots=True)
class Request:
    environ: dict[str, Any]
    body: bytes
    trace: Trace


Handler = Callable[..., Reply]  # takes the Request, then the path's fields by name


class Route:
    """A Falcon resource, or sink, that runs plain handlers."""

    def __init__(
        self,
        runtime: Runtime,
        protocol: str,
        handlers: dict[str, Handler],
        gate: Gate | None = None,
        timeout: float | None = None,
        on_error: Callable[[Exception], Reply] = error_reply,
    ) -> None:
        self._runtime = runtime
        self._protocol = protocol
        self._handlers = handlers
        self._gate = gate
        self._timeout = timeout or runtime.settings.timeout
        self._on_error = on_error
        for method in falcon.HTTP_METHODS:  # so that a 405 is ours to word and to count
            setattr(self, f"on_{method.lower()}", self.respond)

    def respond(self, req: falcon.Request, resp: falcon.Response, **fields: str) -> None:
        runtime, environ = self._runtime, req.env
        body = environ["wsgi.input"].read()
        trace = Trace(self._timeout, len(body), environ[STARTED])
        request = Request(environ, body, trace)
        given_id = environ.get("HTTP_X_AMZN_SAGEMAKER_INFERENCE_ID") or environ.get(
            "HTTP_X_REQUEST_ID"
        )
        request_id = runtime.access_log.request_id(given_id)
        runtime.begin(self._protocol)
        try:
            reply = self._reply(req.method, request, fields)
        except Exception as error:
            reply = self._on_error(error)
        trace.lap(ENCODE)
        reply.headers["X-Request-Id"] = request_id
        reply.headers["Server-Timing"] = _SERVER_TIMING % tuple([s * 1000 for s in trace.seconds])
        record = trace, request_id, req.method, req.path, self._protocol
        if isinstance(reply.body, bytes):
            runtime.finish(*record, reply.status)
        else:
            reply.body = self._streamed(reply.body, record)
            next(reply.body)  # once started, closing it runs its clean-up
        reply.write_to(resp)

    def _reply(self, method: str, request: Request, fields: dict[str, str]) -> Reply:
        if refusal := request.environ.get(REFUSAL):
            raise refusal
        handlers = self._handlers
        handler = handlers.get("GET" if method == "HEAD" else method) or handlers.get("*")
        if handler is None:
            reply = error_reply(
                errors.from_status(405, f"expected {' or '.join(handlers)}, got {method}")
            )
            reply.headers["Allow"] = ", ".join(handlers)
            return reply

        def handle() -> Reply:
            if encoding := request.environ.get("HTTP_CONTENT_ENCODING"):
                self._inflate(request, encoding)
            return handler(request, **{name: unquote(value) for name, value in fields.items()})

        return self._gate.run(request.trace, handle) if self._gate else handle()

    def _inflate(self, request: Request, encoding: str) -> None:
        body, limit = request.body, self._runtime.settings.limits.body_bytes
        request.body = self._runtime.inference.compute(
            len(body) * _MOST_INFLATION, lambda: compression.inflate(body, encoding, limit)
        )
        request.trace.body_bytes = len(request.body)

    def _streamed(
        self, chunks: Generator[bytes, None, None], record: tuple[Trace, str, str, str, str]
    ) -> Generator[bytes, None, None]:
        """The deadline applies to each chunk, since a stream may rightly last much longer."""
        gate, status = self._runtime.gate, 499

        def next_chunk() -> bytes | None:
            record[0].deadline = Trace(self._timeout).deadline
            return next(chunks, None)

        gate.hold()
        try:
            yield b""
            while (chunk := gate.within(self._timeout, next_chunk)) is not None:
                yield chunk
            status = 200
        except Exception as error:
            status = as_serving_error(error).status
            raise StreamBroken from None
        finally:
            chunks.close()
            gate.leave()
            record[0].lap(ENCODE)
            self._runtime.finish(*record, status)
