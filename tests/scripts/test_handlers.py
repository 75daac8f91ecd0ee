from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import boto3
import pytest
import requests

from tests.support.samples import write_wheel
from tests.support.servers import (
    ATTRIBUTES,
    Server,
    copy_model,
    eventually,
    in_parallel,
    write,
)

# One server for many cases: the request's attributes pick the function to run.
HANDLER = """
import json, os, time
import falcon, grpc, numpy as np, requests
from sagemaker_tfs import RequestError
import helper, vendored

calls = 0

def handler(data, context):
    return globals()[context.custom_attributes.split(",")[0]](data, context)

def fields(data, context):
    assert isinstance(context, tuple) and isinstance(context.channel, grpc.Channel)
    found = context._replace(channel=None)._asdict()
    return json.dumps(found | {"imports": [helper.NAME, vendored.NAME]}), "application/json"

def rest(data, context):
    return requests.post(context.rest_uri, data=data.read()).content, context.accept_header

def stubs(data, context):
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
    request = predict_pb2.PredictRequest(model_spec={"name": "affine"})
    request.inputs["x"].CopyFrom(tf.make_tensor_proto([2.0]))
    reply = prediction_service_pb2_grpc.PredictionServiceStub(context.channel).Predict(request, 30)
    return str(reply.outputs["y"].float_val[0]), "text/plain"

def arrays(data, context):
    outputs = context.predict({"x": np.array([2.0])}, model_name=data.read().decode() or None)
    return str(outputs["y"].tolist()), "text/plain", "answered=yes"

def stream(data, context):
    def pieces(path):
        yield "first"
        while not os.path.exists(path):
            time.sleep(0.02)
        if os.path.isdir(path):
            raise ValueError("too late for a status")
        yield b"second"
    return pieces(data.read().decode()), "text/plain"

def count(data, context):
    global calls
    before = calls
    sum(range(200_000))  # a thread would be interrupted here
    calls = before + 1
    return str(calls), "text/plain"

def compute(data, context):
    path = data.read().decode()
    open(path + ".started", "w").close()
    while not os.path.exists(path):
        pass
    return "done", "text/plain"

def crash(data, context): os._exit(1)
def refuses(data, context): raise RequestError("no thanks", 422)
def falcon_error(data, context): raise falcon.HTTPConflict(description="taken")
def fails(data, context): raise ValueError("broken")
def lacks_key(data, context): return {}["rows"]
def exits(data, context): raise SystemExit("bye")
def no_tuple(data, context): return "body"
def injects(data, context): return "", "text/plain\\r\\nX-Evil: 1"
def stream_refuses(data, context): return (refuses(data, context) for _ in "x"), "text/plain"
"""


def with_script(folder, source, model="affine", name="inference.py"):
    copy_model(model, folder / model)
    write(folder / "code" / name, source)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = with_script(tmp_path_factory.mktemp("scripted"), HANDLER)
    write(root / "code/helper.py", "NAME = 'helper'")
    write(root / "code/lib/vendored.py", "NAME = 'vendored'")
    write(root / "code/requirements.txt", "not-installed-because-lib-exists")
    with Server(root).ready() as server:
        yield server
    assert not list(root.rglob("__pycache__"))


def test_the_whole_context(server):
    found = server.post(
        "/invocations", data="abc", headers={ATTRIBUTES: "fields", "Accept": None}
    ).json()
    assert found.pop("rest_uri").endswith("/v1/models/affine:predict")
    assert found.pop("grpc_port").isdigit()
    assert found == {
        **dict.fromkeys(("model_name", "model_version", "method", "channel")),
        **dict.fromkeys(("request_content_type", "accept_header"), "application/json"),
        "custom_attributes": "fields",
        "content_length": 3,
        "timeout": 60,
        "imports": ["helper", "vendored"],
    }
    named = server.invoke(
        "", "a/b; c=d", "fields,tfs-model-name=a b?,tfs-model-version=1,tfs-method=regress"
    ).json()
    assert named["rest_uri"].endswith("/v1/models/a%20b%3F/versions/1:regress")
    assert (named["model_version"], named["request_content_type"]) == ("1", "a/b; c=d")


def test_a_script_calls_its_worker(server):
    found = server.invoke("", attributes="fields").json()
    connections = [c for worker in server.workers() for c in worker.net_connections()]
    listening = {c.laddr.port for c in connections if c.status == "LISTEN"}
    assert {int(found["grpc_port"]), urlsplit(found["rest_uri"]).port} < listening


def test_three_ways_to_the_model(server):
    assert server.predict([2], "rest,tfs-model-version=1") == [3]
    assert server.invoke("", attributes="stubs").text == "4.0"
    reply = server.invoke("", attributes="arrays,tfs-model-version=1")
    assert (reply.text, reply.headers[ATTRIBUTES]) == ("[3.0]", "answered=yes")
    assert server.invoke("nope", attributes="arrays").status_code == 404


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("refuses", 422, "no thanks"),
        ("stream_refuses", 422, "no thanks"),
        ("falcon_error", 409, "taken"),
        ("exits", 500, "bye"),
        ("no_tuple", 500, "must return (body, content_type)"),
        ("injects", 500, "visible ASCII"),
    ],
)
def test_errors(server, function, status, message):
    reply = server.invoke("", attributes=function)
    assert reply.status_code == status and message in reply.json()["error"]


def test_only_a_key_error_gains_its_type(server):
    replies = [server.invoke("", attributes=name) for name in ("fails", "lacks_key")]
    assert [(reply.status_code, reply.json()["error"]) for reply in replies] == [
        (500, "broken"),
        (500, "KeyError: 'rows'"),
    ]


def test_streaming(server, tmp_path):
    chunks = server.invoke(str(tmp_path / "go"), attributes="stream", stream=True).iter_content(
        None
    )
    assert next(chunks) == b"first"
    (tmp_path / "go").touch()
    assert list(chunks) == [b"second"]
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        server.invoke(str(tmp_path), attributes="stream")
    runtime = boto3.client("sagemaker-runtime", endpoint_url=server.url)
    events = runtime.invoke_endpoint_with_response_stream(
        EndpointName="e", Body=str(tmp_path / "go"), CustomAttributes="stream"
    )
    assert [event["PayloadPart"]["Bytes"] for event in events["Body"]] == [b"first", b"second"]
    eventually(lambda: server.metric("requests_in_flight") == 0)


def test_a_script_that_is_not_thread_safe_stays_correct(server):
    counts = in_parallel(lambda _: int(server.invoke("", attributes="count").text), range(40))
    assert sorted(counts) == list(range(1, 41))


def test_ping_answers_while_a_script_computes(server, tmp_path):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.invoke, str(tmp_path / "go"), attributes="compute")
        eventually((tmp_path / "go.started").exists)
        assert server.ping() == 200
        (tmp_path / "go").touch()
        assert reply.result().text == "done"


def test_a_script_that_dies_comes_back(server):
    assert server.invoke("", attributes="crash").status_code == 503
    eventually(lambda: server.invoke("", attributes="fields").ok)
    assert server.metric("restarts_total", process="script") == 1


@pytest.mark.parametrize("worker_class", ["gevent", "sync"])
def test_a_script_that_never_returns_is_replaced(serve, tmp_path, worker_class):
    root = with_script(tmp_path, HANDLER.replace("import helper, vendored", ""))
    server = serve(
        root, SAGEMAKER_TFS_TIMEOUT_SECONDS=2, SAGEMAKER_GUNICORN_WORKER_CLASS=worker_class
    )
    assert server.invoke(str(tmp_path / "never"), attributes="compute").status_code == 504
    assert eventually(lambda: server.invoke("", attributes="count").ok)
    assert "a handler blocked it for 4 s" in server.log


def test_in_batch_transform_a_blocked_script_is_replaced_once_its_client_leaves(serve, tmp_path):
    root = with_script(tmp_path, HANDLER.replace("import helper, vendored", ""))
    server = serve(root, SAGEMAKER_BATCH="true", SAGEMAKER_TFS_SCRIPT_GRACE_SECONDS=0.5)
    with closing(HTTPConnection("127.0.0.1", server.port)) as client:
        client.request("POST", "/invocations", str(tmp_path / "never"), {ATTRIBUTES: "compute"})
        eventually((tmp_path / "never.started").exists)
    eventually(lambda: "a handler blocked it for 2.5 s" in server.log)
    assert eventually(lambda: server.invoke("", attributes="count")).text == "1"


def test_a_client_that_leaves_neither_frees_its_slot_nor_kills_the_script(serve, tmp_path):
    source = """
import os, time
def handler(data, context):
    if path := data.read().decode():
        open(path + ".started", "w").close()
        while not os.path.exists(path):
            time.sleep(0.02)
    return str(os.getpid()), "text/plain"
"""
    limits = {"SAGEMAKER_TFS_MAX_RUNNING_REQUESTS": 1, "SAGEMAKER_TFS_MAX_WAITING_REQUESTS": 0}
    server = serve(with_script(tmp_path, source), SAGEMAKER_GUNICORN_WORKERS=1, **limits)
    process = int(server.invoke("").text)
    with closing(HTTPConnection("127.0.0.1", server.port)) as client:
        client.request("POST", "/invocations", str(tmp_path / "go"))
        eventually((tmp_path / "go.started").exists)
    eventually(lambda: server.metric("requests_total", status="499"))
    refused = server.invoke("")
    assert refused.status_code == 429, (refused.text, server.log)
    (tmp_path / "go").touch()
    assert eventually(lambda: server.invoke("")).text == str(process)


def test_both_handlers(serve, tmp_path):
    source = """
import json, numpy as np, requests
def input_handler(data, context):
    if context.request_content_type == "image/raw":
        return np.frombuffer(data.read(), np.uint8).reshape(1, 633, 1333, 3)
    return data.read().decode()
def output_handler(response, context):
    assert isinstance(response, requests.Response) and response.ok
    return json.dumps({"wrapped": response.json()}), context.accept_header
"""
    server = serve(with_script(tmp_path, source, "image"), SAGEMAKER_GUNICORN_WORKERS=2)
    reply = server.invoke(bytes([1, 2, 3]) * 633 * 1333, "image/raw", accept="x/y")
    assert (reply.json(), reply.headers["Content-Type"]) == (
        {"wrapped": {"predictions": [[1, 2, 3]]}},
        "x/y",
    )
    assert server.invoke({"instances": [[[[1, 2, 3]]]]}).json() == reply.json()
    skipped = server.invoke({"instances": [1]})
    assert (skipped.status_code, list(skipped.json())) == (400, ["error"])
    assert len(server.scripts()) == 2


def test_output_handler_alone_named_by_sagemaker_program(serve, tmp_path):
    source = """
def output_handler(response, context):
    return str(response.json()["predictions"]), "text/plain"
"""
    server = serve(with_script(tmp_path, source, name="predict.py"), SAGEMAKER_PROGRAM="predict.py")
    assert server.invoke("2\n4", "text/csv").text == "[4.0, 5.0]"


@pytest.mark.parametrize("folder", ["code", "code/lib"])
def test_requirements_cannot_break_the_server(serve, tmp_path, folder):
    source = """
import json, numpy
def output_handler(response, context):
    return json.dumps([numpy.__version__, response.json()["predictions"]]), "application/json"
"""
    root = with_script(tmp_path, source)
    wheels = [
        write_wheel(root / folder, "numpy", "__version__ = '0.1'", "0.1"),
        write_wheel(root / folder, "protobuf", "", "0.1"),
        write_wheel(root / folder, "falcon", "raise ImportError", "0.1"),
    ]
    write(
        root / folder / "requirements.txt", "".join(f"./{w.name}\n" for w in wheels) + "requests\n"
    )
    server = serve(root, PIP_NO_INDEX=1, SAGEMAKER_GUNICORN_WORKERS=2)
    assert server.invoke("2", "text/csv").json() == ["0.1", [4]]
    assert server.log.count("Successfully installed") == 1


@pytest.mark.parametrize(
    ("source", "requirements", "cause"),
    [
        ("import missing_module", None, "No module named 'missing_module'"),
        ("def handler(:", None, "line 1: SyntaxError"),
        ("x = 1", None, "must define a function named handler"),
        ("", "no-such-package==1", "no-such-package"),
    ],
)
def test_a_bad_script_fails_the_start(launch, tmp_path, source, requirements, cause):
    root = with_script(tmp_path, source)
    if requirements:
        write(root / "code/requirements.txt", requirements)
    assert cause in launch(root, PIP_NO_INDEX=1).failure()
