import json
import runpy

import numpy as np
import pandas as pd
import psutil
import pytest
import requests

from sagemaker_tfs import Context, RequestError
from sagemaker_tfs.testing import SetupError, make_context, serve
from tests.support.servers import MODELS, is_running, write

# It describes all that it is given, so that a real context can be held against a made one.
SCRIPT = """
import json

def handler(data, context):
    print("called", flush=True)
    outputs = context.predict({"x": ["é", "b"]}, signature_name="string")
    seen = {k: [v.dtype.str, repr(v.tolist()), v.flags.writeable] for k, v in outputs.items()}
    path = context.rest_uri.split("/v1")[1]
    fields = context._replace(channel=None, grpc_port=None, rest_uri=path)
    return json.dumps([type(outputs).__name__, seen, fields]), "application/json"
"""


def test_a_made_context_is_like_a_real_one(tmp_path):
    (tmp_path / "echo").symlink_to(MODELS / "echo")
    script = write(tmp_path / "code/inference.py", SCRIPT)
    attributes = "tfs-model-name=echo,tfs-model-version=1,mine=2"
    before = set(psutil.Process().children(True))
    with serve(tmp_path) as server:
        real = server.invoke(b"", custom_attributes=attributes).json()
        family = set(psutil.Process().children(True)) - before
    assert len(family) > 3 and not any(map(is_running, family))
    assert "called" in server.log

    def predict(inputs, signature_name):
        return {"y": [text.decode() for text in inputs["x"]]}

    context = make_context(predict=predict, custom_attributes=attributes)
    assert isinstance(context, Context)
    assert json.loads(runpy.run_path(script)["handler"](None, context)[0]) == real


def test_a_server_that_cannot_start_names_the_cause(tmp_path):
    (tmp_path / "echo").symlink_to(MODELS / "echo")
    write(tmp_path / "code/inference.py", "import not_installed")
    with pytest.raises(SetupError, match="not_installed"), serve(tmp_path):
        pass


def test_what_predict_sees():
    calls = []
    context = make_context(predict=lambda inputs, **named: calls.append((inputs, named)) or {})
    context.predict([[1, 2]], model_name="m", model_version="2")
    context.predict(pd.DataFrame({"a": [0.5]}))
    context.predict([[1], [2, 3]], model_label="stable")
    (array, named), (frame, _), uneven = calls
    assert (array.shape, named) == ((1, 2), {"model_name": "m", "model_version": 2})
    assert frame["a"].tolist() == [0.5]
    assert uneven == ([[1], [2, 3]], {"model_label": "stable"})


def test_what_predict_gives():
    own = np.ones(1, np.float32)
    outputs = make_context(predict=lambda _: {"y": own, "tokens": [[1], [2, 3]]}).predict([1])
    outputs["y"] += 1
    assert (own[0], outputs["y"].dtype) == (1, np.float32)
    assert [row.shape for row in outputs["tokens"]] == [(1,), (2,)]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="got 'accept'"):
        make_context(accept="text/csv")
    with pytest.raises(RuntimeError, match="give make_context a `predict`"):
        make_context().predict([1])
    with pytest.raises(TypeError, match="dict of outputs"):
        make_context(predict=lambda inputs: inputs).predict([1])
    with pytest.raises(TypeError, match="got NoneType"):
        make_context(predict=lambda _: {"y": None}).predict([1])

    def refuse(_):
        raise RequestError("no", 422)

    with pytest.raises(RequestError):
        make_context(predict=refuse).predict([1])


def test_a_made_context_leads_to_no_server():
    context = make_context(model_version=2)
    assert context.model_version == "2" and context.rest_uri.endswith("/versions/2:predict")
    with pytest.raises(requests.exceptions.InvalidURL):
        requests.Request("POST", context.rest_uri).prepare()
