"""--on-demand with real engines. Each numbered model adds its number to the input."""

import json
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import grpc
import numpy as np
import psutil
import pytest
import requests
import tensorflow as tf
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.supervisor.lifecycle.memory import used_by
from tests.support.clients import triton_tensor
from tests.support.samples import export, export_counter, export_offset
from tests.support.servers import (
    ATTRIBUTES,
    MODELS,
    Server,
    copy_model,
    eventually,
    in_parallel,
    write,
)

ONE = np.ones(1, np.float32)
# It answers once the file that the request names is there.
WAITS = """
import os, time
def handler(data, context):
    path = data.read().decode()
    def pieces():
        yield b"begun "
        while not os.path.exists(path):
            time.sleep(0.02)
        yield str(context.predict({"x": [1.0]})["y"][0]).encode()
    return pieces(), "text/plain"
"""
CALLS_ANOTHER = """
import requests
def handler(data, context):
    own = requests.post(context.rest_uri, json={"instances": [1]}).json()["predictions"]
    return str(context.predict({"x": own}, model_name="m5")["y"][0]), "text/plain"
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("on-demand") / "models"
    for number in range(8):
        export_offset(root / f"m{number}/1", number)
    for name, script in (("waits", WAITS), ("calls", CALLS_ANOTHER)):
        shutil.copytree(root / "m1", root / name / "model")
        write(root / name / "code/inference.py", script)
    with tarfile.open(root / "packed.tar.gz", "w:gz") as archive:
        archive.add(root / "m7/1", "3")
    shutil.copytree(root / "m0", root.parent / "outside")
    (root / "escape").symlink_to(root.parent / "outside")
    copy_model("affine", root / "affine")
    export_counter(root / "counter/1")
    return root


@pytest.fixture(scope="module")
def server(root):
    variables = {
        "SAGEMAKER_TFS_MAX_LOADED_MODELS": 2,
        "SAGEMAKER_GUNICORN_WORKERS": 2,
        "SAGEMAKER_TFS_ENABLE_BATCHING": "true",
    }
    with Server(root, "--on-demand", "--watch", grpc=True, **variables).ready() as server:
        yield server


def loaded(server):
    return {
        model["modelName"] for model in server.get("/models").json()["models"] if model["loaded"]
    }


def ask(server, name, **options):
    return server.invoke({"instances": [1]}, attributes=f"tfs-model-name={name}", **options)


def answer(server, name):
    return server.predict([1], f"tfs-model-name={name}")[0]


def test_probes_and_listings_load_nothing(server):
    before = server.metric("model_loads_total")
    for name, versions in (("affine", ["2", "1"]), ("packed", ["3"]), ("waits", ["1"])):
        statuses = server.get(f"/v1/models/{name}").json()["model_version_status"]
        assert [(s["version"], s["state"]) for s in statuses] == [
            (v, "AVAILABLE") for v in versions
        ]
        assert server.get(f"/v2/models/{name}/versions/{versions[0]}/ready").ok
        assert server.get(f"/v2/models/{name}/versions/9/ready").status_code == 404
    with triton_grpc.InferenceServerClient(server.address) as client:
        assert client.is_model_ready("m3") and not client.is_model_ready("nothing")
    names = {model["modelName"] for model in server.get("/models").json()["models"]}
    assert {"m0", "packed", "waits", "affine"} <= names and "escape" not in names
    assert server.get("/models/packed").json() == {"modelName": "packed", "loaded": False}
    assert server.get("/models/escape").status_code == 404
    assert "%2F" in server.get("/models/team/a").json()["error"]
    assert server.unload("packed").status_code == 405
    index = server.post("/v2/repository/index").json()
    assert {row["name"] for row in index} == names
    assert {row["name"] for row in index if row["state"] == "READY"} == loaded(server)
    assert server.metric("model_loads_total") == before


def test_no_other_model_answers_for_a_name(server, root):
    shutil.copytree(root / "m1", root / "twice")
    shutil.copytree(root / "m2", root / "twice/backup")
    assert answer(server, "twice") == 2
    target = {"X-Amzn-SageMaker-Target-Model": "twice.tar.gz"}
    assert server.invoke({"instances": [1]}, headers=target).json() == {"predictions": [2]}
    shutil.copy(root / "packed.tar.gz", root / "twice.tar.gz")
    assert "rename one" in server.invoke({"instances": [1]}, headers=target).json()["error"]


def test_every_protocol_loads_a_model(server):
    runtime = boto3.client("sagemaker-runtime", endpoint_url=server.url)
    rows = {"instances": [1]}

    def on_runtime(name):
        reply = runtime.invoke_endpoint(EndpointName="e", TargetModel=name, Body=json.dumps(rows))
        return json.load(reply["Body"])["predictions"][0]

    def on_tfs_grpc(name):
        request = predict_pb2.PredictRequest(model_spec={"name": name})
        request.inputs["x"].CopyFrom(tf.make_tensor_proto(ONE))
        with grpc.insecure_channel(server.address) as channel:
            stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
            return stub.Predict(request, timeout=100).outputs["y"].float_val[0]

    def on_triton(module, address, name):
        with module.InferenceServerClient(address) as client:
            return client.infer(name, [triton_tensor(module, "x", ONE)]).as_numpy("y")[0]

    calls = {
        "m0": lambda name: answer(server, name),
        "m1": lambda name: server.predict([1], path=f"/models/{name}/invoke")[0],
        "m2": lambda name: server.predict([1], path=f"/v1/models/{name}:predict")[0],
        "m3": on_tfs_grpc,
        "m4": lambda name: on_triton(triton_http, f"127.0.0.1:{server.port}", name),
        "m5": lambda name: on_triton(triton_grpc, server.address, name),
        "m6": lambda name: server.invoke("1", "text/csv", f"tfs-model-name={name}").json()[
            "predictions"
        ][0],
        "packed.tar.gz": on_runtime,
    }
    assert [call(name) for name, call in calls.items()] == list(range(1, 9))
    assert loaded(server) == {"m6", "packed"}
    assert server.get("/v2/models/m0").json()["versions"] == ["1"]
    regressed = server.post(
        "/v1/models/affine/versions/1:regress",
        json={"signature_name": "regress", "examples": [{"x": 2.0}]},
    )
    assert regressed.json() == {"results": [3.0]}


def test_callers_share_a_load_and_the_least_recently_used_goes(server):
    assert [answer(server, name) for name in ("m1", "m2", "m1")] == [2, 3, 2]
    names = "model_loads_total", "model_evictions_total", "model_load_seconds_count"
    before, waits = list(map(server.metric, names)), server.metric("load_wait_seconds_count")
    assert in_parallel(lambda _: answer(server, "m3"), range(12), 12) == [4] * 12
    assert loaded(server) == {"m1", "m3"}
    assert list(map(server.metric, names)) == [count + 1 for count in before]
    assert server.metric("load_wait_seconds_count") > waits + 1


def test_more_models_at_once_than_there_is_room_for(server):
    numbers = [*range(6)] * 3
    assert in_parallel(lambda n: answer(server, f"m{n}") - 1, numbers, 9) == numbers
    assert server.metric("loaded_models") == 2


@pytest.mark.parametrize(
    "name", ["nothing", "escape", "..%2Foutside", "%2Fetc", "m0%2F1", "m0%00", "x" * 300]
)
def test_an_unknown_name_is_404_and_becomes_no_label(server, name):
    for path in (f"/v1/models/{name}:predict", f"/models/{name}/invoke"):
        reply = server.invoke({"instances": [1]}, path=path)
        assert reply.status_code == 404 and "not found" in reply.json()["error"]
    assert f'model="{name}"' not in server.get("/metrics").text


def test_a_request_must_name_its_model(server):
    reply = server.invoke({"instances": [1]})
    assert reply.status_code == 400 and "tfs-model-name" in reply.json()["error"]


def test_a_broken_model_is_tried_again_only_when_its_files_change(server, root):
    graph = shutil.copytree(root / "m4", root / "late") / "1/saved_model.pb"
    graph.write_bytes((whole := graph.read_bytes())[:1000])
    before, failures = loaded(server), server.metric("model_loads_total", outcome="failed")
    for _ in range(3):
        reply = ask(server, "late")
        assert reply.status_code == 500 and "truncated or corrupt" in reply.json()["error"]
    probe = server.get("/v2/models/late/ready")
    assert probe.status_code == 503 and "truncated or corrupt" in probe.json()["error"]
    assert server.metric("model_loads_total", outcome="failed") == failures + 1
    assert loaded(server) == before and server.ping() == 200
    graph.write_bytes(whole)
    assert answer(server, "late") == 5


def test_labels_traffic_and_watch(server, root):
    shutil.copytree(root / "m1/1", root / "rolled/1")
    shutil.copytree(root / "m2/1", root / "rolled/2")
    write(root / "rolled/labels.json", '{"stable": 1, "canary": 2}')
    write(root / "rolled/serving.toml", "[traffic]\nstable = 100\ncanary = 0")
    assert ask(server, "rolled").headers[ATTRIBUTES] == "tfs-model-name=rolled,tfs-model-version=1"
    assert answer(server, "rolled,tfs-model-label=canary") == 3
    shutil.copytree(root / "m3/1", root / "rolled/new").rename(root / "rolled/3")
    write(root / "rolled/serving.toml", "[traffic]\n3 = 1")
    eventually(lambda: answer(server, "rolled") == 4)


def test_a_file_is_imported(server, root):
    import keras

    layer = keras.layers.Rescaling(1, offset=20)
    keras.Sequential([keras.Input((), name="x"), layer]).save(root / "raw.keras")
    assert answer(server, "raw") == 21


def test_a_script_may_call_a_model_that_is_not_loaded(server):
    assert answer(server, "m0") + answer(server, "m1") == 3
    assert ask(server, "calls").text == "7.0"
    assert loaded(server) == {"calls", "m5"}


def begin_stream(server, signal):
    reply = server.invoke(str(signal), "text/plain", "tfs-model-name=waits", stream=True)
    assert reply.raw.read(6) == b"begun "
    return reply


def test_a_killed_workers_pins_are_cleared(server, tmp_path):
    with begin_stream(server, tmp_path / "never"):
        for worker in server.workers():
            worker.kill()
    eventually(
        lambda: answer(server, "m0") + answer(server, "m1") and "waits" not in loaded(server)
    )


def test_a_model_in_use_or_with_state_stays(server, tmp_path):
    """This is the last test on its server, since the counter keeps its place."""

    def count():
        return server.predict([0], "tfs-model-name=counter")[0]

    assert count() == 1
    with begin_stream(server, tmp_path / "go") as stream, ThreadPoolExecutor() as pool:
        waiter = pool.submit(answer, server, "m2")
        with pytest.raises(requests.Timeout):  # and its load is given up
            requests.post(f"{server.url}/models/m3/invoke", json=[1], timeout=2)
        assert count() == 2
        assert not waiter.done() and loaded(server) == {"counter", "waits"}
        (tmp_path / "go").touch()
        assert stream.raw.read() == b"2.0" and waiter.result() == 3
    eventually(lambda: not server.metric("requests_in_flight"))
    assert count() == 3 and loaded(server) == {"counter", "m2"}


def test_a_model_that_is_never_idle_makes_way_and_waiters_hold_no_slot(serve, root):
    server = serve(
        root,
        "--on-demand",
        SAGEMAKER_TFS_MAX_LOADED_MODELS=1,
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=4,
        SAGEMAKER_TFS_MAX_WAITING_REQUESTS=4,
    )
    name = "busy"
    slow = (lambda x: {"y": x + tf.reduce_sum(tf.random.uniform([1 << 23])) * 0}, "float32", [None])
    export(root / name / "1", {"serving_default": slow})
    assert answer(server, name) == 1
    (engine,) = server.engines()
    is_over = threading.Event()

    def keep_busy():
        while not is_over.is_set():
            assert answer(server, name) == 1

    with ThreadPoolExecutor(4) as pool:
        busy = [pool.submit(keep_busy) for _ in range(4)]
        try:
            eventually(lambda: server.metric("requests_total", model=name) > 8)
            assert in_parallel(lambda _: answer(server, "m2"), range(4)) == [3] * 4
        finally:
            is_over.set()
        assert [client.result() for client in busy] == [None] * 4
    assert server.engines() == [engine]
    assert server.predict([0], "tfs-model-name=counter") == [1]
    reply = ask(server, "m2")
    assert reply.status_code == 507 and "has state" in reply.json()["error"]


def test_idle_models_a_shared_script_and_a_default(serve, root, tmp_path):
    for name in ("m1", "counter"):
        shutil.copytree(root / name, tmp_path / name)
    write(
        tmp_path / "code/inference.py",
        "def output_handler(response, context):\n"
        "    return context.model_name.encode() + response.content, 'text/plain'",
    )
    server = serve(
        tmp_path,
        "--on-demand",
        SAGEMAKER_TFS_IDLE_SECONDS=1,
        SAGEMAKER_TFS_DEFAULT_MODEL_NAME="m1",
    )
    assert ask(server, "counter").text.startswith("counter{")
    for evictions in (1, 2):
        assert json.loads(server.invoke({"instances": [1]}).text.removeprefix("m1")) == {
            "predictions": [2]
        }
        eventually(lambda: server.get("/v1/models/m1").ok and loaded(server) == {"counter"})
        assert server.metric("model_evictions_total", reason="idle") == evictions
    assert ask(server, "nothing").status_code == 404


def test_the_memory_limit_evicts_but_not_for_a_model_that_could_never_fit(serve, tmp_path):
    weights = tf.Variable(tf.zeros([25 * MEGABYTE]))
    add = (lambda x: {"y": x + tf.gather(weights, tf.cast(x, tf.int32))}, "float32", [None])
    for number in range(5):
        weights.assign(tf.fill(weights.shape, float(number)))
        export(tmp_path / f"m{number}/1", {"serving_default": add}, weights=weights)
    with (shutil.copytree(MODELS / "affine", tmp_path / "huge") / "1/padding").open("wb") as file:
        file.truncate(2000 * MEGABYTE)
    with Server(tmp_path, "--on-demand").ready() as server:
        assert answer(server, "m0") == 1
        limit = used_by(psutil.Process(server.process.pid)) // MEGABYTE + 330
    server = serve(tmp_path, "--on-demand", SAGEMAKER_TFS_MEMORY_LIMIT_MB=limit)
    assert in_parallel(lambda n: answer(server, f"m{n}"), range(5), 2) == [1, 2, 3, 4, 5]
    assert server.metric("model_evictions_total", reason="memory")
    assert used_by(psutil.Process(server.process.pid)) < limit * MEGABYTE
    before, reply = loaded(server), ask(server, "huge")
    assert reply.status_code == 507 and "no other model" in reply.json()["error"]
    assert before and loaded(server) == before


def test_the_model_directory_must_hold_models(launch):
    assert (
        "needs a folder that holds models" in launch(MODELS / "affine/1", "--on-demand").failure()
    )
