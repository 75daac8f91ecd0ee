"""Exports that TF Serving loads and then cannot run are mended at staging, for every protocol."""

import json
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.models import saved_model
from tests.support import awkward
from tests.support.samples import export_offset
from tests.support.servers import Engine, Server, flags_of, run_command

KERAS = ["keras3_saved", "keras3_recurrent", "keras3_in_module", "keras3_two_in_module"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("mended")


@pytest.fixture(scope="module")
def answers(root):
    awkward.with_composite_tensors(root)
    export_offset(root / "sound/1", 1)
    return awkward.with_unfilled_variables(root)


@pytest.fixture(scope="module")
def server(root, answers):
    before = saved_model.fingerprint(root)
    with Server(root, grpc=True).ready() as server:
        yield server
    assert saved_model.fingerprint(root) == before


def invoke(server, model, body, kind=None, **options):
    reply = server.invoke(body, kind, f"tfs-model-name={model}", **options)
    assert reply.status_code == 200, reply.text
    return reply


def over_grpc(server, model, **inputs):
    request = predict_pb2.PredictRequest()
    request.model_spec.name = model
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    with grpc.insecure_channel(server.address) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
    return {name: tf.make_ndarray(tensor).tolist() for name, tensor in reply.outputs.items()}


@pytest.mark.parametrize("model", KERAS)
def test_keras_3_answers_as_in_python(server, answers, model):
    rows = {"instances": awkward.ROWS.tolist()}
    (name,) = (i["name"] for i in server.get(f"/v2/models/{model}").json()["inputs"])
    for got in (
        invoke(server, model, rows).json()["predictions"],
        invoke(server, model, "1,2,3\n4,5,6", "text/csv").json()["predictions"],
        server.post(f"/v1/models/{model}:predict", json=rows).json()["predictions"],
        *over_grpc(server, model, **{name: awkward.ROWS}).values(),
    ):
        np.testing.assert_allclose(got, answers[model], rtol=1e-4, atol=1e-6)
    assert server.log.count(f"mended model {model!r}") == 1


def test_the_engine_alone_cannot_run_it(root, answers):
    engine = Engine("--model_name=m", f"--model_base_path={root / 'keras3_saved'}")
    with engine.ready(), pytest.raises(ServingError, match="Could not find variable"):
        engine.predict("m", inputs=[[1, 2, 3]])


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        (
            "ragged_out",
            {"instances": ["a b", "c"]},
            {"predictions": [{"size": 3, "words": ["a", "b"]}, {"size": 1, "words": ["c"]}]},
        ),
        (
            "ragged_out",
            {"inputs": ["", "c"]},
            {"outputs": {"size": [0, 1], "words": [[], ["c"]]}},
        ),
        ("letters", {"instances": ["ab c", ""]}, {"predictions": [[["a", "b"], ["c"]], []]}),
        (
            "sparse_out",
            {"inputs": [[0, 2, 0]]},
            {"outputs": {"indices": [[0, 1]], "values": [2], "dense_shape": [1, 3]}},
        ),
        (
            "sparse_out",
            {"instances": [[0, 0, 0], [5, 0, 7]]},
            {
                "predictions": [
                    {"indices": [], "values": [], "dense_shape": [3]},
                    {"indices": [[0], [2]], "values": [5, 7], "dense_shape": [3]},
                ]
            },
        ),
    ],
)
def test_json_nests_ragged_and_sparse_outputs(server, model, body, expected):
    assert invoke(server, model, body).json() == expected
    assert server.post(f"/v1/models/{model}:predict", json=body).json() == expected


def test_csv_holds_a_ragged_row_in_one_cell(server):
    reply = invoke(server, "ragged_out", "a b\nc", "text/csv", accept="text/csv")
    assert reply.text == '3,"[""a"",""b""]"\n1,"[""c""]"\n'


def test_protocols_without_nesting_get_the_parts(server):
    assert over_grpc(server, "ragged_out", text=["a b", "c"]) == {
        "size": [3, 1],
        "words.values": [b"a", b"b", b"c"],
        "words.row_splits": [0, 2, 3],
    }
    tensor = {"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [0, 2, 0]}
    outputs = server.post("/v2/models/sparse_out/infer", json={"inputs": [tensor]}).json()[
        "outputs"
    ]
    assert {output["name"]: output["data"] for output in outputs} == {
        "y.indices": [0, 1],
        "y.values": [2],
        "y.dense_shape": [1, 3],
    }


@pytest.mark.parametrize(
    ("model", "body", "kind", "expected"),
    [
        ("ragged_in", {"instances": [[1, 2, 3], [4]]}, None, [6, 4]),
        ("ragged_in", {"instances": [[], [1, 2], []]}, None, [0, 3, 0]),
        ("ragged_in", [[1, 2], [3, 4]], None, [3, 7]),
        ("ragged_and_dense", {"ids": [[1, 2], [3]], "bonus": [10, 20]}, None, [13, 23]),
        ("ragged_in", "[1, 2, 3]\n[4]", "application/jsonlines", [6, 4]),
        ("ragged_in", "1,2\n3,4", "text/csv", [3, 7]),
        ("ragged_in", "1\n3", "text/csv", [1, 3]),
        (
            "ragged_and_dense",
            [{"ids": [1, 2], "bonus": 10}, {"ids": [], "bonus": 20}],
            None,
            [13, 20],
        ),
    ],
)
def test_rows_for_a_ragged_input(server, model, body, kind, expected):
    assert invoke(server, model, body, kind).json() == {"predictions": expected}


def test_a_ragged_input_still_takes_its_parts(server):
    parts = {"args_0": [1, 2, 3, 4], "args_0_1": [0, 3, 4]}
    assert invoke(server, "ragged_in", {"inputs": parts}).json() == {"outputs": [6, 4]}


def test_only_a_mended_graph_is_copied(server, root):
    config = Path(flags_of(server.engines()[0])["model_config_file"]).read_text()
    bases = [Path(line.split('"')[1]) / "1" for line in config.splitlines() if "base_path" in line]
    assert root / "sound/1" in [base.readlink() for base in bases if base.is_symlink()]
    copies = [path for base in bases if not base.is_symlink() for path in base.iterdir()]
    assert {path.name for path in copies if not path.is_symlink()} == {"saved_model.pb"}


def test_inspect_shows_the_mends(root, answers):
    models = json.loads(run_command("inspect", root, "--json").stdout)["models"]
    mended = {model["name"] for model in models if model["versions"][0]["mends"]}
    assert mended == {*KERAS, "ragged_out", "letters", "sparse_out"}
    assert "mended: the ragged output 'words'" in run_command("inspect", root / "ragged_out").stdout
