"""The manifests, as far as they can be checked without a cluster, and what they rely on."""

import pytest
import yaml

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.supervisor.engines import launch as engine_launch
from sagemaker_tfs.transport.ports import USUAL_RANGE
from tests.support.servers import (
    ENGINE,
    MODELS,
    ROOT,
    copy_model,
    eventually,
    flags_of,
    free_port,
    write_program,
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


def test_the_policies_admit_the_servers_ports_and_not_the_engines():
    plain, kserve = manifest("kubernetes"), manifest("kserve")
    pod, runtime = plain["Deployment"]["template"], kserve["ServingRuntime"]
    listed = {port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    given = {int(a.split("=")[1]) for a in runtime["containers"][0]["args"] if "port=" in a}
    for policy, labels, served in (
        (plain["NetworkPolicy"], pod["metadata"]["labels"], listed),
        (kserve["NetworkPolicy"], runtime["labels"], given),
    ):
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()
        admitted = {entry["port"] for rule in policy["ingress"] for entry in rule["ports"]}
        assert len(served) == 2 and served <= admitted and admitted.isdisjoint(USUAL_RANGE)


@pytest.mark.parametrize("has_flag", [True, False])
def test_the_profiler_is_off_where_the_flag_exists(serve, tmp_path, has_flag):
    usage = "\t--port=8500\tint32" + "\n\t--enable_profiler=true\tbool" * has_flag
    source = f"""import os, sys
if "--help" in sys.argv:
    print({usage!r})
    sys.exit(255)
os.execv({ENGINE!r}, sys.argv)"""
    server = serve(MODELS / "affine", SAGEMAKER_TFS_BINARY=write_program(tmp_path / "tfs", source))
    assert flags_of(server.engines()[0]).get("enable_profiler") == ("false" if has_flag else None)
    assert "WARNING --host is 127.0.0.1, but TF Serving" in server.log


@pytest.mark.parametrize(
    ("kind", "host", "warns"),
    [
        ("tfs", "127.0.0.1", True),
        ("neuron", "::1", True),
        ("tfs", "0.0.0.0", False),
        ("tfs", "::", False),
        ("embedded", "127.0.0.1", False),
    ],
)
def test_the_warning_of_ports_more_open_than_the_host(monkeypatch, caplog, kind, host, warns):
    monkeypatch.setattr(engine_launch.log, "handlers", [caplog.handler])
    variables = {"SAGEMAKER_TFS_HOST": host, "SAGEMAKER_SAFE_PORT_RANGE": "9000-9099"}
    parsed = settings.load(settings.Variables(variables))
    engine_launch.warn_of_open_ports(engine_launch.Program(kind, ("program",)), parsed)
    assert ("Block ports 9000-9099" in caplog.text) == warns
