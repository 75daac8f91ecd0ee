"""The ops that the official TF Serving has built in, and the embedded engine loads on demand."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text

from sagemaker_tfs.models import op_packages
from tests.support.samples import export
from tests.support.servers import MODELS, REAL_BINARY, run_command, without

pytestmark = pytest.mark.skipif(bool(REAL_BINARY), reason="its ops depend on how it was built")
needs_forests = pytest.mark.skipif(
    not importlib.util.find_spec("ydf_tf"), reason="ydf-tf has no build for this platform"
)


def export_text(path, function, **tracked):
    return export(path, {"serving_default": (function, "string", [None])}, **tracked)


def export_folding(path):
    return export_text(path, lambda x: {"folded": text.case_fold_utf8(x)})


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    """A model's folder, and what the forest predicts in Python for sizes 3 and 37."""
    import ydf

    sizes = np.arange(40, dtype="float32")
    learner = ydf.RandomForestLearner(label="price", task=ydf.Task.REGRESSION, num_trees=3)
    model = learner.train({"size": sizes, "price": sizes * 2}, verbose=0)
    folder = tmp_path_factory.mktemp("forest")
    model.to_tensorflow_saved_model(str(folder / "1"), mode="tf")
    return folder, model.predict({"size": sizes[[3, 37]]})


def test_tf_text(serve, tmp_path):
    export_folding(tmp_path / "folding/1")
    pieces = text.FastWordpieceTokenizer(["[UNK]", "un", "##tie", "tie"], token_out_type=tf.int32)
    export_text(tmp_path / "pieces/1", lambda x: pieces.tokenize(x).to_tensor(), pieces=pieces)
    export_text(tmp_path / "words/1", lambda x: text.regex_split(x, "-").row_lengths())
    server = serve(tmp_path)
    assert server.predict(["ABC"], "tfs-model-name=folding") == ["abc"]
    assert server.predict(["untie tie"], "tfs-model-name=pieces") == [[1, 2, 3]]
    assert server.predict(["a-b-c", "d"], "tfs-model-name=words") == [3, 1]


@needs_forests
def test_a_forest_loaded_into_a_running_engine(serve, forest):
    folder, expected = forest
    server = serve(folder, SAGEMAKER_MULTI_MODEL="true")
    assert server.load("trees", folder).status_code == 200
    found = server.predict([{"size": 3}, {"size": 37}], path="/models/trees/invoke")
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_model_without_them_loads_neither_package(serve):
    (engine,) = serve(MODELS / "affine").engines()
    mapped = " ".join(area.path for area in engine.memory_maps())
    assert "libtensorflow" in mapped and "tensorflow_text" not in mapped and "ydf" not in mapped


def test_the_missing_package_of_tf_text_is_named(launch, tmp_path):
    export_folding(tmp_path / "m/1")
    cause = launch(tmp_path / "m", **without(tmp_path, "tensorflow_text")).failure()
    assert "needs tensorflow-text" in cause and "pip install '.[text]'" in cause


@needs_forests
def test_the_missing_package_of_forests_is_named(launch, tmp_path, forest):
    cause = launch(forest[0], **without(tmp_path, "ydf_tf")).failure()
    assert "needs ydf-tf" in cause and "pip install '.[forests]'" in cause


def test_import_loads_them_too(tmp_path):
    result = run_command("import", export_folding(tmp_path / "m/1"), tmp_path / "out")
    assert result.returncode == 0 and "output folded" in result.stdout, result.stderr


@pytest.mark.parametrize("module", ["tensorflow_text", pytest.param("ydf_tf", marks=needs_forests)])
def test_every_op_of_a_package_is_known_as_its_own(module):
    program = f"""
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session as api
def names():
    return {{op.name for op in OpList.FromString(api.TF_GetBuffer(api.TF_GetAllOpList())).op}}
before = names()
import {module}
print(*before)
print(*names() - before)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    standard, added = map(str.split, output.splitlines()[-2:])
    assert not list(filter(op_packages.owner, standard))
    owners = {op: op_packages.owner(op) for op in added}
    assert added and not [op for op, p in owners.items() if not p or module not in p.modules]
