"""[image] and [classes] through a real server, on an export laid out as Hugging Face's are."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from sagemaker_tfs.models import discovery
from sagemaker_tfs.tools.aws import packaging
from sagemaker_tfs.tools.convert.options import Options
from tests.support.samples import export, image_file
from tests.support.servers import Server, copy_model, run_command, write

NAMES = ['red, "warm"', "grün", "blue\\"]
GREEN = image_file(Image.new("RGB", (30, 20), (0, 255, 51)))
LOGITS = [-1, 1, -0.6]
ABC = '[classes]\nnames = ["a", "b", "c"]\ntop_k = 1\n'


def export_like_hugging_face(folder):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([None] * 4, tf.float32, "pixel_values")])
    def serve(pixel_values):
        return {"logits": tf.reduce_mean(tf.ensure_shape(pixel_values, [None, 3, 8, 8]), [2, 3])}

    tf.saved_model.save(
        tf.Module(), str(folder / "saved_model/1"), {"serving_default": serve, "other": serve}
    )
    write(folder / "config.json", json.dumps({"id2label": dict(enumerate(NAMES))}))
    preprocessor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 8}}
    write(folder / "preprocessor_config.json", json.dumps(preprocessor))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    export_like_hugging_face(root / "export")
    report = json.loads(run_command("inspect", root, "--json").stdout)
    assert report["warnings"] == []
    for name in "plain", "unknown":
        shutil.copytree(root / "export", root / f"{name}_export")
        (root / f"{name}_export/saved_model").rename(root / f"{name}_export" / name)
    write(root / "unknown_export/preprocessor_config.json", '{"image_processor_type": "Odd"}')
    write(root / "export/saved_model/serving.toml", report["models"][0]["serving_toml"])
    copy_model("tabular", root / "tabular")
    table = '[table]\ncolumns = ["id", "a", "b", "c", "d"]\nkeep = ["id"]\nmissing = "nan"\n'
    write(root / "tabular/serving.toml", f'{table}[classes]\nnames = ["sum", "mix"]')
    for name, function, shape in (
        ("unbatched", lambda x: {"y": x + 0, "total": x[0]}, [3]),
        ("photo", lambda x: {"y": x[0, 0]}, [4, 4, 3]),
    ):
        export(root / name / "1", {"serving_default": (function, "float32", shape)})
        write(root / name / "serving.toml", f'{ABC}output = "y"')
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="saved_model").ready() as server:
        yield server


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """An export, and what `package` and `import` make of it and of the folders inside it."""
    from sagemaker_tfs.tools.convert import importer

    copies = tmp_path_factory.mktemp("copies")
    export_like_hugging_face(copies / "export")
    for index, part in enumerate(["export", "export/saved_model", "export/saved_model/1"]):
        packaging.package(discovery.scan(copies / part), copies / f"packaged{index}.tar.gz")
    importer.import_model(copies / "export", copies / "imported", None, Options())
    importer.import_model(copies / "packaged0.tar.gz", copies / "unpacked", None, Options())
    return copies


def infer(server, model):
    data = len(GREEN).to_bytes(4, "little") + GREEN
    tensor = {"name": "pixel_values", "datatype": "BYTES", "shape": [1]}
    head = json.dumps({"inputs": [{**tensor, "parameters": {"binary_data_size": len(data)}}]})
    return server.post(
        f"/v2/models/{model}/infer",
        data=head.encode() + data,
        headers={"Inference-Header-Content-Length": str(len(head))},
    )


def test_inspect_prints_the_same_as_text(root):
    text = run_command("inspect", root / "export").stdout
    assert text.endswith((root / "export/saved_model/serving.toml").read_text())
    assert "\n# 'saved_model/serving.toml', " in text


def test_inspect_shows_the_preprocessor(root):
    text = run_command("inspect", root).stdout
    assert "image files are prepared by 'plain_export/preprocessor_config.json': layout" in text
    (warning,) = [line for line in text.splitlines() if line.startswith("warning")]
    assert "model 'unknown', version 1: image files are refused" in warning


def test_the_preprocessor_applies_with_no_serving_toml(server):
    reply = server.invoke(GREEN, "image/png", "tfs-model-name=plain")
    assert reply.json() == {"predictions": [pytest.approx(LOGITS, 1e-5)]}
    assert infer(server, "plain").json()["outputs"][0]["data"] == pytest.approx(LOGITS, 1e-5)


def test_an_unknown_preprocessor_refuses_only_image_files(server):
    name = "tfs-model-name=unknown"
    for reply in server.invoke(GREEN, "image/png", name), infer(server, "unknown"):
        assert reply.status_code == 400
        assert "got 'Odd'. Describe it in an [image] section" in reply.json()["error"]
    assert server.predict(np.ones((1, 3, 8, 8)).tolist(), name) == [[1, 1, 1]]


@pytest.mark.parametrize("mode", ["SAGEMAKER_MULTI_MODEL", "SAGEMAKER_TFS_ON_DEMAND"])
def test_the_preprocessor_travels_with_the_model(copies, serve, mode):
    server = serve(copies, **{mode: "true"})
    for path in copies.iterdir():
        name = path.name.removesuffix(".tar.gz")
        if mode == "SAGEMAKER_MULTI_MODEL":
            assert server.load(name, str(path)).ok
        reply = server.invoke(GREEN, "image/png", path=f"/models/{name}/invoke")
        assert reply.json() == {"predictions": [pytest.approx(LOGITS, 1e-5)]}, name


def test_an_image_gets_its_classes(server):
    chances = np.exp(LOGITS) / np.exp(LOGITS).sum()
    expected = [{"label": NAMES[i], "score": pytest.approx(chances[i], 1e-5)} for i in (1, 2, 0)]
    assert server.invoke(GREEN, "image/png").json() == {"predictions": [expected]}
    assert server.invoke(GREEN, "image/png", "tfs-image-scale=unit").json()["predictions"] == [
        expected
    ]
    assert server.invoke(GREEN, "image/png", "tfs-image-scale=none").status_code == 400
    reply = server.invoke(GREEN, "image/png", accept="text/csv")
    assert reply.content.decode().startswith("grün,0.74")
    reply = server.invoke(GREEN, "image/png", accept="application/x-npz")
    assert np.load(io.BytesIO(reply.content))["logits.label"].tolist() == [
        [NAMES[1], NAMES[2], NAMES[0]]
    ]
    pixels = np.broadcast_to(np.reshape(LOGITS, (3, 1, 1)), (2, 3, 8, 8)).tolist()
    assert server.predict(pixels) == [expected] * 2
    assert server.invoke({"inputs": pixels}).json() == {"outputs": [expected] * 2}


def test_the_strict_routes_give_scores(server):
    instances = {"instances": np.ones((1, 3, 8, 8)).tolist()}
    reply = server.post("/v1/models/saved_model:predict", json=instances)
    assert reply.json() == {"predictions": [[1, 1, 1]]}
    reply = infer(server, "saved_model")
    assert reply.json()["outputs"][0]["data"] == pytest.approx(LOGITS, 1e-5)


def test_kept_columns_and_missing_values(server):
    body, name = "007,1,0,0,0\n008,-1,0,0,0\n", "tfs-model-name=tabular"
    reply = server.invoke(body, "text/csv", name, "text/csv")
    assert reply.text == "007,sum,1.0,mix,0.5\n008,mix,-0.5,sum,-1.0\n"
    assert server.invoke(body, "text/csv", name).json()["predictions"][0] == {
        "id": "007",
        "scores": [{"label": "sum", "score": 1}, {"label": "mix", "score": 0.5}],
    }
    reply = server.invoke(body + "009,,0,0,0\n", "text/csv", name)
    assert reply.status_code == 400 and "instance 2" in reply.json()["error"]


def test_models_with_no_batch_dimension(server):
    b, c = [{"label": "b", "score": 255}], [{"label": "c", "score": 9}]
    assert server.invoke(GREEN, "image/png", "tfs-model-name=photo").json() == {"predictions": [b]}
    name = "tfs-model-name=unbatched"
    assert server.predict([[1, 255, 3], [1, 2, 9], [0, 0, 9]], name) == [b, c, c]
    assert server.invoke({"inputs": [1, 2, 9]}, attributes=name).json() == {"outputs": [c]}


def test_a_script_gets_classes_from_the_server_and_scores_from_predict(serve, tmp_path):
    copy_model("tabular", tmp_path / "tabular")
    write(tmp_path / "tabular/serving.toml", '[classes]\nnames = ["sum", "mix"]\ntop_k = 1')
    script = """
import numpy as np

def input_handler(data, context):
    scores = context.predict(np.eye(1, 4, dtype="float32"))["scores"]
    return np.pad(scores, ((0, 0), (0, 2)))
"""
    write(tmp_path / "code/inference.py", script)
    assert serve(tmp_path).invoke(b"x", "text/plain").json() == {
        "predictions": [[{"label": "sum", "score": 2}]]
    }


def test_another_signature_that_takes_the_same_pixels_gets_them_prepared(server):
    reply = server.invoke(GREEN, "image/png", "tfs-model-name=plain,tfs-signature-name=other")
    np.testing.assert_allclose(reply.json()["predictions"], [LOGITS], atol=1e-6)
