"""An OTLP receiver on loopback, over HTTP and over gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.servers import eventually


def _as_dict(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Collector:
    def __init__(self):
        self.spans, self.headers = [], {}
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if is_known := self.path == "/v1/traces":
                    request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
                    collector._take(request, self.headers.items())
                self.send_response(200 if is_known else 404)
                self.end_headers()

            def log_message(self, *_): ...

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self.http_url = f"http://127.0.0.1:{self._http.server_port}"
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self._grpc.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0).wait(10)

    def Export(self, request, call):
        self._take(request, call.invocation_metadata())
        return trace_service_pb2.ExportTraceServiceResponse()

    def request(self, request_id):
        """Wait for a request's span, which ends last. Return it, and its stages in order."""
        (whole,) = eventually(
            lambda: [
                span
                for span in self.spans
                if span.attributes.get("sagemaker_tfs.request.id") == request_id
            ]
        )
        stages = [span for span in self.spans if span.parent == whole.id]
        return whole, sorted(stages, key=lambda span: span.start)

    def _take(self, request, headers):
        self.headers = {name.lower(): value for name, value in headers}
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                state=span.trace_state,
                is_server=span.kind == span.SPAN_KIND_SERVER,
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                start=span.start_time_unix_nano / 1e9,
                end=span.end_time_unix_nano / 1e9,
                attributes=_as_dict(span.attributes),
                resource=_as_dict(group.resource.attributes),
            )
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
