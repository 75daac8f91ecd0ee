"""A request as spans: one for the whole, and one under it for each stage.

They are made once the request has ended, from the times in its context. So no other code knows
of tracing, and no span has to follow its request between greenlets, threads and batches.
"""

import threading
from collections.abc import Mapping
from importlib.metadata import version
from time import monotonic, time_ns
from typing import Any

import falcon
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import Getter, default_getter
from opentelemetry.sdk.trace import TracerProvider

from sagemaker_tfs.frontend.protocol import Route
from sagemaker_tfs.frontend.telemetry.tracing import TracedContext
from sagemaker_tfs.inference.context import STAGES, RequestContext
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.models.names import ModelRef

_FLUSH_SECONDS = 2.0
_LONGEST_TEXT = 256  # of a client's
_Attributes = dict[str, str | int | float | bool]


class _FromEnviron(Getter[Mapping[str, Any]]):
    def get(self, carrier: Mapping[str, Any], key: str) -> list[str] | None:
        value = carrier.get("HTTP_" + key.upper().replace("-", "_"))
        return None if value is None else [value]

    def keys(self, carrier: Mapping[str, Any]) -> list[str]:
        return [key[5:].lower().replace("_", "-") for key in carrier if key.startswith("HTTP_")]


_FROM_ENVIRON = _FromEnviron()


class Tracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("sagemaker_tfs", version("sagemaker-tfs"))

    def record_http(
        self, context: RequestContext, environ: Mapping[str, Any], route: Route, status: int
    ) -> None:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        is_standard = method in falcon.HTTP_METHODS
        name = method if is_standard else "HTTP"
        attributes: _Attributes = {
            "http.request.method": method if is_standard else "_OTHER",
            "http.response.status_code": status,
            "url.scheme": "http",
            "url.path": path[:_LONGEST_TEXT],
            "sagemaker_tfs.protocol": route.label,
        }
        if template := route.template_of(path) if route.is_prefix else route.path:
            attributes["http.route"] = template
            name += f" {template}"
        if agent := environ.get("HTTP_USER_AGENT"):
            attributes["user_agent.original"] = agent[:_LONGEST_TEXT]
        if status >= 500:
            attributes["error.type"] = str(status)
        self._record(context, name, _parent(environ, _FROM_ENVIRON), attributes)

    def record_grpc(
        self,
        context: RequestContext,
        metadata: Mapping[str, Any],
        method: str,
        label: str,
        status: int,
        code: str,
    ) -> None:
        attributes: _Attributes = {
            "rpc.system.name": "grpc",
            "rpc.method": method,
            "rpc.response.status_code": code,
            "sagemaker_tfs.protocol": label,
        }
        if status >= 500:
            attributes["error.type"] = code
        self._record(context, method, _parent(metadata, default_getter), attributes)

    def close(self) -> None:
        """Send the spans that wait. The SDK would try a dead collector for much longer."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_FLUSH_SECONDS)

    def _record(
        self, context: RequestContext, name: str, parent: Context, attributes: _Attributes
    ) -> None:
        assert isinstance(context, TracedContext)
        epoch = time_ns() - int(monotonic() * 1e9)

        def stamp(moment: float) -> int:
            return epoch + int(moment * 1e9)

        whole = self._tracer.start_span(
            name, parent, trace.SpanKind.SERVER, attributes, start_time=stamp(context.started)
        )
        if not whole.is_recording():
            return
        whole.set_attributes(_own_attributes(context))
        if "error.type" in attributes:  # without its text, which could quote a payload
            whole.set_status(trace.StatusCode.ERROR)
        inside = trace.set_span_in_context(whole, parent)
        for stage, start, end in context.laps:
            span = self._tracer.start_span(STAGES[stage], inside, start_time=stamp(start))
            span.end(stamp(max(start, end)))
        whole.end(stamp(context.mark))


def _parent(headers: Mapping[str, Any], getter: Getter[Any]) -> Context:
    try:
        return propagate.extract(headers, Context(), getter)
    except Exception:  # OTEL_PROPAGATORS can name anyone's parser, and the text is a client's
        return Context()


def _own_attributes(context: TracedContext) -> _Attributes:
    attributes: _Attributes = {
        "sagemaker_tfs.request.id": context.id,
        "sagemaker_tfs.request.bytes": context.body_bytes,
    }
    if context.model:
        attributes["sagemaker_tfs.model.name"] = context.model
    if context.version:
        attributes["sagemaker_tfs.model.version"] = context.version
        if context.tfs_method:
            uri = TfsUri(ModelRef(context.model, int(context.version)), context.tfs_method)
            attributes["sagemaker_tfs.tfs_uri"] = uri.path
    if context.has_more_laps:
        attributes["sagemaker_tfs.stages_truncated"] = True
    return attributes
