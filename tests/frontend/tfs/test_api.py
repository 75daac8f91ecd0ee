"""TF Serving's REST and gRPC APIs."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from sagemaker_tfs.frontend.tfs import rpc as tfs_grpc
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import ModelVersion
from sagemaker_tfs.protos import health, serving
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.table import (
    EngineAddress,
    ModelEntry,
    ModelTable,
    SharedTable,
    VersionEntry,
)
from tests.support.replay import replay
from tests.support.samples import signature
from tests.support.servers import DATA


def test_tf_serving_corpora(server):
    assert replay(DATA / "tfs_rest.jsonl", server.url) == (123, 123)
    assert replay(DATA / "tfs_grpc.jsonl", server.address) == (43, 43)


def test_the_same_api_is_under_tfs_as_on_aws(server):
    assert replay(DATA / "tfs_rest.jsonl", f"{server.url}/tfs") == (123, 123)
    for path in ("/tfs", "/tfs/ping", "/tfs/tfs/v1/models/affine", "/tfsv1/models/affine"):
        assert server.get(path).status_code == 404


def test_multi_inference_over_http(server):
    tasks = [
        {"signature_name": "classify", "method": "classify"},
        {"signature_name": "regress_twice", "method": "regress"},
    ]
    body = {"tasks": tasks, "context": {"x": 2.0}, "examples": [{}]}
    expected = {"results": [[[["up", 3.0], ["down", -3.0]]], [6.0]]}
    assert (
        server.invoke(body, attributes="tfs-method=multi-inference,tfs-model-version=1").json()
        == expected
    )
    assert (
        server.post("/v1/models/affine/labels/stable:multi-inference", json=body).json() == expected
    )
    assert (
        server.invoke(body | {"tasks": [{}]}, attributes="tfs-method=multi-inference").status_code
        == 400
    )


def test_fields_that_we_do_not_know_survive_forwarding():
    """No engine shows what it was sent, so a plain gRPC server stands in for one."""
    request = predict_pb2.PredictRequest(model_spec={"name": "m"}, client_id=b"kept")
    request.inputs["x"].CopyFrom(tf.make_tensor_proto([1.0]))
    received = []

    def record(data, _):
        received.append(predict_pb2.PredictRequest.FromString(data))
        return b"\xf8\x07\x01"  # field 127

    engine = grpc.server(ThreadPoolExecutor(1))
    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(record)}
    engine.add_registered_method_handlers("tensorflow.serving.PredictionService", handlers)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        address = EngineAddress(1, f"{name}/grpc")
        engine.add_insecure_port(f"unix:{address.socket}")
        engine.start()
        table = SharedTable(Path(name))
        entry = ModelEntry(
            "m", "", {1: VersionEntry(1, frozenset())}, {}, (address,), False, None, ""
        )
        table.publish(ModelTable("serving", None, {"m": entry}))
        client = EngineClient(table, InFlight(Path(name), 1), 1)
        model = ModelVersion("m", 1, {"serving_default": signature(x=("float32", None))}, None)
        client.metadata = lambda *_: model
        ours = serving.PredictRequest.FromString(request.SerializeToString())
        reply = tfs_grpc.predict(Inference(client, Limits()), ours, RequestContext(30))
    engine.stop(0)
    assert received[0].client_id == b"kept"
    assert reply.SerializeToString().endswith(b"\xf8\x07\x01")


def test_a_few_bytes_cannot_ask_for_gigabytes(server):
    request = predict_pb2.PredictRequest(model_spec={"name": "affine"})
    request.inputs["x"].CopyFrom(tf.make_tensor_proto(1.0, shape=[200_000_000]))
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 30)
    assert "takes 200000000 values, got 1" in caught.value.details()


def test_health_and_no_config_reload(server):
    with grpc.insecure_channel(server.address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"", 10) == b"\x08\x01"  # status: SERVING
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        assert (
            next(
                watch(
                    health.HealthCheckRequest(service="PredictionService").SerializeToString(), 10
                )
            )
            == b"\x08\x01"
        )
        stub = model_service_pb2_grpc.ModelServiceStub(channel)
        with pytest.raises(grpc.RpcError) as caught:
            stub.HandleReloadConfigRequest(model_management_pb2.ReloadConfigRequest(), 10)
        assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
