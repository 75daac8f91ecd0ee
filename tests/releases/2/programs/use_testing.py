"""Use every documented part of sagemaker_tfs.testing. The argument is the release's folder."""

import sys

import requests

from sagemaker_tfs.testing import SetupError, make_context, serve

release = sys.argv[1]


def predict(inputs, model_name):
    return {"doubled": inputs["x"] * 2, "name": [model_name]}


context = make_context(predict=predict, custom_attributes="tfs-model-version=2", content_length=7)
assert (context.model_name, context.model_version, context.method) == (None, "2", None)
assert context.request_content_type == context.accept_header == "application/json"
assert (context.content_length, context.timeout) == (7, 60)
outputs = context.predict({"x": [1, 2]}, model_name="other")
assert (outputs["doubled"].tolist(), outputs["name"].tolist()) == ([2, 4], [b"other"])

variables = {"SAGEMAKER_TFS_MODEL_NAME": "renamed", "SAGEMAKER_TFS_MODEL_OPTIONS": "traffic.2 = 1"}
with serve(f"{release}/imported/affine", env=variables, verbose=False) as server:
    assert server.invoke({"instances": [[2]]}).json() == {"predictions": [[4]]}
    reply = server.invoke(
        "2", "text/csv", accept="text/csv", custom_attributes="tfs-model-version=1", timeout=60
    )
    assert float(reply.text) == 3
    assert server.invoke("two", content_type="text/csv").status_code == 400
    assert requests.get(f"{server.url}/v1/models/renamed", timeout=60).ok
assert "renamed" in server.log

try:
    with serve(model_dir=f"{release}/absent"):
        sys.exit("a folder that does not exist was served")
except SetupError as error:
    assert "absent" in str(error)
