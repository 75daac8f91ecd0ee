"""OpenTelemetry's SDK, set up from the OTEL_ variables. It sends spans from a thread."""

import logging
import math
import os
from collections.abc import Sequence
from importlib.metadata import version
from time import monotonic

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from sagemaker_tfs import logs
from sagemaker_tfs.errors import quoted
from sagemaker_tfs.frontend.telemetry.tracing import variable

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60
_LONGEST_COMPLAINT = 500
# These complain of a client's malformed headers, and quote them.
_HEADER_PARSERS = ("opentelemetry.trace.span", "opentelemetry.baggage")


def provider() -> TracerProvider:
    library = logging.getLogger("opentelemetry")
    library.handlers, library.propagate = [_Complaints(logging.WARNING)], False
    for name in _HEADER_PARSERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    names = {name.strip() for name in (variable("OTEL_TRACES_EXPORTER") or "otlp").split(",")}
    exporters = [_exporter(name) for name in names]
    result = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    for exporter in exporters:
        result.add_span_processor(BatchSpanProcessor(exporter))
    return result


def _resource() -> Resource:
    resource = Resource.create({"process.pid": os.getpid()})
    if not str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource
    ours = {"service.name": "sagemaker-tfs"}
    if "service.version" not in resource.attributes:
        ours["service.version"] = version("sagemaker-tfs")
    return resource.merge(Resource(ours))


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return _Console()
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, got {quoted(name)}")
    setting = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
    if not variable(setting):
        setting = "OTEL_EXPORTER_OTLP_PROTOCOL"
    protocol = variable(setting) or "http/protobuf"
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    raise ValueError(f"{setting} must be http/protobuf or grpc, got {quoted(protocol)}")


class _Console(SpanExporter):
    """The SDK's own writes many lines for a span, which would mingle with the access log's."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        logs.STDOUT.write("".join(f"{span.to_json(indent=None)}\n" for span in spans).encode())
        return SpanExportResult.SUCCESS


class _Complaints(logging.Handler):
    """One line a minute from each part of the SDK, which would log every retry and dropped span."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._last: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if (now := monotonic()) - self._last.get(record.name, -math.inf) >= _QUIET_SECONDS:
            self._last[record.name] = now
            cause = f" {record.exc_info[1]}" if record.exc_info else ""
            text = logs.one_line(record.getMessage() + cause)
            if record.name == "opentelemetry.util.re":  # it quotes the value, often a credential
                text = "OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs; one was skipped"
            log.warning("OpenTelemetry: %s", text[:_LONGEST_COMPLAINT])
