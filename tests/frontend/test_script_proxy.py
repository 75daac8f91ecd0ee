"""With batching on, every way from a script to the model leads through the workers' batcher."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.samples import export
from tests.support.servers import Server, eventually, flags_of, in_parallel, write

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
    root = tmp_path_factory.mktemp("stand_in")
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


def test_calls_go_on_while_the_server_drains(server, tmp_path):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, server, "later", str(tmp_path / "go"))
        eventually((tmp_path / "go.started").exists)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.invoke("[]", attributes="arrays").status_code == 503)
        (tmp_path / "go").touch()
        assert answer.result() == [[[2]]] * 3
