import io
import json
import runpy
import shutil
from pathlib import Path

import pytest

from sagemaker_tfs import RequestError
from sagemaker_tfs.testing import make_context, serve

CODE = Path(__file__).parent / "code"
MODELS = Path(__file__).parents[2] / "tests/data/models"
handler = runpy.run_path(str(CODE / "inference.py"))["handler"]


def predict(inputs, model_name):
    return {"output": inputs * 2 if model_name == "embed" else inputs.sum(axis=1)}


def test_the_second_model_gets_the_first_ones_outputs():
    body, _ = handler(io.BytesIO(b'{"instances": [[1, 2]]}'), make_context(predict=predict))
    assert json.loads(body) == {"predictions": [6]}


def test_another_body_is_refused():
    with pytest.raises(RequestError, match="instances"):
        handler(io.BytesIO(b"[1, 2]"), make_context())


def test_on_a_real_server(tmp_path):
    shutil.copytree(MODELS / "tabular", tmp_path / "embed")
    shutil.copytree(MODELS / "affine", tmp_path / "score")
    shutil.copytree(CODE, tmp_path / "code")
    with serve(tmp_path) as server:
        assert server.invoke({"instances": [[1, 2, 3, 4]]}).json() == {"predictions": [[18, 2]]}
