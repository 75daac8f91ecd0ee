"""Every serializer and deserializer of the SageMaker SDK, on a real Predictor."""

import inspect
import io
import json

import boto3
import numpy as np
import pandas as pd
import pytest
import sagemaker
from botocore.exceptions import ClientError
from PIL import Image
from sagemaker import base_deserializers as de
from sagemaker import base_serializers as se
from sagemaker.predictor import Predictor
from sagemaker.tensorflow import TensorFlowPredictor

from tests.support.samples import image_file, npz

ROWS = [[1.0, 2.0, 3.0, 4.0], [0.5, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0, 0.0]]
SCORES = [[30.0, -2.0], [4.5, 0.25], [0.0, 0.0]]  # the tabular model's
DOCUMENT = {"predictions": SCORES}
CSV = "1,2,3,4\n0.5,0,0,1\n0,0,0,0"

SENT = [
    (se.CSVSerializer(), ROWS, SCORES),
    (se.CSVSerializer(), ROWS[0], SCORES[:1]),
    (se.CSVSerializer(), np.array(ROWS), SCORES),
    (se.CSVSerializer(), pd.DataFrame(ROWS), SCORES),
    (se.CSVSerializer(), CSV, SCORES),
    (se.JSONSerializer(), ROWS, SCORES),
    (se.JSONSerializer(), ROWS[0], SCORES[:1]),
    (se.JSONSerializer(), np.array(ROWS), SCORES),
    (se.JSONSerializer(), {"instances": np.array(ROWS)}, SCORES),
    (se.JSONSerializer(), {"features": np.array(ROWS)}, SCORES),
    (se.JSONLinesSerializer(), ROWS, SCORES),
    (se.JSONLinesSerializer(), ROWS[:1], SCORES[:1]),
    (se.JSONLinesSerializer(), [{"features": row} for row in ROWS], SCORES),
    (se.NumpySerializer(), ROWS, SCORES),
    (se.NumpySerializer(), ROWS[:1], SCORES[:1]),
    (se.NumpySerializer(), ROWS[0], SCORES[:1]),
    (se.NumpySerializer(), np.array(ROWS, np.float32), SCORES),
    (se.NumpySerializer(), pd.DataFrame(ROWS), SCORES),  # which it saves column by column
    (se.IdentitySerializer("text/csv"), CSV.encode(), SCORES),
    (se.DataSerializer("text/csv"), CSV.encode(), SCORES),
    (se.StringSerializer("text/csv"), CSV, SCORES),
]
REFUSED = [
    (se.IdentitySerializer(), CSV.encode(), 415, "application/octet-stream"),
    (se.DataSerializer(), CSV.encode(), 415, "file-path/raw-bytes"),
    (se.StringSerializer(), CSV, 415, "text/plain"),
    (se.LibSVMSerializer(), "0 1:1 4:2", 415, "text/libsvm"),
    (se.RecordSerializer(), np.array(ROWS), 415, "application/x-recordio-protobuf"),
    (se.NumpySerializer(), np.array(ROWS, object), 400, "pickled"),
]
# Each with a way to get the scores out of what it returns.
RECEIVED = [
    (de.JSONDeserializer(), lambda reply: reply["predictions"]),
    (de.JSONLinesDeserializer(), lambda reply: [r for line in reply for r in line["predictions"]]),
    (de.StringDeserializer(), lambda reply: json.loads(reply)["predictions"]),
    (de.BytesDeserializer(), lambda reply: json.loads(reply)["predictions"]),
    (de.StreamDeserializer(), lambda reply: json.load(reply[0])["predictions"]),
    (de.CSVDeserializer(), lambda reply: [list(map(float, row)) for row in reply]),
    (de.NumpyDeserializer(), lambda reply: reply.tolist()),
    (de.NumpyDeserializer(accept="text/csv"), lambda reply: reply.tolist()),
    (de.NumpyDeserializer(accept="application/x-npz"), lambda reply: reply["scores"].tolist()),
    (de.PandasDeserializer(), lambda reply: reply["predictions"].tolist()),
]
TESTED_APART = {
    se.SparseMatrixSerializer,  # needs SciPy
    se.TorchTensorSerializer,  # cannot be made without torch, so only its media type is sent
    de.TorchTensorDeserializer,  # likewise
    de.RecordDeserializer,
}


def name_of(value):
    is_sdk = isinstance(value, se.BaseSerializer | de.BaseDeserializer)
    return type(value).__name__ if is_sdk else ""


@pytest.fixture(scope="module")
def session(server):
    aws = boto3.Session()
    runtime = aws.client("sagemaker-runtime", endpoint_url=server.url)
    return sagemaker.Session(aws, sagemaker_runtime_client=runtime)


@pytest.fixture
def predict(session):
    def call(data, serializer=None, deserializer=None, model="tabular"):
        predictor = Predictor(
            "local",
            session,
            serializer or se.JSONSerializer(),
            deserializer or de.JSONDeserializer(),
        )
        return predictor.predict(data, custom_attributes=f"tfs-model-name={model}")

    return call


def refusal(call):
    with pytest.raises(ClientError, match="ModelError") as error:
        call()
    return error.value.response["OriginalStatusCode"], error.value.response["OriginalMessage"]


def test_no_class_is_left_out():
    shipped = {
        kind
        for module in (se, de, sagemaker.serializers, sagemaker.deserializers)
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, se.BaseSerializer | de.BaseDeserializer)
        and not inspect.isabstract(kind)
        and kind.__name__ != "DeprecatedClass"  # an old name for one of the others
    }
    assert shipped == {type(row[0]) for row in SENT + REFUSED + RECEIVED} | TESTED_APART


@pytest.mark.parametrize(("serializer", "data", "expected"), SENT, ids=name_of)
def test_serializers(predict, serializer, data, expected):
    assert predict(data, serializer) == {"predictions": expected}


@pytest.mark.parametrize(("serializer", "data", "status", "cause"), REFUSED, ids=name_of)
def test_formats_that_we_do_not_take(predict, serializer, data, status, cause):
    got, message = refusal(lambda: predict(data, serializer))
    assert got == status
    assert cause in message


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize(("deserializer", "scores"), RECEIVED, ids=name_of)
def test_deserializers(predict, deserializer, scores, rows):
    assert scores(predict(ROWS[:rows], deserializer=deserializer)) == SCORES[:rows]


@pytest.mark.parametrize("rows", [1, 3])
def test_pandas_loses_no_row(predict, rows):
    frame = pd.DataFrame({"age": [30, 41, 8], "city": ["Oslo", "007", "Rome"], "id": [7, 8, 9]})
    text = frame[:rows].to_csv(index=False)
    reply = predict(text, se.CSVSerializer(), de.PandasDeserializer(), "customers")
    assert (
        reply["predictions"].tolist()
        == [
            {"city_index": 0, "key": 7, "score": 15},
            {"city_index": 2, "key": 8, "score": 20.5},
            {"city_index": -1, "key": 9, "score": 4},
        ][:rows]
    )


def test_an_image_by_its_path(predict, tmp_path):
    (path := tmp_path / "red.png").write_bytes(image_file(Image.new("RGB", (8, 8), "red")))
    reply = predict(str(path), se.DataSerializer("image/png"), model="image")
    assert reply == {"predictions": [[255, 0, 0]]}


def test_parquet(predict):
    body = pd.DataFrame(ROWS, columns=list("abcd")).to_parquet()
    kind = "application/x-parquet"
    reply = predict(body, se.IdentitySerializer(kind), de.BytesDeserializer(kind))
    assert np.stack(pd.read_parquet(io.BytesIO(reply))["scores"]).tolist() == SCORES


def test_the_tensorflow_predictor(session):
    assert TensorFlowPredictor("local", session, model_name="tabular").predict(ROWS) == DOCUMENT
    affine = TensorFlowPredictor("local", session, model_name="affine", model_version=1)
    request = {"signature_name": "regress", "examples": [{"x": 2.0}]}
    assert affine.regress(request) == {"results": [3]}
    request["signature_name"] = "classify"
    assert affine.classify(request) == {"results": [[["up", 3], ["down", -3]]]}


def test_a_sparse_matrix_is_refused(predict):
    """SciPy is not among our packages, so without it these are the arrays that it would save."""
    try:
        import scipy.sparse
    except ImportError:
        arrays = {"indices": [0], "indptr": [0, 1], "format": b"csr", "shape": [1, 4], "data": [1]}
        data, serializer = npz(**arrays), se.IdentitySerializer("application/x-npz")
    else:
        data, serializer = scipy.sparse.csr_matrix(ROWS), se.SparseMatrixSerializer()
    status, message = refusal(lambda: predict(data, serializer))
    assert status == 400
    assert "indptr" in message


def default_type(kind, parameter):
    return inspect.signature(kind).parameters[parameter].default


def test_torch_tensors_are_refused(predict):
    serializer = se.NumpySerializer(None, default_type(se.TorchTensorSerializer, "content_type"))
    status, message = refusal(lambda: predict(ROWS, serializer))
    assert status == 415
    assert "tensor/pt" in message


@pytest.mark.parametrize("kind", [de.TorchTensorDeserializer, de.RecordDeserializer])
def test_a_type_that_we_do_not_write_gets_json_as_on_aws(predict, kind):
    stream, content_type = predict(ROWS, None, de.StreamDeserializer(default_type(kind, "accept")))
    assert (content_type, json.load(stream)) == ("application/json", DOCUMENT)


def test_the_record_deserializer_fails_on_that_json(predict):
    with pytest.raises(AssertionError):  # the SDK's check of RecordIO's magic number
        predict(ROWS, deserializer=de.RecordDeserializer())
