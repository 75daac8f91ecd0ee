"""Traces, as an OTLP receiver gets them from a real server."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from itertools import pairwise

import grpc
import pytest
import requests

from sagemaker_tfs.frontend.telemetry import tracer_setup
from sagemaker_tfs.protos import health, kserve
from tests.support.collector import Collector
from tests.support.servers import MODELS, Server, copy_model, eventually, without, write

STAGES = ["queue", "decode", "model", "encode"]
PARENT = "00f067aa0ba902b7"
ONE_ROW = {"instances": [[2]]}
SCRIPT = """
import requests

def handler(data, context):
    body = data.read()
    if body == b"fail":
        raise ValueError("a secret")
    if body == b"stream":
        return (b"x" for _ in range(50)), "text/plain"
    return requests.post(context.rest_uri, data=body).content, "application/json"
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(collector):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=vision",
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        "SAGEMAKER_GUNICORN_WORKERS": 1,
    }
    with Server(MODELS, grpc=True, **variables).ready() as server:
        for name in ("affine", "slow"):  # or a first request asks the engine for the signatures
            assert server.get(f"/v2/models/{name}").ok
        yield server


def new_trace(flags="01"):
    """Headers whose request id is also the trace's id."""
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{PARENT}-{flags}", "x-request-id": trace}


def call(server, method, request, headers):
    with grpc.insecure_channel(server.address) as channel:
        send = channel.unary_unary(f"/{method}")
        return send(request.SerializeToString(), timeout=30, metadata=list(headers.items()))


def infer_request(model, name, shape, value):
    tensor = {"name": name, "datatype": "FP32", "shape": shape}
    tensor["contents"] = {"fp32_contents": [value]}
    return kserve.ModelInferRequest(model_name=model, inputs=[tensor])


def names(spans):
    return [span.name for span in spans]


def test_a_request_continues_its_trace_with_a_span_for_each_stage(server, collector):
    trace, headers = new_trace()
    before = time.time()
    reply = server.invoke(
        {"instances": [0.2]}, None, "tfs-model-name=slow", headers=headers | {"tracestate": "a=b"}
    )
    whole, stages = collector.request(trace)
    assert (whole.name, whole.parent, whole.state) == ("POST /invocations", PARENT, "a=b")
    assert whole.is_server and not whole.failed
    assert {span.trace for span in (whole, *stages)} == {trace}
    expected = {
        "http.request.method": "POST",
        "http.route": "/invocations",
        "http.response.status_code": 200,
        "sagemaker_tfs.model.name": "slow",
        "sagemaker_tfs.model.version": "1",
        "sagemaker_tfs.tfs_uri": "/v1/models/slow/versions/1:predict",
    }
    assert expected.items() <= whole.attributes.items()
    assert whole.resource["service.name"] == "sagemaker-tfs"
    assert collector.headers["x-team"] == "vision"

    assert names(stages) == STAGES
    assert before <= whole.start <= stages[0].start and stages[-1].end == whole.end <= time.time()
    assert all(first.end == second.start for first, second in pairwise(stages))
    timings = [float(part.split("=")[1]) for part in reply.headers["Server-Timing"].split(",")]
    assert [(s.end - s.start) * 1000 for s in stages] == pytest.approx(timings, abs=0.01)
    assert timings[2] >= 200


def test_grpc(server, collector):
    method = "inference.GRPCInferenceService/ModelInfer"
    trace, headers = new_trace()
    call(server, method, infer_request("affine", "x", [1, 1], 2), headers)
    whole, stages = collector.request(trace)
    assert (whole.name, whole.trace, whole.parent, names(stages)) == (method, trace, PARENT, STAGES)
    assert whole.attributes["rpc.response.status_code"] == "OK"

    trace, headers = new_trace()
    with pytest.raises(grpc.RpcError):
        call(server, method, infer_request("nope", "x", [1, 1], 2), headers)
    whole, _ = collector.request(trace)
    assert whole.attributes["rpc.response.status_code"] == "NOT_FOUND" and not whole.failed
    assert "sagemaker_tfs.model.name" not in whole.attributes


@pytest.mark.parametrize(
    ("request_line", "name"),
    [
        ("POST /v1/models/affine:predict", "POST /v1/models/{name}:predict"),
        (
            "GET /tfs/v1/models/a/labels/b/metadata",
            "GET /tfs/v1/models/{name}/labels/{label}/metadata",
        ),
        ("GET /v2/models/affine?secret=1", "GET /v2/models/{name}"),
        ("GET /v1/anything", "GET"),
        ("GET /anything", "GET"),
        ("PROPFIND /anything", "HTTP"),
    ],
)
def test_a_spans_name_holds_none_of_the_clients_words(server, collector, request_line, name):
    (method, path), (trace, headers) = request_line.split(), new_trace()
    requests.request(method, server.url + path, json=ONE_ROW, headers=headers, timeout=30)
    whole, _ = collector.request(trace)
    assert whole.name == name and "secret" not in str(whole)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"traceparent": "00-zz"},
        {"traceparent": f"00-{'0' * 32}-{PARENT}-01", "baggage": "\xff"},
    ],
)
def test_without_a_valid_parent_a_trace_begins(server, collector, headers):
    reply = server.invoke(ONE_ROW, headers=headers)
    whole, stages = collector.request(reply.headers["X-Request-Id"])
    assert reply.ok and not whole.parent and int(whole.trace, 16) and names(stages) == STAGES


def test_a_malformed_tracestate_is_not_logged(server, collector):
    trace, headers = new_trace()
    assert server.invoke(ONE_ROW, headers=headers | {"tracestate": "not a list"}).ok
    assert collector.request(trace)[0].parent == PARENT
    eventually(lambda: trace in server.log)
    assert "OpenTelemetry:" not in server.log


def test_scripts_streams_and_the_last_spans(serve, tmp_path):
    """Over gRPC, and nothing is sent before the stop, so what is absent then was never made."""
    copy_model("affine", tmp_path / "affine")
    write(tmp_path / "code/inference.py", SCRIPT)
    with Collector() as collector:
        server = serve(
            tmp_path,
            grpc=True,
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.grpc_url,
            OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
            OTEL_SERVICE_NAME="flowers",
            OTEL_BSP_SCHEDULE_DELAY=3_600_000,
            SAGEMAKER_TFS_ENABLE_BATCHING="true",
            SAGEMAKER_TFS_KSERVE_V1="true",
            SAGEMAKER_GUNICORN_WORKERS=1,
        )
        sampled = new_trace()[1]
        for path in ("/", "/ping", "/metrics", "/v2/health/ready", "/v1/models/affine"):
            assert requests.get(server.url + path, headers=sampled, timeout=30).ok
        call(server, "grpc.health.v1.Health/Check", health.HealthCheckRequest(), sampled)
        assert server.invoke(ONE_ROW, headers=new_trace("00")[1]).ok
        for name, body in (("plain", ONE_ROW), ("fail", b"fail"), ("stream", b"stream")):
            server.invoke(body, headers={"X-Request-Id": name})
        server.post("/v1/models/affine:predict", json=ONE_ROW, headers={"X-Request-Id": "batched"})
        assert not collector.spans and server.stop() == 0

    assert sum(span.is_server for span in collector.spans) == 4
    assert {span.resource["service.name"] for span in collector.spans} == {"flowers"}
    assert names(collector.request("plain")[1]) == ["queue", "model", "encode"]
    assert names(collector.request("batched")[1]) == ["queue", "decode", "model", "encode"]
    failed, _ = collector.request("fail")
    assert failed.failed and failed.attributes["error.type"] == "500"
    assert "secret" not in str(collector.spans)
    stream, stages = collector.request("stream")
    assert len(stages) == 32 and stream.attributes["sagemaker_tfs.stages_truncated"]


@pytest.mark.parametrize(("protocol", "listens"), [("http/protobuf", True), ("grpc", False)])
def test_a_dead_collector_harms_neither_requests_nor_the_stop(serve, protocol, listens):
    with socket.socket() as dead:  # it never answers, or it refuses
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        server = serve(
            MODELS / "affine",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{dead.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_TIMEOUT=3600,
            OTEL_BSP_MAX_QUEUE_SIZE=8,
            OTEL_BSP_MAX_EXPORT_BATCH_SIZE=4,
            SAGEMAKER_GUNICORN_WORKERS=1,
        )
        assert all(server.predict([2]) == [4] for _ in range(100))
        server.process.terminate()
        assert server.process.wait(15) == 0  # before a worker that hung would be killed
    assert 1 <= server.log.count("WARNING OpenTelemetry:") <= 3 and "Traceback" not in server.log


def test_without_the_extra_the_server_warns_once_and_serves(serve, tmp_path, collector):
    hidden = without(tmp_path, "opentelemetry")["PYTHONPATH"]
    server = serve(
        MODELS / "affine",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.http_url,
        SAGEMAKER_GUNICORN_WORKERS=2,
        PYTHONPATH=os.pathsep.join(filter(None, [str(hidden), os.environ.get("PYTHONPATH")])),
    )
    assert server.predict([2]) == [4] and server.stop() == 0
    assert server.log.count("WARNING tracing is off") == 1 and "'.[otel]'" in server.log


def test_a_mistyped_credential_is_not_logged(serve, collector):
    endpoint, headers = collector.http_url, "Authorization: Bearer dummy123"
    server = serve(
        MODELS / "affine", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_HEADERS=headers
    )
    assert "must be name=value pairs" in server.log and "dummy123" not in server.log


def test_spans_on_standard_output(serve):
    server = serve(MODELS / "affine", OTEL_TRACES_EXPORTER="console")
    assert server.get("/v2").ok and server.get("/anything").status_code == 404
    assert server.stop() == 0
    spans = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert [span["name"] for span in spans] == ["encode", "GET"]


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "a"}, "but none of"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "must be otlp, console or none, got 'zipkin'"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "must be http/protobuf or grpc"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
    ],
)
def test_what_leaves_tracing_off(monkeypatch, collector, variables, warning):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    for name, value in ({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url} | variables).items():
        monkeypatch.setenv(name, value)
    lines = []
    monkeypatch.setattr(
        tracer_setup.log, "warning", lambda text, *values: lines.append(text % values)
    )
    assert tracer_setup.start(reports=True) is None
    assert [warning in line for line in lines] == ([True] if warning else [])


def test_a_worker_that_does_not_trace_imports_none_of_it():
    check = "import sys, sagemaker_tfs.frontend.main; sys.exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=60)
