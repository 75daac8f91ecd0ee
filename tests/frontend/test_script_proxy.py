"""Every way from a script to a model leads through its worker."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.samples import export
from tests.support.servers import (
    ATTRIBUTES,
    Server,
    copy_model,
    eventually,
    flags_of,
    in_parallel,
    write,
)

PORTS = range(18_200, 18_400)
SCRIPT = """
import json, os, time
import grpc, numpy as np, requests
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto

def handler(data, context):
    answer = globals()[context.custom_attributes](json.load(data), context)
    return json.dumps(answer), "application/json"

def arrays(rows, context):
    return context.predict(np.array(rows, np.float32))["y"].tolist()

def rest(rows, context):
    return requests.post(context.rest_uri, json={"inputs": rows}).json()["outputs"]

def channel(rows, context, channel=None):
    request = serving.PredictRequest(model_spec={"name": "double"})
    tensor_proto.fill_typed(request.inputs["x"], np.array(rows, np.float32))
    call = (channel or context.channel).unary_unary("/tensorflow.serving.PredictionService/Predict")
    reply = serving.PredictResponse.FromString(call(request.SerializeToString(), 60))
    return tensor_proto.to_array("y", reply.outputs["y"], 1000).tolist()

def port(rows, context):
    with grpc.insecure_channel(f"localhost:{context.grpc_port}") as own:
        return channel(rows, context, own)

def others(_, context):
    model = context.rest_uri.removesuffix(":predict")
    replies = [requests.get(model), requests.get(model + "/metadata"), requests.get(model + "x")]
    replies.append(requests.post(model.replace("v1/models/double", "invocations")))
    return [[reply.status_code, list(reply.json())[0]] for reply in replies]

def huge(_, context):
    reply = requests.post(context.rest_uri, data=bytes(70_000_000))
    return [reply.status_code, reply.json()["error"]]

def later(path, context):
    open(path + ".started", "w").close()
    while not os.path.exists(path):
        time.sleep(0.02)
    return [way([[1]], context) for way in (arrays, rest, channel)]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("proxy")
    export(root / "double/1", {"serving_default": (lambda x: {"y": 2 * x}, "float32", None)})
    write(root / "code/inference.py", SCRIPT)
    with Server(
        root,
        SAGEMAKER_TFS_ENABLE_BATCHING="true",
        SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS=50_000,
        SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=4,  # all taken by the requests that make the calls
        SAGEMAKER_SAFE_PORT_RANGE=f"{PORTS[0]}-{PORTS[-1]}",
        SAGEMAKER_GUNICORN_WORKER_CLASS="gthread",
        SAGEMAKER_GUNICORN_THREADS=4,
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_REQUEST_MEMORY_MB=64,
    ).ready() as server:
        yield server


def ask(server, way, value):
    reply = server.invoke(json.dumps(value), attributes=way)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize("way", ["arrays", "rest", "channel", "port"])
def test_mixed_lengths_and_zero_rows(server, way):
    counted, batched = server.metric("requests_total"), server.metric("batch_size_sum")
    bodies = [[list(range(1, 2 + n % 5))] if n % 8 else [] for n in range(32)]
    answers = in_parallel(lambda rows: ask(server, way, rows), bodies, 16)
    assert answers == [[[2 * x for x in row] for row in rows] for rows in bodies]
    assert server.metric("requests_total") - counted == 32
    assert server.metric("batch_size_sum") - batched == 28
    assert "enable_batching" not in flags_of(server.engines()[0])


def test_the_ports_are_private_and_serve_only_tf_servings_api(server):
    assert ask(server, "others", None) == [
        [200, "model_version_status"],
        [200, "model_spec"],
        [404, "error"],
        [400, "error"],
    ]
    listening = [c for c in server.workers()[0].net_connections() if c.status == psutil.CONN_LISTEN]
    opened = [c.laddr for c in listening if c.laddr.port != server.port]
    assert len(opened) == 2
    assert all(ip.endswith("127.0.0.1") and port in PORTS for ip, port in opened)


def test_a_call_is_within_the_memory_for_requests(server):
    status, message = ask(server, "huge", None)
    assert status == 413 and "body" in message and "SAGEMAKER_TFS_REQUEST_MEMORY_MB" in message


VERSIONS = """
import json, os, time
import numpy as np, requests
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto

def handler(data, context):
    if path := data.read().decode():
        open(path + ".started", "w").close()
        while not os.path.exists(path):
            time.sleep(0.02)
    other = context.rest_uri.partition("/v1/")[0] + "/v1/models/other:predict"
    found = [post(context.rest_uri), call(context, "own"), context.predict([[0]])["y"].item()]
    return json.dumps({"own": found, "other": [post(other), call(context, "other")]}), None

def post(uri):
    return requests.post(uri, json={"instances": [[0]]}).json()["predictions"][0][0]

def call(context, name):
    request = serving.PredictRequest(model_spec={"name": name})
    tensor_proto.fill_typed(request.inputs["x"], np.zeros((1, 1), np.float32))
    method = context.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    reply = method.future(request.SerializeToString(), 60, metadata=[("a", "b")]).result()
    return serving.PredictResponse.FromString(reply).outputs["y"].float_val[0]
"""


def test_calls_keep_the_requests_version_and_follow_another_models_weights(serve, tmp_path):
    """For 0, version 1 of each model gives 2, and version 2 gives 3."""
    root = tmp_path / "models"
    copy_model("affine/1", root / "own/1")
    write(copy_model("affine", root / "other") / "serving.toml", "[traffic]\n1 = 100\n2 = 0")
    write(root / "code/inference.py", VERSIONS)
    server = serve(
        root,
        "--watch",
        SAGEMAKER_TFS_DEFAULT_MODEL_NAME="own",
        SAGEMAKER_GUNICORN_WORKER_CLASS="gthread",
        SAGEMAKER_GUNICORN_THREADS=2,
    )
    old, new = ({"own": [y] * 3, "other": [2] * 2} for y in (2, 3))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.invoke, str(tmp_path / "go"))
        eventually((tmp_path / "go.started").exists)
        copy_model("affine/2", tmp_path / "draft").rename(root / "own/2")
        eventually(lambda: server.invoke("").json() == new)
        (tmp_path / "go").touch()
        assert waiting.result().json() == old
    assert server.invoke("", attributes="tfs-model-version=1").json() == old
    write(root / "own/serving.toml", "[traffic]\n1 = 50\n2 = 50")
    eventually(lambda: server.invoke("").json() == old)
    for reply in (server.invoke("") for _ in range(20)):
        assert reply.json() == (old if reply.headers[ATTRIBUTES].endswith("=1") else new)


def test_calls_go_on_while_the_server_drains(server, tmp_path):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, server, "later", str(tmp_path / "go"))
        eventually((tmp_path / "go.started").exists)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.invoke("[]", attributes="arrays").status_code == 503)
        (tmp_path / "go").touch()
        assert answer.result() == [[[2]]] * 3
