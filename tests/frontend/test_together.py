"""One request through every protocol, each with its real client."""

import io
import json

import boto3
import grpc
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tensorflow_serving.apis import (
    predict_pb2,
    prediction_service_pb2_grpc,
)

from tests.support.clients import ROWS, SCORES, triton_tensor
from tests.support.samples import npy, npz
from tests.support.servers import MODELS, Server

TRITON = "application/vnd.sagemaker-triton.binary+json;json-header-size="


@pytest.fixture(scope="module")
def multi_model_server():
    with Server(MODELS, grpc=True, SAGEMAKER_MULTI_MODEL="true").ready() as server:
        assert server.load("tabular", MODELS / "tabular").ok
        yield server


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
    body, length = http.generate_request_body([triton_tensor(triton_http, "features", ROWS)])
    reply = invoke(body, f"{TRITON}{length}")
    length = int(reply.headers["Content-Type"].removeprefix(TRITON))
    got["v2 binary"] = http.parse_response_body(reply.content, header_length=length).as_numpy(
        "scores"
    )
    for binary in (True, False):
        inputs = [triton_tensor(triton_http, "features", ROWS, binary_data=binary)]
        outputs = [triton_http.InferRequestedOutput("scores", binary_data=binary)]
        got[f"v2 rest {binary}"] = http.infer("tabular", inputs, outputs=outputs).as_numpy("scores")
    bare = server.post(
        "/v2/models/tabular/infer",
        data=ROWS.tobytes(),
        headers={"Inference-Header-Content-Length": "0"},
    )
    got["v2 raw"] = np.frombuffer(bare.content[-16:], np.float32).reshape(2, 2)
    with triton_grpc.InferenceServerClient(server.address) as client:
        got["v2 grpc"] = client.infer(
            "tabular", [triton_tensor(triton_grpc, "features", ROWS)]
        ).as_numpy("scores")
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
