"""Bodies as browsers, MLflow and AWS's other services send them."""

import base64
import io
import json
import shutil
import wave

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from tests.support.samples import export
from tests.support.servers import ROOT, Server, write

FLOWERS = [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]
SPECIES = ["setosa", "virginica"]
COLUMNS = ["a", "b", "c", "d"]
COLOR = [250, 120, 10]


def picture(kind="PNG", image=None, **options):
    (image or Image.new("RGB", (4, 4), tuple(COLOR))).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def sound():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.full(8, 16384, "<i2").tobytes())
    return file.getvalue()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("requests")
    shutil.copytree(ROOT / "examples/iris/model/iris", root / "iris")
    options = f"[table]\ncolumns = {['id', *COLUMNS]}\nkeep = ['id']"
    write(shutil.copytree(root / "iris", root / "flowers") / "serving.toml", options)
    for name, function, dtype, shape in (
        ("pixels", lambda x: tf.reduce_mean(x, (1, 2)), "float32", [None, None, None, 3]),
        ("one_picture", lambda x: tf.reduce_mean(x, (0, 1)), "float32", [4, 4, 3]),
        ("decodes", lambda x: tf.io.decode_png(x)[0, 0], "string", []),
        ("hears", lambda x: tf.reduce_mean(tf.audio.decode_wav(x).audio), "string", []),
        ("reads", tf.strings.length, "string", [None]),
    ):
        export(root / name / "1", {"serving_default": (function, dtype, shape)})

    @tf.function
    def mixed(photo, gain, note):
        length = tf.cast(tf.strings.length(note), tf.float32)
        return {"y": tf.reduce_mean(photo, (1, 2)) * gain[:, None] + length[:, None]}

    specs = tf.TensorSpec([None, 4, 4, 3]), tf.TensorSpec([None]), tf.TensorSpec([None], tf.string)
    tf.saved_model.save(tf.Module(), str(root / "mixed/1"), mixed.get_concrete_function(*specs))
    with Server(root, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="iris").ready() as server:
        yield server


def ask(server, model, body=None, kind=None, status=200, **options):
    reply = server.invoke(body, kind, f"tfs-model-name={model}", **options)
    assert reply.status_code == status, reply.text
    return reply.json()["predictions" if status == 200 else "error"]


def species(predictions):
    return [prediction["species"] for prediction in predictions]


@pytest.mark.parametrize("kind", ["WEBP", "BMP", "GIF", "TIFF"])
def test_more_kinds_of_image(server, kind):
    assert ask(server, "pixels", picture(kind, lossless=True), f"image/{kind.lower()}") == [COLOR]


def test_a_tiff_keeps_its_depth_or_is_refused(server):
    deep = Image.fromarray(np.full((4, 4), 15420, np.uint16))
    assert ask(server, "pixels", picture("TIFF", deep), "image/tiff") == [[15420] * 3]
    floats = picture("TIFF", Image.fromarray(np.full((4, 4), 0.5, np.float32)))
    assert "32-bit" in ask(server, "pixels", floats, "image/tiff", 400)
    pages = picture("TIFF", deep, save_all=True, append_images=[deep])
    assert "one page" in ask(server, "pixels", pages, "image/tiff", 400)


@pytest.mark.parametrize("model", ["pixels", "one_picture", "decodes"])
def test_an_image_in_json_is_read_as_an_image_body_is(server, model):
    text = b64(picture())
    for image in ({"b64": text}, f"data:image/png;base64,{text}"):
        assert ask(server, model, {"instances": [image, image]}) == [COLOR] * 2
        assert ask(server, model, {"instances": [{"x": image}]}) == [COLOR]
        assert ask(server, model, {"x": image}) == [COLOR]
    assert ask(server, model, picture(), "application/octet-stream") == [COLOR]


def test_base64_is_a_file_only_where_the_model_wants_one(server):
    assert ask(server, "pixels", {"instances": [b64(picture())]}) == [COLOR]
    assert ask(server, "reads", {"instances": ["data:text/plain;base64,QQ=="]}) == [27]
    record = {"photo": np.ones((4, 4, 3)).tolist(), "gain": 2, "note": {"b64": b64(b"abc")}}
    assert ask(server, "mixed", {"instances": [record]}) == [[5, 5, 5]]
    assert "got b'abc'" in ask(server, "pixels", {"instances": [record["note"]]}, status=400)


def test_any_file_reaches_a_graph_that_decodes_it(server):
    for kind in ("audio/wav", "audio/x-wav", "application/x-my-sound"):
        assert ask(server, "hears", sound(), kind) == [0.5]
    assert ask(server, "reads", b"%PDF", "application/pdf") == [4]
    assert "Unsupported" in ask(server, "reads", b'["a", "b"]', "application/octet-stream", 415)
    assert "suffixes" in ask(server, "reads", files={"f": ("a.xlsx", b"PK")}, status=400)
    for model in ("reads", "iris"):
        assert "Unsupported Media Type" in ask(server, model, b"<a/>", "text/xml", 415)


def test_an_upload_is_read_as_its_file(server):
    assert ask(server, "hears", files={"file": ("a.wav", sound())}) == [0.5]
    assert ask(server, "pixels", files={"file": ("blob", picture())}) == [COLOR]
    table = "\n".join(",".join(map(str, row)) for row in FLOWERS)
    files = {"data": ("FLOWERS.CSV", table, "application/vnd.ms-excel"), "submit": (None, "Go")}
    assert species(ask(server, "iris", files=files)) == SPECIES
    assert "suffixes" in ask(server, "iris", files={"file": ("a.doc", b"x")}, status=400)
    two = [("file", ("a.png", picture())), ("file", ("b.bmp", picture("BMP")))]
    assert ask(server, "pixels", files=two) == [COLOR] * 2


def test_the_fields_of_a_form_fill_the_inputs_by_name(server):
    files = {"note": (None, "007"), "photo": ("a.png", picture()), "gain": (None, " 2")}
    assert ask(server, "mixed", files=files) == [[503, 243, 23]]
    assert "gain" in ask(server, "mixed", files=files | {"gain": (None, "two")}, status=400)
    assert species(ask(server, "iris", files={"x": (None, "5.1, 3.5, 1.4, 0.2")})) == SPECIES[:1]


@pytest.mark.parametrize("kind", ["multipart/form-data", "multipart/form-data; boundary=b"])
@pytest.mark.parametrize("body", [b"", b"--b\r\n\r\ncut", b"--b--\r\n"])
def test_a_broken_form_is_the_clients_fault(server, kind, body):
    assert "expected" in ask(server, "iris", body, kind, 400)


def test_mlflows_own_client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

    client = ScoringServerClient("127.0.0.1", server.port)
    for data in (pd.DataFrame(FLOWERS, columns=COLUMNS), pd.DataFrame(FLOWERS)):
        assert list(client.invoke(data).get_predictions()["species"]) == SPECIES


def test_mlflows_wrappers_keep_their_columns_names(server):
    frame = pd.DataFrame(FLOWERS, columns=COLUMNS).assign(id=[7, 8]).iloc[:, ::-1]
    for orient in ("split", "records"):
        body = {f"dataframe_{orient}": frame.to_dict(orient), "params": {}}
        found = ask(server, "flowers", body)
        assert (species(found), [row["id"] for row in found]) == (SPECIES, [7, 8])
    assert "'params'" in ask(server, "flowers", body | {"params": {"top": 1}}, status=400)


def test_records_that_wrap_their_features(server):
    records = [{"features": row} for row in FLOWERS]
    nested = [{"data": {"features": {"values": row}}} for row in FLOWERS]
    for model in ("iris", "flowers"):
        for body in ({"instances": records}, {"instances": nested}):
            assert species(ask(server, model, body)) == SPECIES
    lines = "\n".join(json.dumps(record | {"id": "007"}) for record in records)
    found = ask(server, "flowers", lines, "application/jsonlines")
    assert (species(found), found[1]["id"]) == (SPECIES, "007")
    assert species(ask(server, "iris", json.dumps(records[0]), "application/jsonlines")) == [
        "setosa"
    ]
    sparse = {"data": {"features": {"keys": [3, 2, 1, 0], "values": FLOWERS[0]}}}
    assert "sparse record" in ask(server, "iris", {"instances": [sparse]}, status=400)
    assert "instance 1" in ask(server, "iris", [records[0], {"other": 1}], status=400)
