"""inspect, and import from Keras files and SavedModels."""

import json
import subprocess
import tarfile
import tomllib

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options
from tests.support.samples import export, tfrecords
from tests.support.servers import MODELS, copy_model, last_line, run_command, write

ROW = np.array([[1, 2, 3]], np.float32)


@pytest.fixture
def no_tensorflow(tmp_path):
    """Variables under which a process finds neither TensorFlow nor TF Serving."""
    write(tmp_path / "site/sitecustomize.py", "import sys\nsys.modules['tensorflow'] = None")
    return {"PYTHONPATH": tmp_path / "site", "PATH": "/nowhere", "SAGEMAKER_TFS_BINARY": ""}


def keras_file(path):
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((3,), name="row"),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(2, name="score"),
    ]
    model = keras.Sequential(layers)
    path.parent.mkdir(exist_ok=True)
    model.save(path)
    return model.predict(ROW, verbose=0)


def test_every_curl_line_works_as_printed(serve, tmp_path, no_tensorflow):
    root = copy_model(".", tmp_path / "models")
    write(root / "affine/labels.json", '{"stable": 1}')
    spec = {"a": tf.io.FixedLenFeature([2], tf.int64), "b": tf.io.FixedLenFeature([], tf.string)}
    export(
        root / "it's parsed/1",
        {"serving_default": (lambda x: tf.io.parse_example(x, spec), "string", [None])},
    )
    server = serve(root)
    result = run_command(
        "inspect", root, "--json", SAGEMAKER_BIND_TO_PORT=server.port, **no_tensorflow
    )
    report = json.loads(result.stdout)
    assert (report["default_model"], report["models"][0]["labels"]) == ("affine", {"stable": 1})
    lines = [
        s["curl"] for model in report["models"] for v in model["versions"] for s in v["signatures"]
    ]
    assert len(lines) == 31
    for line in lines:
        assert "error" not in json.loads(subprocess.check_output(line, shell=True, timeout=30)), (
            line
        )


def test_inspect_an_archive_with_problems(tmp_path):
    write(copy_model("tabular", tmp_path / "model/m") / "2/saved_model.pb", "broken")
    write(tmp_path / "model/inference.py", "")
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model", ".")
    result = run_command("inspect", tmp_path / "model.tar.gz")
    assert (
        "features: float32 [-1, 4]" in result.stdout
        and "must be code/inference.py" in result.stdout
    )
    assert result.returncode == 1 and "m/2/saved_model.pb" in last_line(result.stderr)


def test_keras_files(serve, tmp_path):
    expected = keras_file(tmp_path / "keras/new.keras")
    keras_file(tmp_path / "keras/old.h5")
    server = serve(tmp_path / "keras")
    for name in ("new", "old"):
        np.testing.assert_allclose(
            server.predict([{"row": [1, 2, 3]}], f"tfs-model-name={name}"), expected, rtol=1e-5
        )


def test_keras_names_are_kept_and_renamed(tmp_path):
    inputs = {"b": keras.Input((1,), name="b"), "a": keras.Input((1,), dtype="int32", name="a")}
    keras.Model(inputs, {"half": inputs["b"] / 2, "twice": inputs["a"] * 2}).save(
        tmp_path / "m.keras"
    )
    result = run_command(
        "import",
        tmp_path / "m.keras",
        tmp_path / "m",
        "--version",
        7,
        "--rename",
        "a:n",
        "--outputs",
        "twice",
    )
    assert "version 7" in result.stdout and "input  n: int32 [-1, 1]" in result.stdout, (
        result.stderr
    )
    assert "output twice" in result.stdout and "half" not in result.stdout


@pytest.mark.parametrize("name", ["code.keras", "code.h5"])
def test_keras_files_that_hold_code_are_refused(tmp_path, name):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x * 2)]).save(
        tmp_path / name
    )
    with pytest.raises(SetupError, match="safe mode"):
        import_model(tmp_path / name, tmp_path / "out", None, Options())


def test_without_tensorflow(launch, tmp_path, no_tensorflow):
    source = write(tmp_path / "models/net.keras", "")
    assert "embedded" in last_line(
        run_command("import", source, tmp_path / "out", **no_tensorflow).stderr
    )
    assert "no engine found" in launch(MODELS, **no_tensorflow).failure()
    cause = launch(source.parent, **no_tensorflow | {"SAGEMAKER_TFS_BINARY": "/bin/true"}).failure()
    assert f"sagemaker-tfs import {source} models/net" in cause and "Found 'net.keras'" in cause


def test_renames_swap_and_reach_the_warm_up_file(serve, tmp_path):
    source = copy_model("customers", tmp_path / "source")
    log = prediction_log_pb2.PredictionLog()
    for name, value in (("age", [1.0]), ("city", ["Oslo"]), ("id", np.array([1]))):
        log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    tfrecords(source / "1" / saved_model.WARMUP_FILE, [log.SerializeToString()])
    import_model(
        source, tmp_path / "out", None, Options(renames=["age:id", "id:age", "score:half"])
    )
    rows = serve(tmp_path / "out").predict([{"id": 3.0, "age": 5, "city": "007"}])
    assert rows == [{"half": 1.5, "key": 5, "city_index": 2}]


def test_versions_are_never_overwritten(tmp_path):
    options = Options(signature_name="classify", method="predict", renames=["scores:p"])
    written = [import_model(MODELS / "affine", tmp_path, None, options) for _ in range(2)]
    assert sorted(tmp_path.iterdir()) == written == [tmp_path / "1", tmp_path / "2"]
    signature = saved_model.read(written[0]).signatures["classify"]
    assert (signature.method, list(signature.outputs)) == ("predict", ["classes", "p"])
    with pytest.raises(SetupError, match="never overwritten"):
        import_model(MODELS / "affine", tmp_path, 2, Options())


def test_options_come_along_or_stop_the_import(tmp_path):
    source = copy_model("tabular", tmp_path / "source")
    write(source / "names.txt", "sum\nmix\n")
    text = 'classes = {names = "names.txt", output = "scores"}\ntraffic = {1 = 1}'
    write(source / "serving.toml", text)
    import_model(source, tmp_path / "copy", 7, Options())
    copied = tomllib.loads((tmp_path / "copy/serving.toml").read_text())
    assert copied == {"classes": {"names": ["sum", "mix"], "output": "scores"}}
    with pytest.raises(SetupError, match=r"output.*import again"):
        import_model(source, tmp_path / "renamed", None, Options(renames=["scores:y"]))
    assert not (tmp_path / "renamed").exists()
    with pytest.raises(SetupError, match="the versions that DEST has"):
        import_model(source, copy_model("tabular", tmp_path / "old"), None, Options())
