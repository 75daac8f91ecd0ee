"""TF Serving's API, KServe v2 and the binary bodies, through their real clients."""

import io
import json
import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import grpc
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from PIL import Image
from tensorflow_serving.apis import (
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from sagemaker_tfs.api import tfs_grpc
from sagemaker_tfs.api.inference import Inference
from sagemaker_tfs.backend.balancing import Load
from sagemaker_tfs.backend.client import EngineClient
from sagemaker_tfs.backend.interface import ModelVersion, Trace
from sagemaker_tfs.backend.table import EngineAddress, ModelEntry, SharedTable, Table, VersionEntry
from sagemaker_tfs.codecs.json_tensors import Rules
from sagemaker_tfs.protos import health, serving
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from tests.support.replay import replay
from tests.support.samples import export, image_file, npy, npz, signature, tfrecords
from tests.support.servers import DATA, MODELS, Server, copy_model, write

ROWS = np.array([[1, 2, 3, 4], [0.5, 0, 0, 1]], np.float32)
SCORES = [[30, -2], [4.5, 0.25]]
TRITON = "application/vnd.sagemaker-triton.binary+json;json-header-size="


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = copy_model(".", tmp_path_factory.mktemp("models") / "all")
    write(root / "affine/labels.json", '{"stable": 1, "canary": 2}')
    echo = {
        d.kserve: (lambda x: {"y": tf.identity(x)}, d.name, [None]) for d in dtypes.ALL if d.kserve
    }
    export(root / "types/1", echo)
    with Server(root, grpc=True, SAGEMAKER_GUNICORN_WORKERS=2).ready() as server:
        yield server


@pytest.fixture(scope="module")
def multi_model_server():
    with Server(MODELS, grpc=True, SAGEMAKER_MULTI_MODEL="true").ready() as server:
        assert server.load("tabular", MODELS / "tabular").ok
        yield server


@pytest.fixture(params=[triton_http, triton_grpc], ids=["http", "grpc"])
def triton(request, server):
    client = request.param.InferenceServerClient(
        server.address if request.param is triton_grpc else f"127.0.0.1:{server.port}"
    )
    yield request.param, client
    client.close()


def tensor(module, name, array, datatype=None, **options):
    result = module.InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    result.set_data_from_numpy(array, **options)
    return result


def test_tf_serving_corpora(server):
    assert replay(DATA / "tfs_rest.jsonl", server.url) == (123, 123)
    assert replay(DATA / "tfs_grpc.jsonl", server.address) == (43, 43)


@pytest.mark.parametrize("fixture", ["server", "multi_model_server"])
def test_one_tensor_through_every_protocol(request, fixture):
    server = request.getfixturevalue(fixture)
    path = "/invocations" if fixture == "server" else "/models/tabular/invoke"

    def invoke(body, kind=None, accept=None):
        return server.invoke(body, kind, "tfs-model-name=tabular", accept, path)

    rows = ROWS.tolist()
    v2 = {"inputs": [{"name": "features", "shape": [2, 4], "datatype": "FP32", "data": rows}]}
    got = {
        "rows": invoke({"instances": rows}).json()["predictions"],
        "columns": invoke({"inputs": {"features": rows}}).json()["outputs"],
        "bare": invoke(rows).json()["predictions"],
        "lines": invoke("\n".join(map(json.dumps, rows)), "application/jsonlines").json()[
            "predictions"
        ],
        "csv": np.loadtxt(
            io.StringIO(invoke("1,2,3,4\n.5,0,0,1", "text/csv", "text/csv").text), delimiter=","
        ),
        "npy": np.load(
            io.BytesIO(
                invoke(npy(ROWS.astype(float)), "application/x-npy", "application/x-npy").content
            )
        ),
        "npz": np.load(
            io.BytesIO(invoke(npz(features=ROWS), "application/x-npz", "application/x-npz").content)
        )["scores"],
        "v2 json": np.reshape(invoke(v2).json()["outputs"][0]["data"], (2, 2)),
        "tfs rest": server.predict(rows, path="/v1/models/tabular:predict"),
    }
    http = triton_http.InferenceServerClient(f"127.0.0.1:{server.port}")
    body, length = http.generate_request_body([tensor(triton_http, "features", ROWS)])
    reply = invoke(body, f"{TRITON}{length}")
    length = int(reply.headers["Content-Type"].removeprefix(TRITON))
    got["v2 binary"] = http.parse_response_body(reply.content, header_length=length).as_numpy(
        "scores"
    )
    for binary in (True, False):
        inputs = [tensor(triton_http, "features", ROWS, binary_data=binary)]
        outputs = [triton_http.InferRequestedOutput("scores", binary_data=binary)]
        got[f"v2 rest {binary}"] = http.infer("tabular", inputs, outputs=outputs).as_numpy("scores")
    bare = server.post(
        "/v2/models/tabular/infer",
        data=ROWS.tobytes(),
        headers={"Inference-Header-Content-Length": "0"},
    )
    got["v2 raw"] = np.frombuffer(bare.content[-16:], np.float32).reshape(2, 2)
    with triton_grpc.InferenceServerClient(server.address) as client:
        got["v2 grpc"] = client.infer("tabular", [tensor(triton_grpc, "features", ROWS)]).as_numpy(
            "scores"
        )
    predict = predict_pb2.PredictRequest(
        model_spec={"name": "tabular"}, inputs={"features": tf.make_tensor_proto(ROWS)}
    )
    with grpc.insecure_channel(server.address) as channel:
        response = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(predict, 30)
    got["tfs grpc"] = tf.make_ndarray(response.outputs["scores"])
    runtime = boto3.client("sagemaker-runtime", endpoint_url=server.url)
    target = (
        {"CustomAttributes": "tfs-model-name=tabular"}
        if fixture == "server"
        else {"TargetModel": "tabular.tar.gz"}
    )
    answer = runtime.invoke_endpoint(EndpointName="any", Body=json.dumps(rows), **target)
    got["boto3"] = json.load(answer["Body"])["predictions"]
    assert {name: np.asarray(value).tolist() for name, value in got.items()} == dict.fromkeys(
        got, SCORES
    )


def test_boto3_gets_model_errors_and_loads_on_first_use(multi_model_server):
    runtime = boto3.client("sagemaker-runtime", endpoint_url=multi_model_server.url)
    reply = runtime.invoke_endpoint(EndpointName="any", Body="2", TargetModel="affine.tar.gz")
    assert json.load(reply["Body"]) == {"predictions": [4.0]}
    with pytest.raises(runtime.exceptions.ModelError) as caught:
        runtime.invoke_endpoint(EndpointName="any", Body="[", TargetModel="affine.tar.gz")
    assert caught.value.response["OriginalStatusCode"] == 400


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
    address = EngineAddress(1, 0, engine.add_insecure_port("127.0.0.1:0"))
    engine.start()
    with tempfile.TemporaryDirectory() as name:
        table = SharedTable(Path(name))
        entry = ModelEntry(
            "m", "", {1: VersionEntry(1, frozenset())}, {}, (address,), False, None, ""
        )
        table.publish(Table("serving", None, {"m": entry}))
        client = EngineClient(table, Load(Path(name), 1), 1)
        model = ModelVersion("m", 1, {"serving_default": signature(x=("float32", None))}, None)
        client.metadata = lambda *_: model
        ours = serving.PredictRequest.FromString(request.SerializeToString())
        reply = tfs_grpc.predict(Inference(client, Rules(Limits())), ours, Trace(30))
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


def test_v2_metadata(triton):
    module, client = triton
    options = {"as_json": True} if module is triton_grpc else {}
    assert (
        client.is_server_live()
        and client.is_server_ready()
        and client.is_model_ready("affine", "1")
    )
    assert not client.is_model_ready("affine", "9") and not client.is_model_ready("nope")
    assert client.get_server_metadata(**options)["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("affine", **options)
    assert (metadata["versions"], metadata["platform"]) == (["1", "2"], "tensorflow_savedmodel")
    assert list(map(int, metadata["inputs"][0]["shape"])) == [-1, 1]


@pytest.mark.parametrize("datatype", dtypes.BY_KSERVE)
def test_v2_datatypes(triton, datatype):
    module, client = triton
    array = np.array(
        [b"", b"\xff\0"] if datatype == "BYTES" else [0, 1], dtypes.BY_KSERVE[datatype].numpy
    )
    assert (datatype == "BF16") == (array.dtype == ml_dtypes.bfloat16)
    result = client.infer(
        "types", [tensor(module, "x", array, datatype)], parameters={"signature_name": datatype}
    )
    assert result.as_numpy("y").tolist() == array.tolist()


def test_v2_outputs_compression_images_and_errors(triton):
    module, client = triton
    inputs = [tensor(module, name, np.ones(1, np.float32)) for name in "ab"]
    options = {"compression_algorithm": "gzip"}
    if module is triton_http:
        options = {
            "request_compression_algorithm": "deflate",
            "response_compression_algorithm": "gzip",
        }
    outputs = [module.InferRequestedOutput("d")]
    result = client.infer(
        "echo", inputs, outputs=outputs, parameters={"signature_name": "pair"}, **options
    )
    assert (result.as_numpy("c"), result.as_numpy("d").tolist()) == (None, [2])
    files = np.array(
        [image_file(Image.new("RGB", (size, 5), (size, 2, 3))) for size in (9, 20)], object
    )
    assert client.infer("image", [tensor(module, "pixels", files)]).as_numpy("mean").tolist() == [
        [9, 2, 3],
        [20, 2, 3],
    ]
    with pytest.raises(InferenceServerException, match=r"expected shape \[-1, 4\], got \[2, 3\]"):
        client.infer("tabular", [tensor(module, "features", ROWS[:, :3])])


def test_v2_streaming_survives_a_bad_request(server):
    replies = queue.Queue()
    with triton_grpc.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put((result, error)))
        for number, rows in enumerate((ROWS, ROWS[:, :3], ROWS)):
            client.async_stream_infer(
                "tabular", [tensor(triton_grpc, "features", rows)], request_id=str(number)
            )
        first, second, third = (replies.get(timeout=30) for _ in range(3))
    assert first[0].as_numpy("scores").tolist() == SCORES
    assert "expected shape" in str(second[1])
    assert third[0].get_response().id == "2"


def test_v2_typed_contents(server):
    def infer(datatype, raw=(), **contents):
        request = service_pb2.ModelInferRequest(model_name="types", raw_input_contents=raw)
        request.parameters["signature_name"].string_param = datatype
        request.inputs.add(name="x", datatype=datatype, shape=[1], contents=contents)
        with grpc.insecure_channel(server.address) as channel:
            try:
                return (
                    service_pb2_grpc.GRPCInferenceServiceStub(channel)
                    .ModelInfer(request, 30)
                    .raw_output_contents[0]
                )
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
                return error.details()

    assert infer("INT8", int_contents=[-1]) == b"\xff"
    assert infer("BYTES", bytes_contents=[b"a"]) == b"\1\0\0\0a"
    assert "200" in infer("INT8", int_contents=[200])
    assert "both" in infer("INT8", [b"\1"], int_contents=[1])
    assert "expected 1 raw_input_contents" in infer("INT8", [b"\1", b"\1"])
    assert "fp32_contents" in infer("FP32", int_contents=[1])
    assert "only in raw" in infer("FP16", fp32_contents=[1])


@pytest.mark.parametrize("kind", ["image/jpeg", "image/png", "application/x-image"])
def test_images(server, kind):
    data = image_file(Image.new("RGB", (30, 20), (255, 0, 0)), "PNG" if "png" in kind else "JPEG")
    assert server.invoke(data, kind, "tfs-model-name=encoded").json() == {
        "predictions": [len(data)]
    }
    reply = server.invoke(data, kind, "tfs-model-name=image,tfs-image-scale=symmetric")
    np.testing.assert_allclose(reply.json()["predictions"], [[1, -1, -1]], atol=0.02)


def test_serialized_examples(server, tmp_path):
    records = [
        tf.train.Example(
            features={"feature": {"x": {"float_list": {"value": [x]}}}}
        ).SerializeToString()
        for x in (2, 4)
    ]
    body, regress = tfrecords(tmp_path / "file", records), "tfs-signature-name=regress"
    assert server.invoke(records[0], "application/x-tfexample", regress).json() == {
        "predictions": [[4.0]]
    }
    assert server.invoke(
        body, "application/x-tfrecord", f"{regress},tfs-method=regress"
    ).json() == {"results": [4.0, 5.0]}
    assert server.invoke(body[:-1], "application/x-tfrecord", regress).status_code == 400
    assert server.invoke(b"\xff", "application/x-tfexample", regress).status_code == 400
