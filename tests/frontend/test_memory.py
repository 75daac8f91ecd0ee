"""Small requests that would take gigabytes, against a server with a small budget."""

import gzip
import threading

import grpc
import numpy as np
import pytest

from sagemaker_tfs.formats import examples
from sagemaker_tfs.protos import kserve, serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import tensor_proto
from sagemaker_tfs.transport.grpc_client import UNLIMITED_MESSAGES
from tests.support.greedy import example
from tests.support.samples import npy
from tests.support.servers import MODELS, Server, in_parallel

BUDGET = "SAGEMAKER_TFS_REQUEST_MEMORY_MB"
PREDICTION = "/tensorflow.serving.PredictionService/"
NPY = "application/x-npy"
ECHO, AFFINE = "tfs-model-name=echo", "tfs-model-name=affine"


@pytest.fixture(scope="module")
def server():
    with Server(MODELS, grpc=True, SAGEMAKER_GUNICORN_WORKERS=1, **{BUDGET: 64}).ready() as running:
        yield running


def call(server, method, request):
    with grpc.insecure_channel(server.address, UNLIMITED_MESSAGES) as channel:
        return channel.unary_unary(method)(request.SerializeToString(), timeout=60)


def assert_too_large(reply, cause):
    assert reply.status_code == 413, reply.text[:200]
    assert BUDGET in reply.json()["error"]
    assert cause in reply.json()["error"]


def test_gzip_bodies_share_the_budget(server):
    def send(body):
        return server.invoke(body, "application/x-npy", ECHO, headers={"Content-Encoding": "gzip"})

    assert_too_large(send(gzip.compress(bytes(100 << 20), 1)), "the decompressed body")
    (worker,) = server.workers()
    before = worker.memory_info().rss
    replies = in_parallel(send, [gzip.compress(bytes(7 << 20))] * 26, threads=26)
    assert {reply.status_code for reply in replies} == {400}  # Zeros are no .npy file.
    assert worker.memory_info().rss - before < 200 << 20
    assert send(gzip.compress(npy([1.0]))).json() == {"predictions": [1.0]}


@pytest.mark.parametrize("method", ["classify", "regress", "multi-inference"])
def test_a_context_is_counted_for_each_example(server, method):
    tasks = [{"signature_name": "regress", "method": "regress"}]
    named = {"tasks": tasks} if method == "multi-inference" else {"signature_name": method}
    body = {"context": {"x": 2.0, "pad": "a" * 10_000}, "examples": [{}] * 5000, **named}
    path = f"/v1/models/affine:{method}"
    assert_too_large(server.post(path, json=body), "'context'")
    assert_too_large(server.invoke(body, None, f"{AFFINE},tfs-method={method}"), "'context'")
    assert "4.0" in server.post(path, json=body | {"examples": [{}]}).text


@pytest.mark.parametrize("method", ["Classify", "Regress", "MultiInference"])
def test_a_context_is_counted_over_grpc(server, method):
    def request(records):
        spec = {
            "name": "affine",
            "signature_name": "classify" if method == "Classify" else "regress",
        }
        shared = examples.to_example({"x": 2.0, "pad": "a" * 100_000}, "")
        data = {"example_list_with_context": {"context": shared, "examples": records}}
        if method != "MultiInference":
            return serving.RegressionRequest(model_spec=spec, input=data)  # the same on the wire
        task = {"model_spec": spec, "method_name": "tensorflow/serving/regress"}
        return serving.MultiInferenceRequest(tasks=[task], input=data)

    assert call(server, PREDICTION + method, request([example(y=1)]))
    with pytest.raises(grpc.RpcError, match="'context' for each of the 40000"):
        call(server, PREDICTION + method, request([b""] * 40_000))
    with pytest.raises(grpc.RpcError, match="record 1: expected a serialized"):
        call(server, PREDICTION + method, request([b"", b"\xff"]))


def test_a_repeated_string_is_counted_each_time(server):
    request = serving.PredictRequest(model_spec={"name": "encoded"})
    tensor = request.inputs["image_bytes"]
    tensor.MergeFrom(tf.TensorProto(dtype=tf.DT_STRING, string_val=[b"a" * 1000]))
    tensor.tensor_shape.dim.add(size=100_000)
    with pytest.raises(grpc.RpcError, match="the repeats"):
        call(server, PREDICTION + "Predict", request)


def test_empty_rows_are_counted(server):
    shape = [2**28, 0]
    assert_too_large(server.invoke(npy(np.ones(shape)), "application/x-npy", ECHO), "empty rows")
    entry = {"name": "x", "datatype": "FP32", "shape": shape}
    reply = server.post("/v2/models/echo/infer", json={"inputs": [entry | {"data": []}]})
    assert_too_large(reply, "empty rows")
    request = kserve.ModelInferRequest(model_name="echo", inputs=[entry])
    with pytest.raises(grpc.RpcError, match="empty rows"):
        call(server, "/inference.GRPCInferenceService/ModelInfer", request)


def test_kserve_json_is_counted(server):
    entry = {"name": "x", "datatype": "FP32", "shape": [10_000_000], "data": [1] * 10_000_000}
    reply = server.post("/v2/models/echo/infer", json={"inputs": [entry]})
    assert_too_large(reply, "the body")


def test_large_requests_take_turns_on_every_protocol(server):
    values = np.arange(1_500_000, dtype=np.float32)  # Only one such request fits at a time.
    body, request = npy(values), serving.PredictRequest(model_spec={"name": "echo"})
    tensor_proto.fill_typed(request.inputs["x"], values)

    def send(kind):
        if kind == "grpc":
            return values.tobytes() in call(server, PREDICTION + "Predict", request)
        data = {"plain": body, "chunked": iter([body]), "gzip": gzip.compress(body, 1)}[kind]
        headers = {"Content-Encoding": "gzip"} if kind == "gzip" else {}
        return server.invoke(data, NPY, ECHO, NPY, headers=headers).content == body

    assert in_parallel(send, ["plain", "chunked", "gzip", "grpc"] * 6, threads=24) == [True] * 24


def test_grpc_callers_that_send_nothing_keep_no_other_from_being_read(server):
    request = serving.GetModelStatusRequest(model_spec={"name": "echo"})
    method, silence = "/tensorflow.serving.ModelService/GetModelStatus", threading.Event()
    with grpc.insecure_channel(server.address) as channel:
        silent = [channel.stream_unary(method).future(iter(silence.wait, True)) for _ in range(4)]
        assert channel.unary_unary(method)(request.SerializeToString(), timeout=60)
        assert not any(each.done() for each in silent)
        silence.set()
