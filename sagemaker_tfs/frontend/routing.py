"""What happens round every HTTP request: body, admission, errors, headers and telemetry."""

from collections.abc import Generator
from functools import partial
from urllib.parse import unquote

import falcon

from sagemaker_tfs import errors
from sagemaker_tfs.budget import Reservation
from sagemaker_tfs.formats.table import memory_factor
from sagemaker_tfs.frontend.protocol import PROBE, Handler, Lane, Request, Route
from sagemaker_tfs.frontend.wiring import Wiring
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.context import ENCODE, STAGES, RequestContext
from sagemaker_tfs.transport import compression
from sagemaker_tfs.transport.http_server import IS_GONE, MEMORY, REFUSAL, STARTED, StreamBroken
from sagemaker_tfs.transport.replies import Reply, as_serving_error, error_reply

_SERVER_TIMING = ", ".join(f"{stage};dur=%.3f" for stage in STAGES)
_INFERENCE_ID = "HTTP_X_AMZN_SAGEMAKER_INFERENCE_ID"
_MOST_INFLATION = 1000
_MANAGEMENT_SECONDS = 3600  # the supervisor times each step of a load; this only bounds their sum


class Responder:
    """The Falcon resource, or sink, that serves one Route."""

    def __init__(self, wiring: Wiring, route: Route) -> None:
        self._route = route
        self._budget = wiring.budget
        self._telemetry = wiring.telemetry
        self._context_type = wiring.telemetry.context_type
        self._tracer = None if route.label == PROBE else wiring.telemetry.tracer
        self._inference = wiring.resources.inference
        self._has_several_models = wiring.has_several_models
        self._gate = wiring.gates.get(route.lane)
        is_management = route.lane is Lane.MANAGEMENT
        self._timeout = _MANAGEMENT_SECONDS if is_management else wiring.settings.timeout
        self._handlers = {
            method: route.handlers.get("GET" if method == "HEAD" else method)
            for method in falcon.HTTP_METHODS
        }
        self._any_method = route.handlers.get("*")
        for method in falcon.HTTP_METHODS:  # so that a 405 is ours to word and to count
            setattr(self, f"on_{method.lower()}", self.respond)

    def respond(self, req: falcon.Request, resp: falcon.Response, **fields: str) -> None:
        route, environ, telemetry = self._route, req.env, self._telemetry
        body = environ["wsgi.input"].read()
        memory = environ.pop(MEMORY, None) or Reservation(self._budget)
        context = self._context_type(
            self._timeout, len(body), environ[STARTED], memory, environ[IS_GONE]
        )
        request = Request(environ, body, context)
        given_id = environ.get(_INFERENCE_ID) or environ.get("HTTP_X_REQUEST_ID")
        telemetry.begin(context, route.label, given_id)
        try:
            if REFUSAL in environ:
                raise environ[REFUSAL]
            handler = self._handlers.get(req.method) or self._any_method
            if handler and (fields or "HTTP_CONTENT_ENCODING" in environ):
                handler = partial(self._decoded, handler, fields)
            if handler is None:
                reply = self._not_allowed(req.method)
            elif self._gate:
                if route.lane is Lane.INFERENCE and self._has_several_models():
                    context.queue = unquote(fields.get("name", "")) or route.model_of(environ)
                    memory.owner = memory.owner or context.queue
                reply = self._gate.run(context, handler, request)
            else:
                reply = handler(request)
        except Exception as error:
            reply = route.on_error(error)
        context.lap(ENCODE)
        queue, decode, model, encode = context.seconds
        resp.set_header("X-Request-Id", context.id)
        if context.reply_attributes:
            resp.set_header(tfs_uri.HEADER, context.reply_attributes)
        resp.set_header(
            "Server-Timing", _SERVER_TIMING % (queue * 1e3, decode * 1e3, model * 1e3, encode * 1e3)
        )
        if isinstance(reply.body, bytes):
            context.end()
            telemetry.finish(context, req.method, req.path, route.label, reply.status)
            if self._tracer:
                self._tracer.record_http(context, environ, route, reply.status)
        else:
            reply.body = self._streamed(reply.body, context, req)
            next(reply.body)  # once started, closing it runs its clean-up
        reply.write_to(resp)

    def _not_allowed(self, method: str) -> Reply:
        allowed = self._route.handlers
        reply = error_reply(
            errors.from_status(405, f"expected {' or '.join(allowed)}, got {method}")
        )
        reply.headers["Allow"] = ", ".join(allowed)
        return reply

    def _decoded(self, handler: Handler, fields: dict[str, str], request: Request) -> Reply:
        if encoding := request.environ.get("HTTP_CONTENT_ENCODING"):
            self._inflate(request, encoding)
        return handler(request, **{name: unquote(value) for name, value in fields.items()})

    def _inflate(self, request: Request, encoding: str) -> None:
        body, limit = request.body, self._inference.limits.body_bytes
        factor = memory_factor(request.environ.get("CONTENT_TYPE", ""))
        request.body = self._inference.compute(
            len(body) * _MOST_INFLATION,
            lambda: compression.inflate(body, encoding, limit, request.context, factor),
            request.context,
        )
        request.context.body_bytes = len(request.body)

    def _streamed(
        self, chunks: Generator[bytes, None, None], context: RequestContext, req: falcon.Request
    ) -> Generator[bytes, None, None]:
        """The deadline applies to each chunk, since a stream may rightly last much longer."""
        gate, status = self._gate, 499
        assert gate, "a route that streams needs a lane"

        def next_chunk() -> bytes | None:
            context.allow(self._timeout)
            return gate.within(context, lambda: next(chunks, None))

        gate.begin_stream(context)
        try:
            yield b""
            while (chunk := next_chunk()) is not None:
                yield chunk
            status = 200
        except Exception as error:
            status = as_serving_error(error).status
            raise StreamBroken from None
        finally:
            chunks.close()
            gate.end_stream(context)
            context.end()
            context.lap(ENCODE)
            self._telemetry.finish(context, req.method, req.path, self._route.label, status)
            if self._tracer:
                self._tracer.record_http(context, req.env, self._route, status)
