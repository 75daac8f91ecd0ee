"""A multi-model endpoint's memory: what unloads return, and running out of it."""

import gzip
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.models import faults
from sagemaker_tfs.supervisor.lifecycle.memory import used_by
from tests.support.samples import KEEPS_ITS_ADDRESS, export, export_counter, export_offset
from tests.support.servers import Server, copy_model, eventually, is_running, write

MEGABYTE = 1 << 20
# With oneDNN, an engine returns nothing of an unloaded model.
MODE = {
    "SAGEMAKER_MULTI_MODEL": "true",
    "SAGEMAKER_TFS_CODE_DIR": "/no/such/folder",
    "TF_ENABLE_ONEDNN_OPTS": 1,
    "SAGEMAKER_TFS_WAIT_TIME_SECONDS": 120,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    import tensorflow as tf

    root = tmp_path_factory.mktemp("models")
    weights = tf.Variable(tf.ones([100 * MEGABYTE // 4]))
    look_up = (lambda x: {"y": tf.gather(weights, x)}, "int32", [None])
    export(root / "large/1", {"serving_default": look_up}, weights=weights)
    copy_model("affine", root / "small")
    return root


def predict(server, name, value=2):
    return server.predict([value], path=f"/models/{name}/invoke")[0]


def engine_megabytes(server):
    return sum(engine.memory_info().rss for engine in server.engines()) // MEGABYTE


def test_unloaded_memory_returns_and_no_request_fails(serve, root):
    server = serve(root, **MODE)
    assert server.load("small", root / "small").ok
    (old,), before, done = server.engines(), engine_megabytes(server), threading.Event()

    def keep_calling(body):
        replies = set()
        while not done.wait(0.005):
            replies.add(server.invoke(body, path="/models/small/invoke").text)
        return replies

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, body) for body in ("2", {"instances": [2]})]
        try:
            assert all(server.load(name, root / "large").ok for name in "abc")
            assert engine_megabytes(server) > before + 250
            assert all(server.unload(name).ok for name in "abc")
            eventually(lambda: not is_running(old), 180)
        finally:
            done.set()
    for caller in callers:
        assert {"".join(reply.split()) for reply in caller.result()} == {'{"predictions":[4.0]}'}
    assert engine_megabytes(server) < before + 50


def test_a_version_that_comes_while_its_engine_is_replaced_is_served(serve, root):
    server = serve(root, "--watch", **MODE)
    folder, draft = export_offset(root / "live/1", 1).parent, export_offset(root / "draft", 2)
    assert server.load("m", folder).ok and server.load("a", root / "large").ok
    (old,) = server.engines()
    assert server.unload("a").ok
    (new,) = eventually(lambda: set(server.engines()) - {old})
    new.suspend()
    draft.rename(folder / "2")
    time.sleep(5)  # in which the old engine could load it
    new.resume()
    eventually(lambda: not is_running(old), 180)
    eventually(lambda: predict(server, "m") == 4)


def test_a_failed_replacement_leaves_no_half_added_version(serve, root):
    folder = export_offset(root / "kept/1", 1).parent
    first, second = export_offset(root / "first", 2), export_offset(root / "second", 100)
    server = serve(root, "--watch", **MODE)
    assert server.load("m", folder).ok and server.load("a", root / "large").ok
    (old,) = server.engines()
    assert server.unload("a").ok
    (new,) = eventually(lambda: set(server.engines()) - {old})
    new.suspend()
    first.rename(folder / "2")
    time.sleep(5)  # The old engine could load the version in this time.
    shutil.rmtree(folder / "2")
    new.kill()
    eventually(lambda: "for later loads" in server.log)
    second.rename(folder / "2")
    eventually(lambda: predict(server, "m") != 3)
    assert predict(server, "m") == 102


def test_at_the_limit_a_load_takes_the_place_of_an_unloaded_model(serve, root):
    """A model with state pins the engine, so only reuse can make the room."""
    server = serve(root, SAGEMAKER_TFS_MEMORY_LIMIT_MB=1400, **MODE)
    assert server.load("counter", export_counter(root / "counter")).ok
    assert predict(server, "counter", 0) == 1
    count = 0
    while (reply := server.load(f"m{count}", root / "large")).ok and count < 14:
        count += 1
    assert reply.status_code == 507 and count >= 3
    for names in (["m0"], ["m0", "m1", "m2"]):
        assert all(server.unload(name).ok for name in names)
        assert [server.load(name, root / "large").status_code for name in names] == [200] * len(
            names
        )
        assert predict(server, "m0") == 1
    assert server.load("extra", root / "large").status_code == 507
    assert predict(server, "counter", 0) == 2


BALLAST = """
held = []
def handler(data, context):
    held.append(b"x" * int(data.read()))
    return "", "text/plain"
"""


@pytest.mark.skipif(not psutil.LINUX, reason="reads shared memory")
def test_a_load_takes_an_unloaded_models_place_even_past_the_usable_share(serve, root):
    server = serve(root, SAGEMAKER_TFS_MEMORY_LIMIT_MB=2000, **MODE)
    write(copy_model("affine", root / "ballast") / "code/inference.py", BALLAST)
    assert server.load("ballast", root / "ballast").ok
    assert server.load("a", root / "large").ok and server.unload("a").ok
    used = used_by(psutil.Process(server.process.pid))
    assert server.invoke(str(1850 * MEGABYTE - used), path="/models/ballast/invoke").ok
    assert server.load("b", root / "large").status_code == 200
    assert server.load("c", root / "large").status_code == 507


def test_an_engine_is_not_replaced_under_a_model_whose_files_have_changed(serve, root):
    server = serve(root, SAGEMAKER_TFS_MEMORY_LIMIT_MB=3000, **MODE)
    folder = export_offset(root / "changed/1", 1).parent
    assert server.load("m", folder).ok and predict(server, "m") == 3
    shutil.rmtree(folder)
    export_offset(folder / "1", 100)
    engines = server.engines()
    assert server.load("a", root / "large").ok and server.unload("a").ok
    with (copy_model("affine", root / "vast") / "1/variables/pad").open("wb") as padding:
        padding.truncate(4000 * MEGABYTE)
    # Before it is refused, every engine that can be replaced is.
    assert server.load("vast", root / "vast").status_code == 507
    assert predict(server, "m") == 3 and server.engines() == engines


def test_a_very_large_model_has_an_engine_of_its_own(serve, root):
    server = serve(root, **MODE)
    with (copy_model("affine", root / "huge") / "1/variables/padding").open("wb") as padding:
        padding.truncate(1450 * MEGABYTE)
    assert server.load("huge", root / "huge").ok
    (own,) = server.engines()
    assert server.load("small", root / "small").ok
    assert server.unload("huge").ok and not is_running(own)
    assert predict(server, "small") == 4


SCRIPT = """
import numpy, requests
def handler(data, context):
    way = data.read()
    if way == b"python":
        bytearray(1 << 60)
    if way == b"numpy":
        numpy.empty(1 << 60, "uint8")
    if way == b"predict":
        context.predict({"x": numpy.array([1 << 55])})
    if way == b"post":
        raise ValueError(requests.post(context.rest_uri, json={"instances": [1 << 55]}).text)
    raise ValueError("no memory of this")
"""


@pytest.fixture(scope="module")
def greedy(root):
    """Its models allocate as many floats as they are asked for."""
    import tensorflow as tf

    fill = (lambda x: {"y": tf.random.uniform(x[:1])[None, -1:]}, "int64", [None])
    for name in ("greedy", "scripted"):
        export(root / name / "1", {"serving_default": fill})
    write(root / "scripted/code/inference.py", SCRIPT)
    with Server(root, SAGEMAKER_GUNICORN_WORKERS=1, **MODE).ready() as server:
        assert all(server.load(name, root / name).ok for name in ("greedy", "scripted"))
        yield server


def test_a_failed_allocation_in_the_engine_is_507(greedy):
    reply = greedy.invoke({"instances": [1 << 55]}, path="/models/greedy/invoke")
    assert (reply.status_code, "OOM when allocating" in reply.text) == (507, True), reply.text


def test_tf_servings_own_route_keeps_its_status(greedy):
    reply = greedy.invoke({"instances": [1 << 55]}, path="/v1/models/greedy:predict")
    assert reply.status_code == 429


@pytest.mark.parametrize("way", ["python", "numpy", "predict", "post", "other"])
def test_a_script_that_runs_out_of_memory_is_507(greedy, way):
    reply = greedy.invoke(way, path="/models/scripted/invoke")
    assert reply.status_code == (500 if way == "other" else 507), reply.text


@pytest.mark.skipif(not psutil.LINUX, reason="limits another process")
def test_a_worker_that_runs_out_of_memory_is_507(greedy):
    def send(rows):
        body, headers = gzip.compress(b"1\n" * rows), {"Content-Encoding": "gzip"}
        return greedy.invoke(body, "text/csv", path="/models/greedy/invoke", headers=headers)

    send(50_000)  # so that its threads exist
    (worker,) = greedy.workers()
    before = worker.rlimit(psutil.RLIMIT_AS)
    worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 16 * MEGABYTE, before[1]))
    try:
        reply = send(10_000_000)
    finally:
        worker.rlimit(psutil.RLIMIT_AS, before)
    assert reply.status_code == 507, reply.text


@pytest.mark.parametrize(
    "error",
    [
        errors.Overloaded("Run() timeout exceeded while waiting in batching queue"),
        errors.Overloaded("the body needs about 9.0 MB of memory, and other requests hold 5.0 MB"),
        errors.TooLarge("with the body, this request needs about 9.0 MB of memory"),
        errors.InvalidInput("OOM when allocating"),
        errors.ServingError("unknown word: OOM when allocating"),
    ],
)
def test_queues_budgets_and_quoted_requests_are_not_a_lack_of_memory(error):
    assert not faults.is_out_of_memory(error)


@pytest.mark.skipif(not psutil.LINUX, reason="lists open files")
def test_an_unload_closes_the_files_of_the_models_script(serve, tmp_path):
    write(copy_model("affine", tmp_path / "m") / "code/inference.py", KEEPS_ITS_ADDRESS)
    server = serve(tmp_path, **MODE)
    supervisor = psutil.Process(server.process.pid)

    def descriptors_of_files():
        return sum(
            path.readlink().is_absolute() for path in Path(f"/proc/{supervisor.pid}/fd").iterdir()
        )

    before = descriptors_of_files()
    assert server.load("m", tmp_path / "m").ok and server.unload("m").ok
    eventually(lambda: descriptors_of_files() <= before, 10)
