"""KServe v2, through Triton's clients."""

import queue

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from sagemaker_tfs.tensors import dtypes
from tests.support.clients import ROWS, SCORES, triton_tensor
from tests.support.samples import image_file


@pytest.fixture(params=[triton_http, triton_grpc], ids=["http", "grpc"])
def triton(request, server):
    client = request.param.InferenceServerClient(
        server.address if request.param is triton_grpc else f"127.0.0.1:{server.port}"
    )
    yield request.param, client
    client.close()


def test_v2_metadata(triton):
    module, client = triton
    options = {"as_json": True} if module is triton_grpc else {}
    assert (
        client.is_server_live()
        and client.is_server_ready()
        and client.is_model_ready("affine", "1")
    )
    assert not client.is_model_ready("affine", "9") and not client.is_model_ready("nope")
    assert client.get_server_metadata(**options)["extensions"] == [
        "binary_tensor_data",
        "model_configuration",
        "model_repository",
    ]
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
        "types",
        [triton_tensor(module, "x", array, datatype)],
        parameters={"signature_name": datatype},
    )
    assert result.as_numpy("y").tolist() == array.tolist()


def test_v2_outputs_compression_images_and_errors(triton):
    module, client = triton
    inputs = [triton_tensor(module, name, np.ones(1, np.float32)) for name in "ab"]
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
    assert client.infer("image", [triton_tensor(module, "pixels", files)]).as_numpy(
        "mean"
    ).tolist() == [
        [9, 2, 3],
        [20, 2, 3],
    ]
    with pytest.raises(InferenceServerException, match=r"expected shape \[-1, 4\], got \[2, 3\]"):
        client.infer("tabular", [triton_tensor(module, "features", ROWS[:, :3])])


def test_v2_streaming_survives_a_bad_request(server):
    replies = queue.Queue()
    with triton_grpc.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put((result, error)))
        for number, rows in enumerate((ROWS, ROWS[:, :3], ROWS)):
            client.async_stream_infer(
                "tabular", [triton_tensor(triton_grpc, "features", rows)], request_id=str(number)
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
