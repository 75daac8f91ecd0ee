"""What becomes of work whose client has gone, or whose deadline has passed."""

import shutil
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from sagemaker_tfs.protos import serving
from tests.support.samples import export_counter
from tests.support.servers import MODELS, Server, copy_model, eventually, in_parallel

PREDICT = "/tensorflow.serving.PredictionService/Predict"
SLOW_VERSION = "counter,tfs-model-version=1"  # Only a request to the same model waits for it.
JSON, CSV = '{"instances": [%s]}', "%s"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("abandoned")
    export_counter(root / "counter/2")  # answers with the number of its runs
    shutil.copytree(MODELS / "slow/1", root / "counter/1")
    for name in ("slow", "affine"):
        copy_model(name, root / name)
    return root


@pytest.fixture(scope="module")
def server(models):
    variables = {"SAGEMAKER_GUNICORN_WORKERS": 1, "SAGEMAKER_TFS_MAX_RUNNING_REQUESTS": 1}
    with Server(models, grpc=True, **variables).ready() as server:
        yield server


def send(server, model, body):
    client = socket.create_connection(("127.0.0.1", server.port), 60)
    kind = "application/json" if body.startswith("{") else "text/csv"
    head = f"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: {kind}\r\nConnection: close"
    named = f"X-Amzn-SageMaker-Custom-Attributes: tfs-model-name={model}"
    client.sendall(f"{head}\r\n{named}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return client


def rpc(model, name, value):
    request = serving.PredictRequest(model_spec={"name": model})
    request.inputs[name].dtype = 1
    request.inputs[name].tensor_shape.dim.add(size=1)
    request.inputs[name].float_val.append(value)
    return request.SerializeToString()


def in_flight(server, count):
    eventually(lambda: server.metric("requests_in_flight") == count)


def runs(server):
    return server.predict([0], "tfs-model-name=counter")[0]


def test_waiting_requests_whose_clients_left_never_run(server):
    before, gone = runs(server), server.metric("requests_total", status="499")
    with send(server, SLOW_VERSION, JSON % 6), grpc.insecure_channel(server.address) as channel:
        in_flight(server, 1)
        closing, resetting = send(server, "counter", JSON % 0), send(server, "counter", CSV % 0)
        call = channel.unary_unary(PREDICT).future(rpc("counter", "x", 0), 60)
        in_flight(server, 4)
        resetting.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        closing.close(), resetting.close(), call.cancel()
        eventually(lambda: server.metric("requests_total", status="499") == gone + 3)
        assert runs(server) == before + 1


def test_a_grpc_call_that_expires_while_it_waits_never_runs(server):
    before = runs(server)
    with send(server, SLOW_VERSION, JSON % 2), grpc.insecure_channel(server.address) as channel:
        in_flight(server, 1)
        for seconds in (0.3, 0.01, 0.001):
            with pytest.raises(grpc.RpcError, match="DEADLINE"):
                channel.unary_unary(PREDICT)(rpc("counter", "x", 0), seconds)
        assert runs(server) == before + 1


def test_work_that_the_engine_goes_on_with_keeps_its_slot(server):
    server.predict([0], f"tfs-model-name={SLOW_VERSION}")
    sent = time.monotonic()
    with send(server, SLOW_VERSION, JSON % 4):
        in_flight(server, 1)
    in_flight(server, 0)
    assert runs(server)
    assert time.monotonic() - sent >= 4  # the least that the model takes


def test_a_client_that_has_only_finished_sending_gets_its_answer(server):
    with send(server, "slow", JSON % 1) as client:
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read().replace(b" ", b"").endswith(b"[true]}")


def test_a_crowd_that_times_out_leaves_no_backlog_in_the_engine(serve, models):
    server = serve(
        models,
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_TIMEOUT_SECONDS=4,
        SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=4,
    )
    with ExitStack() as stack:
        clients = [stack.enter_context(send(server, "slow", JSON % 100)) for _ in range(150)]
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 504"}
    assert in_parallel(lambda x: server.predict([x], "tfs-model-name=affine"), [2] * 4) == [[4]] * 4


def test_a_cold_load_holds_no_slot(serve, tmp_path):
    copy_model("affine", tmp_path / "warm")
    gate = tmp_path / "may load"
    script = copy_model("affine", tmp_path / "cold") / "code/inference.py"
    script.parent.mkdir()
    script.write_text(
        f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
        "def input_handler(data, context): return data.read()"
    )
    server = serve(
        tmp_path,
        SAGEMAKER_MULTI_MODEL="true",
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=1,
    )

    def invoke(model):
        headers = {"X-Amzn-SageMaker-Target-Model": model}
        return server.invoke(JSON % 2, path="/endpoints/e/invocations", headers=headers)

    assert invoke("warm").ok
    with ThreadPoolExecutor(1) as pool:
        cold = pool.submit(invoke, "cold")
        eventually(server.scripts)
        assert invoke("warm").json() == {"predictions": [4]} and not cold.done()
        gate.touch()
        assert cold.result().json() == {"predictions": [4]}
