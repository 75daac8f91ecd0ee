"""How --on-demand finds room when models have scripts or state, and what it does with none."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.supervisor.lifecycle.memory import used_by
from sagemaker_tfs.supervisor.on_demand.failures import Failures
from sagemaker_tfs.supervisor.on_demand.service import _is_the_models_own
from tests.support.samples import export_counter, export_offset
from tests.support.servers import Server, eventually, in_parallel, write

PASSES = "def output_handler(response, context):\n    return response.content, 'application/json'\n"
# Each of two requests holds its own model before either calls the third.
CALLS = """
import os, pathlib, time, requests
def handler(data, context):
    folder = pathlib.Path(data.read().decode())
    (folder / context.model_name).touch()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.02)
    if folder.name == "predict":
        return str(context.predict({"x": [0.0]}, model_name="plain")["y"][0]), "text/plain"
    reply = requests.post(
        context.rest_uri.replace(f"models/{context.model_name}", "models/plain"),
        json={"instances": [0]},
    )
    return f"{reply.status_code} {reply.text}", "text/plain"
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("room")
    export_offset(root / "plain/1", 1)
    return root


@pytest.fixture(scope="module")
def tight(root):
    """It has 380 MB for models, beside one engine."""
    with Server(root, "--on-demand", SAGEMAKER_GUNICORN_WORKERS=1).ready() as server:
        assert ask(server, "plain").ok
        limit = int((used(server) + 380) / 0.9)
    variables = {"SAGEMAKER_GUNICORN_WORKERS": 1, "SAGEMAKER_TFS_MEMORY_LIMIT_MB": limit}
    with Server(root, "--on-demand", **variables).ready() as server:
        server.limit = limit
        yield server


def add_scripted(root, script, *names):
    for name in names:
        shutil.copytree(root / "plain", root / name / "model")
        write(root / name / "code/inference.py", script)
    return names


def pad(version, megabytes):
    """A model's size is estimated from its files."""
    with (version / "padding").open("wb") as file:
        file.truncate(megabytes * MEGABYTE)


def ask(server, name):
    return server.invoke({"instances": [0]}, path=f"/models/{name}/invoke")


def used(server):
    return used_by(psutil.Process(server.process.pid)) // MEGABYTE


def loaded(server):
    return {m["modelName"] for m in server.get("/models").json()["models"] if m["loaded"]}


def test_a_load_evicts_only_as_many_scripts_as_it_needs(tight, root):
    script = "kept = b'1' * (40 << 20)\n" + PASSES
    counts = []
    for name in add_scripted(root, script, *(f"small{n}" for n in range(7))):
        assert ask(tight, name).ok
        counts.append(len(loaded(tight)))
    assert tight.metric("model_evictions_total", reason="memory")
    assert counts[-1] >= max(counts) - 1 >= 2


def test_large_scripts_take_turns_within_the_limit(tight, root):
    script = "import time\nkept = b'1' * (200 << 20)\ntime.sleep(0.3)\n" + PASSES
    first, *names = add_scripted(root, script, *(f"large{n}" for n in range(4)))
    assert ask(tight, first).ok  # nothing could have told its size
    for _ in ("guessed", "remembered"):
        with ThreadPoolExecutor() as pool:
            replies, readings = [pool.submit(ask, tight, name) for name in names], []
            eventually(lambda: readings.append(used(tight)) or all(r.done() for r in replies))  # noqa: B023
        assert [reply.result().json() for reply in replies] == [{"predictions": [1]}] * 3
        assert max(readings) <= tight.limit


def test_no_room_beside_state_evicts_nothing_and_is_not_held_against_the_model(tight, root):
    """This is the last test on its server, since the counter keeps its memory."""
    export_counter(root / "counter/model/1")
    write(root / "counter/code/inference.py", "kept = b'1' * (200 << 20)\n" + PASSES)
    pad(shutil.copytree(root / "plain", root / "wide") / "1", 170)
    assert ask(tight, "counter").ok and ask(tight, "plain").ok
    before, reply = loaded(tight), ask(tight, "wide")
    assert reply.status_code == 507 and "have state" in reply.json()["error"]
    assert loaded(tight) == before >= {"counter", "plain"}
    assert "'wide' is not tried again for 1 s" in tight.log


def test_only_a_models_own_faults_lengthen_its_pause():
    failures, error = Failures(), errors.ServingError("it failed")
    pauses = [failures.remember("m", 1, error, is_own) for is_own in (False, True, False, True)]
    assert pauses == [1, 10, 1, 20]
    full = errors.InvalidInput("cannot unpack m.tar.gz: [Errno 28] No space left on device")
    causes = errors.Unavailable("restart"), errors.OutOfResources("no room"), full, error
    assert list(map(_is_the_models_own, causes)) == [False, False, False, True]


def test_scripts_that_hold_all_the_room_do_not_wait_for_each_other(serve, root, tmp_path):
    names = add_scripted(root, CALLS, "a", "b")
    server = serve(
        root,
        "--on-demand",
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_MAX_LOADED_MODELS=2,
        SAGEMAKER_TFS_ENABLE_BATCHING="true",  # so that a script's own calls reach a worker
    )

    def call_both(how):
        (folder := tmp_path / how).mkdir()
        return in_parallel(
            lambda name: server.invoke(str(folder), "text/plain", f"tfs-model-name={name}"), names
        )

    served, refused = sorted(call_both("predict"), key=lambda reply: reply.status_code)
    assert served.text == "1.0"
    assert refused.status_code == 503 and "holds one while it waits" in refused.json()["error"]
    assert sorted(reply.text[:3] for reply in call_both("rest")) == ["200", "503"]


def test_slow_scripts_hold_up_no_plain_model(serve, root, tmp_path):
    script = (
        f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}):\n"
        f"    open({str(tmp_path / 'begun')!r}, 'w').close()\n    time.sleep(0.2)\n"
    )
    names = add_scripted(root, script + PASSES, *(f"slow{n}" for n in range(16)))
    server = serve(root, "--on-demand", SAGEMAKER_GUNICORN_WORKERS=1)
    with ThreadPoolExecutor(len(names)) as pool:
        replies = [pool.submit(ask, server, name) for name in names]
        try:
            eventually((tmp_path / "begun").exists)
            assert ask(server, "plain").ok and loaded(server) == {"plain"}
        finally:
            (tmp_path / "go").touch()
        assert all(reply.result().ok for reply in replies)


def export_crowded_out(path, process):
    """As on a full GPU, only the engine finds that it does not fit, while `process` runs."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        # TensorFlow would look for a constant path once, at the export.
        status = tf.placeholder_with_default(f"/proc/{process.pid}/stat", [])
        rivals = tf.size(tf.io.matching_files(status), out_type=tf.int64)
        total = tf.reduce_sum(tf.random.uniform([rivals * (1 << 55)]))
        start = tf.group(tf.debugging.Assert(total >= 0, [total]))
        x = tf.placeholder(tf.float32, [None])
        tf.saved_model.simple_save(session, str(path), {"x": x}, {"y": x + 5}, start)


@pytest.mark.skipif(not psutil.LINUX, reason="the models look in /proc")
def test_an_engine_that_is_out_of_memory_gets_more_evicted(serve, root):
    (rival,) = add_scripted(root, PASSES, "rival")
    server = serve(root, "--on-demand", SAGEMAKER_GUNICORN_WORKERS=1)
    assert ask(server, rival).ok
    export_crowded_out(root / "crowded/1", server.scripts()[0])
    assert ask(server, "crowded").json() == {"predictions": [5]}
    assert loaded(server) == {"crowded"}

    export_crowded_out(root / "hopeless/1", server.process)
    names = [shutil.copytree(root / "plain", root / f"spare{n}").name for n in range(4)]
    assert all(ask(server, name).ok for name in names)
    for _ in ("tried", "remembered"):
        reply = ask(server, "hopeless")
        assert reply.status_code == 507 and "OOM when allocating" in reply.json()["error"]
        assert set(names[-2:]) <= loaded(server) < set(names)


def test_files_are_imported_one_at_a_time_and_hold_up_no_plain_model(serve, root):
    import keras

    for n in range(2):
        layer = keras.layers.Rescaling(1, offset=n)
        keras.Sequential([keras.Input((), name="x"), layer]).save(root / f"raw{n}.keras")
    server = serve(root, "--on-demand", SAGEMAKER_GUNICORN_WORKERS=1)

    def importers():
        children = psutil.Process(server.process.pid).children()
        return [process for process in server.matching(".keras") if process in children]

    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(ask, server, f"raw{n}") for n in range(2)]
        eventually(importers)
        (importer,) = importers()
        importer.suspend()
        try:
            assert ask(server, "plain").ok
            assert importers() == [importer] and loaded(server) == {"plain"}
        finally:
            importer.resume()
        assert [reply.result().json()["predictions"] for reply in replies] == [[0], [1]]
