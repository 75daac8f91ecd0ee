"""[traffic]. Each version of the model answers with its own number."""

import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.tools.harness.client import Client
from tests.support.clients import triton_tensor
from tests.support.samples import export_offset, npy
from tests.support.servers import ATTRIBUTES, eventually, in_parallel, run_command, write

IDS = [f"user-{number}" for number in range(24)]
ROW = {"instances": [0]}
SCRIPT = """
import os, time, requests
def handler(data, context):
    if "own" in (context.custom_attributes or ""):
        return "{}", "application/json", "mine"
    if "predict" in (context.custom_attributes or ""):
        context.predict([0.0], model_name="other")
        words = context.custom_attributes.split()
        while "wait" in words and not os.path.exists(words[-1]):
            print("waiting", flush=True)
            time.sleep(0.1)
        return '{"predictions": %s}' % context.predict([0.0])["y"].tolist(), "application/json"
    if "url" in (context.custom_attributes or ""):
        context = context._replace(rest_uri=context.rest_uri.split("/versions")[0] + ":predict")
    return requests.post(context.rest_uri, data.read()).content, "application/json"
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic") / "m"
    for version in (1, 2, 3):
        export_offset(folder / str(version), version)
    write(folder / "labels.json", '{"stable": 1, "canary": 2}')
    write(folder / "serving.toml", "[traffic]\nstable = 50\ncanary = 50")
    return folder


@pytest.fixture
def model(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "models/m")


def invoked(server, headers, body=ROW, **options):
    reply = server.invoke(body, headers=headers, **options)
    version = int(reply.json()["predictions"][0])
    assert reply.headers[ATTRIBUTES] == f"tfs-model-name=m,tfs-model-version={version}"
    return version


def versions(server, **options):
    return in_parallel(lambda name: invoked(server, {"X-Request-Id": name}, **options), IDS)


def expected(weights):
    return [traffic.pick(weights, "m", name) for name in IDS]


@pytest.mark.parametrize("batching", [False, True])
def test_an_id_gets_one_version_on_every_protocol(serve, model, batching):
    variables = {"SAGEMAKER_GUNICORN_WORKERS": 2, "SAGEMAKER_TFS_ENABLE_BATCHING": batching}
    server = serve(model, grpc=True, **variables)
    wanted = expected({1: 50, 2: 50})
    assert set(wanted) == {1, 2}
    assert versions(server) == versions(server, body="0", kind="text/csv") == wanted
    assert versions(server, body=npy(np.zeros(1, "f")), kind="application/x-npy") == wanted
    v2 = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
    with triton.InferenceServerClient(server.address) as client:
        for name, version in zip(IDS, wanted, strict=True):
            both = {"X-Amzn-SageMaker-Inference-Id": name, "X-Request-Id": "another"}
            assert invoked(server, both) == version
            headers = {"x-request-id": name}
            reply = server.post("/v1/models/m:predict", json=ROW, headers=headers).json()
            assert reply["predictions"] == [version]
            reply = server.post("/v2/models/m/infer", json=v2, headers=headers).json()
            assert (reply["model_version"], reply["outputs"][0]["data"]) == (
                str(version),
                [version],
            )
            tensor = triton_tensor(triton, "x", np.zeros(1, "f"))
            assert client.infer("m", [tensor], headers=headers).as_numpy("y") == [version]
    assert {invoked(server, {}) for _ in range(40)} == {1, 2}
    foreign = [chr(0x4E00 + number).encode() for number in range(30)]
    assert {invoked(server, {"X-Request-Id": name}) for name in foreign} == {1, 2}
    assert set(versions(server, attributes="tfs-model-version=3")) == {3}
    assert set(versions(server, attributes="tfs-model-label=stable")) == {1}
    refused = server.invoke({"instances": ["a"]}, attributes="tfs-model-label=canary")
    assert refused.status_code == 400 and refused.headers[ATTRIBUTES].endswith("version=2")
    assert ATTRIBUTES not in server.invoke(ROW, attributes="tfs-model-name=other").headers


def test_a_script_calls_the_version_that_was_picked(serve, model):
    write(model.parent / "code/inference.py", SCRIPT)
    shutil.copytree(model / "3", model.parent / "other/7")
    server = serve(model.parent, "--watch")
    assert versions(server) == versions(server, attributes="predict") == expected({1: 50, 2: 50})
    assert server.invoke(ROW, attributes="own").headers[ATTRIBUTES] == "mine"
    assert server.metric("requests_total", model="m", version="") == 0
    assert {server.predict([0], "url")[0] for _ in range(40)} == {1, 2}
    with ThreadPoolExecutor() as pool:
        go = model.parent / "go"
        slow = pool.submit(invoked, server, {}, attributes=f"predict wait {go}")
        eventually(lambda: "waiting" in server.log)
        write(model / "serving.toml", "[traffic]\n3 = 1")
        eventually(lambda: invoked(server, {}) == 3)
        go.touch()
        assert slow.result() in (1, 2)


def test_a_rollout_under_watch(serve, model):
    server = serve(model, "--watch")
    write(model / "serving.toml", "[traffic]\nstable = 1\n3 = 3")
    eventually(lambda: versions(server) == expected({1: 1, 3: 3}))
    write(model / "serving.toml", "[traffic]\ncanery = 1")
    eventually(lambda: "got 'canery'" in server.log)
    assert versions(server) == expected({1: 1, 3: 3})
    shutil.rmtree(model / "3")
    eventually(lambda: "stay loaded" in server.log)
    assert versions(server) == expected({1: 1, 3: 3})
    write(model / "serving.toml", "[traffic]\nstable = 1")
    eventually(lambda: set(versions(server)) == {1})
    write(model / "labels.json", '{"stable": 2}')
    eventually(lambda: set(versions(server)) == {2})
    write(model / "labels.json", '{"stable": 1}')
    eventually(lambda: set(versions(server)) == {1})
    write(model / "labels.json", '{"old": 1}')
    (model / "serving.toml").unlink()
    eventually(lambda: set(versions(server)) == {2})


def test_stable_is_the_default(serve, model):
    (model / "serving.toml").unlink()
    server = serve(model, grpc=True)
    assert set(versions(server)) == {1}
    assert set(versions(server, attributes="tfs-model-label=canary")) == {2}
    assert server.post("/v1/models/m:predict", json=ROW).json()["predictions"] == [1]
    with triton.InferenceServerClient(server.address) as client:
        tensor = triton_tensor(triton, "x", np.zeros(1, "f"))
        assert client.infer("m", [tensor]).as_numpy("y") == [1]
    assert "no version: 100% to version 1" in run_command("inspect", model).stdout


def test_a_new_version_waits_for_its_labels_and_for_its_options(serve, model, tmp_path):
    new = shutil.move(model / "3", tmp_path)
    for name in ("serving.toml", "labels.json"):
        (model / name).unlink()
    server, seen = serve(model, "--watch"), set()
    write(model / "labels.json", '{"stable": 2, "canary": 3}')
    stray = write(tmp_path / "3/serving.toml", "[table]\nmissing = 0")
    shutil.move(new, model / "3")
    eventually(lambda: "3/serving.toml is not read" in server.log)
    (model / "3" / stray.name).unlink()
    eventually(lambda: seen.add(invoked(server, {})) or "labels are now" in server.log)
    assert seen | set(versions(server)) == {2}
    assert invoked(server, {}, attributes="tfs-model-label=canary") == 3


def test_a_job_gets_the_heaviest_version(serve, model):
    write(model / "serving.toml", "[traffic]\nstable = 30\ncanary = 40\n3 = 30")
    server = serve(model, SAGEMAKER_BATCH="true")
    assert set(versions(server)) == {2}
    assert set(versions(server, attributes="tfs-model-version=3")) == {3}


def test_a_run_gets_one_version(serve, model, tmp_path):
    write(model / "serving.toml", "[traffic]\nstable = 30\ncanary = 40\n3 = 30")
    server = serve(model, "--watch")
    rows, scores = write(tmp_path / "rows.jsonl", "0\n" * 20), tmp_path / "scores.csv"
    for options, version in (((), 2), (("--attributes", "tfs-model-label=stable"), 1)):
        arguments = "--url", server.url, rows, "-o", scores, "--single-record", *options
        assert run_command("transform", *arguments).returncode == 0
        assert scores.read_text().split()[-20:] == [f"{version}.0"] * 20
    sides = {"endpointInput": json.dumps(ROW), "endpointOutput": '{"predictions": [2]}'}
    kind = {"observedContentType": "application/json", "encoding": "JSON"}
    record = {"captureData": {side: kind | {"data": data} for side, data in sides.items()}}
    capture = write(tmp_path / "capture.jsonl", f"{json.dumps(record)}\n" * 20)
    for target in (("--url", server.url), ("--endpoint", "any")):
        result = run_command("replay", capture, *target, AWS_ENDPOINT_URL=server.url)
        assert "20 agreed" in result.stdout, result

    def score(client):
        return json.loads(client.send(b"0", "application/json", "*/*").body)["predictions"]

    url = f"{server.url}/invocations"
    plain = Client(url, {}, 1, is_ours=True)
    labelled = Client(url, {ATTRIBUTES: "mine=1, tfs-model-label=stable"}, 1, is_ours=True)
    assert (score(plain), score(labelled)) == ([2], [1])
    write(model / "serving.toml", "[traffic]\n3 = 1")
    write(model / "labels.json", '{"stable": 3}')
    eventually(lambda: invoked(server, {}, attributes="tfs-model-label=stable") == 3)
    assert [(score(plain), score(labelled)) for _ in range(2)] == [([2], [1])] * 2
    shutil.rmtree(model / "2")
    eventually(lambda: "removed versions" in server.log)
    with pytest.raises(SetupError, match="version 2 no longer answers"):
        score(plain)


def test_edits_in_an_awkward_order(serve, model, tmp_path):
    """The weights come before the version that they name, and with a typo at first."""
    new = shutil.move(model / "3", tmp_path)
    (model / "serving.toml").unlink()
    write(model / "labels.json", '{"canary": 2}')
    server, seen = serve(model, "--watch"), set()

    def until_logged(text):
        eventually(lambda: seen.add(invoked(server, {})) or text in server.log)

    write(model / "serving.toml", "[traffic]\ncanary = 90%")
    shutil.move(new, model / "3")
    until_logged("skipping")
    write(model / "serving.toml", "[traffic]\ncanary = 1\nnext = 1")
    until_logged("added version 3")
    assert seen | set(versions(server)) == {2}
    write(model / "labels.json", '{"canary": 2, "next": 3}')
    eventually(lambda: versions(server) == expected({2: 1, 3: 1}))
    write(model / "labels.json", '{"canary": 1}')
    write(model / "serving.toml", "[traffic]\ncanary = 1\nnext = 0")
    eventually(lambda: set(versions(server)) == {1})


def test_commands_check_the_weights(launch, model, tmp_path):
    assert "50% to version 1, 50% to version 2" in run_command("inspect", model).stdout
    (report,) = json.loads(run_command("inspect", model, "--json").stdout)["models"]
    assert report["traffic"] == {"1": 50, "2": 50}
    assert all("tfs-model-version" in v["signatures"][0]["curl"] for v in report["versions"])
    write(model / "serving.toml", "[traffic]\n7 = 1")
    for command in (("inspect", model), ("package", model, "-o", tmp_path / "model.tar.gz")):
        result = run_command(*command)
        assert result.returncode and "got '7'" in result.stdout + result.stderr
    assert "got '7'" in launch(model).failure()


def read(folder, text, override=None):
    write(folder / "serving.toml", f"[traffic]\n{text}")
    return options_file.read_traffic(folder, override, [1, 2], {"a": 1, "b": 1, "1": 2})


def test_reading(tmp_path):
    assert read(tmp_path, "") == {}
    assert read(tmp_path, "a = 1\nb = 0.5\n002 = 3") == {1: 1.5, 2: 3}
    assert read(tmp_path, "a = 1\n2 = 0") == {1: 1}
    assert read(tmp_path, "a = 1", "traffic = {2 = 1}") == {2: 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f"a = {bad}", "a number from 0")
            for bad in ("-1", '"90%"', "true", "nan", "inf", "[1]")
        ),
        ("a = 0", "at least one weight above 0"),
        ("A = 1", "got 'A'"),
        ("1 = 1", "also the label of version 2"),
    ],
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, text)


def test_shares_follow_the_weights_and_ids_move_one_way():
    def picks(weights):
        return [traffic.pick(weights, "m", f"a1b2-{number:x}") for number in range(10_000)]

    before, after = picks({1: 70, 2: 20, 3: 10}), picks({1: 70, 2: 20, 3: 60})
    assert Counter(before) == pytest.approx({1: 7000, 2: 2000, 3: 1000}, abs=150)
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {3}


@pytest.mark.parametrize(
    ("text", "weights"),
    [("", {1: 1}), ("[traffic]", {1: 1}), ("[table]", {1: 1}), ("[traffic]\n2 = 5", {2: 5})],
)
def test_only_weights_override_stable(tmp_path, text, weights):
    write(tmp_path / "serving.toml", text)
    assert options_file.read_traffic(tmp_path, None, [1, 2], {"stable": 1}) == weights


def test_the_oldest_version_wins_a_tie():
    assert traffic.pick({3: 2, 2: 2, 1: 1}, "m", f"{traffic.ONE_VERSION_PREFIX}a") == 2


def test_a_name_stays_text_in_the_header():
    assert (
        tfs_uri.reply_attributes("a,b=é\r\n", "1")
        == "tfs-model-name=a%2Cb=%C3%A9%0D%0A,tfs-model-version=1"
    )
    assert tfs_uri.reply_attributes("x" * 1000, "1") == "tfs-model-version=1"


@pytest.mark.parametrize("name", ["my model", "a/b.tar.gz", "50%=x"])
def test_the_replys_header_can_be_sent_back(name):
    attributes = tfs_uri.parse(tfs_uri.reply_attributes(name, "1"))
    assert (attributes.model_name, attributes.model_version) == (name, "1")
