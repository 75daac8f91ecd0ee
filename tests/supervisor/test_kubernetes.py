"""The manifests, as far as they can be checked without a cluster, and what they rely on."""

import pytest
import yaml

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError
from tests.support.servers import (
    MODELS,
    ROOT,
    copy_model,
    eventually,
    free_port,
)


def manifest(name):
    documents = yaml.safe_load_all((ROOT / f"container/{name}.yaml").read_text())
    return {document["kind"]: document["spec"] for document in documents}


def test_the_runtime_serves_a_storage_uri_under_the_services_name(serve, tmp_path):
    (container,) = manifest("kserve")["ServingRuntime"]["containers"]
    command, mount, *options = (a.replace("{{.Name}}", "flowers") for a in container["args"])
    assert (command, mount) == ("serve", "/mnt/models")
    root = copy_model("affine/1", tmp_path / "models/0001").parent
    server = serve(root, *options, "--grpc-port", free_port(), "--watch")  # the later ports win
    assert server.get(container["readinessProbe"]["httpGet"]["path"]).ok
    assert server.predict([2], path="/v1/models/flowers:predict") == server.predict([2]) == [3]
    assert server.get("/v2/models/flowers").json()["name"] == "flowers"
    assert server.get("/v1/models/models").status_code == 404
    copy_model("affine/2", tmp_path / "new").rename(root / "0002")
    eventually(lambda: server.predict([2], path="/v1/models/flowers:predict") == [4])


def test_the_name_chooses_among_several_models(launch, tmp_path):
    for name in ("affine", "tabular"):
        (tmp_path / name).symlink_to(MODELS / name)
    unset = {"SAGEMAKER_TFS_DEFAULT_MODEL_NAME": "None"}  # as AWS's container spells it
    server = launch(tmp_path, "--model-name", "tabular", **unset).ready()
    assert server.predict([[1, 2, 3, 4]]) == [[30, -2]]
    assert server.predict([2], "tfs-model-name=affine") == [4]
    failure = launch(tmp_path, "--model-name", "flowers").failure()
    assert all(word in failure for word in ("--model-name", "affine", "tabular", "flowers"))


@pytest.mark.parametrize(
    ("name", "multi_model"), [("a/b", ""), ("a:b", ""), ("..", ""), ("a\nb", ""), ("a", "true")]
)
def test_a_name_that_cannot_be_used(name, multi_model):
    variables = {"SAGEMAKER_TFS_MODEL_NAME": name, "SAGEMAKER_MULTI_MODEL": multi_model}
    with pytest.raises(SetupError, match="SAGEMAKER_TFS_MODEL_NAME must be"):
        settings.load(settings.Variables(variables))


def test_knatives_rule_for_a_readiness_probe():
    """With no period it refuses these two fields, and with one it needs them."""
    probe = manifest("kserve")["ServingRuntime"]["containers"][0]["readinessProbe"]
    for name in ("timeoutSeconds", "failureThreshold"):
        assert (probe.get(name, 0) > 0) == (probe.get("periodSeconds", 0) > 0)
