"""On a multi-model endpoint, one model's trouble stays its own."""

import threading
from contextlib import contextmanager

import pytest

from tests.support.samples import KEEPS_ITS_ADDRESS
from tests.support.servers import Server, copy_model, eventually, in_parallel, last_line, write

MODE = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_TFS_CODE_DIR": "/no/such/folder"}
FATAL = 13


def export_killer(path, on_load=None, on_run=None):
    """y = x, but it aborts its process on 13, and at a load or a run if that file exists."""
    import tensorflow as tf

    def abort_if(condition):
        def abort():
            with tf.control_dependencies([tf.raw_ops.Abort(error_msg="on purpose")]):
                return tf.identity(tf.timestamp())

        return tf.cond(condition, abort, tf.timestamp)

    def exists(file):
        return tf.size(tf.io.matching_files(str(file or path / "never"))) > 0

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", [None])
        with tf.control_dependencies(
            [abort_if(tf.reduce_any(tf.equal(x, FATAL)) | exists(on_run))]
        ):
            y = x + tf.zeros_like(x)
        start = tf.group(abort_if(exists(on_load)))
        v1.saved_model.simple_save(session, str(path / "1"), {"x": x}, {"y": y}, start)
    return path


def call(server, name, value=2):
    return server.invoke({"instances": [value]}, path=f"/models/{name}/invoke")


def all_answer(server, names):
    replies = [call(server, name) for name in names]
    for reply in replies:  # A script may pass on the 503 of an engine that has only just died.
        assert reply.status_code in (200, 503) or "503 Server Error" in reply.text, reply.text
    return all(reply.ok and reply.json()["predictions"] == [4] for reply in replies)


@contextmanager
def always_healthy(server):
    statuses, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            statuses.add(server.ping())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert statuses == {200} and server.process.poll() is None


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, **MODE).ready() as server:
        assert server.load("a", copy_model("affine", tmp_path / "affine")).ok
        assert server.load("b", tmp_path / "affine").ok
        with always_healthy(server):
            yield server


def test_a_model_whose_requests_kill_its_engine_is_evicted_and_then_kept_apart(server, tmp_path):
    assert server.load("killer", export_killer(tmp_path / "killer")).ok
    eventually(lambda: call(server, "killer", FATAL).status_code == 404, 240)
    eventually(lambda: all_answer(server, "ab"))
    assert "unloading model 'killer': it keeps failing" in server.log
    assert server.load("killer", tmp_path / "killer").ok
    assert call(server, "killer", FATAL).status_code == 503
    assert all_answer(server, "ab"), "it no longer shares an engine"


@pytest.mark.parametrize("moment", ["on_load", "on_run"], ids=["load", "warm-up"])
def test_a_model_that_kills_every_restart_is_evicted(server, tmp_path, moment):
    trigger = tmp_path / "trigger"
    assert server.load("killer", export_killer(tmp_path / "killer", **{moment: trigger})).ok
    trigger.touch()
    server.engines()[0].kill()
    eventually(lambda: server.get("/models/killer").status_code == 404, 240)
    eventually(lambda: all_answer(server, "ab"))


def test_a_load_that_kills_its_engine_fails_alone_and_only_once_harms_others(server, tmp_path):
    export_killer(tmp_path / "killer", on_run=write(tmp_path / "trigger", ""))
    loads = (("killer", tmp_path / "killer"), ("c", tmp_path / "affine"))
    killer, innocent = in_parallel(lambda load: server.load(*load), loads)
    assert (killer.status_code, innocent.status_code) == (500, 200), innocent.text
    assert "SIGABRT" in killer.text
    eventually(lambda: all_answer(server, "abc"))
    engines = server.engines()
    assert server.load(*loads[0]).status_code == 500
    assert all_answer(server, "abc") and server.engines() == engines


def test_a_script_that_kept_its_engines_address_works_after_a_division(server, tmp_path):
    write(copy_model("affine", tmp_path / "scripted") / "code/inference.py", KEEPS_ITS_ADDRESS)
    assert server.load("c", tmp_path / "scripted").ok
    for _ in range(2):
        eventually(lambda: all_answer(server, "abc"), 240)
        (engine,) = server.engines()
        engine.kill()
        eventually(lambda: not call(server, "a").ok)
    eventually(lambda: all_answer(server, "abc"), 240)
    assert len(server.engines()) == 2 and "inference.py was killed" not in server.log


def test_a_model_is_kept_apart_only_until_a_load_of_it_succeeds(server, tmp_path):
    trigger = write(tmp_path / "trigger", "")
    assert server.load("m", export_killer(tmp_path / "m", on_load=trigger)).status_code == 500
    trigger.unlink()
    assert server.load("m", tmp_path / "m").ok and len(server.engines()) == 2
    assert server.unload("m").ok
    assert server.load("m", tmp_path / "m").ok and len(server.engines()) == 1


def test_the_shared_script_outlives_crashes_but_must_be_able_to_start(serve, tmp_path):
    script = write(
        tmp_path / "code/inference.py",
        "import os\n"
        "def handler(data, context):\n"
        "    return os._exit(1) if context.model_name == 'bad' else ('fine', 'text/plain')\n",
    )
    server = serve(tmp_path, **MODE | {"SAGEMAKER_TFS_CODE_DIR": script.parent})
    assert server.load("good", copy_model("affine", tmp_path / "affine")).ok
    assert server.load("bad", tmp_path / "affine").ok
    with always_healthy(server):
        for _ in range(7):
            assert call(server, "bad").status_code == 503
            eventually(lambda: call(server, "good").text == "fine")
    script.write_text("import nothing_here")
    call(server, "bad")
    assert server.process.wait(60) == 1 and "nothing_here" in last_line(server.log)


def test_on_demand_a_model_that_crashes_engines_gives_its_slot_back(serve, tmp_path):
    export_killer(tmp_path / "killer")
    for name in "ab":
        copy_model("affine", tmp_path / name)
    server = serve(tmp_path, "--on-demand", SAGEMAKER_TFS_MAX_LOADED_MODELS=2)

    def is_evicted():
        assert call(server, "killer", FATAL).status_code == 503
        return server.metric("model_evictions_total", reason="fault")

    with always_healthy(server):
        eventually(is_evicted, 240)
        eventually(lambda: all_answer(server, "ab"))
        assert all(server.get(f"/models/{name}").json()["loaded"] for name in "ab")
        assert call(server, "killer").json() == {"predictions": [2]}
