"""A loaded version never changes under a request. Model A says cat, and model B says bus."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.samples import export, export_offset
from tests.support.servers import copy_model, eventually, write

MULTI_MODEL = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_TFS_CODE_DIR": "/no/such/folder"}
WAITS = """
import os, time
def input_handler(data, context):
    path = data.read().decode()
    open(path + ".begun", "w").close()
    while not os.path.exists(path):
        time.sleep(0.02)
    return '{"instances": [1]}'
def output_handler(response, context):
    return response.content, "application/json"
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    import tensorflow as tf

    root, weights = tmp_path_factory.mktemp("classifiers"), tf.Variable([0.0, 0.0])
    score = (lambda x: {"y": x[:, None] * weights}, "float32", [None])
    for name, scores, classes in (("a", [0.9, 0.1], "cat\ndog"), ("b", [0.1, 0.9], "car\nbus")):
        weights.assign(scores)
        export(root / name / "1", {"serving_default": score}, weights=weights)
        write(root / name / "classes.txt", classes)
        write(root / name / "serving.toml", '[classes]\nnames = "classes.txt"\ntop_k = 1')
    return root


def said(reply):
    words = [word for word in ("cat", "dog", "car", "bus") if f'"{word}"' in reply.text]
    return words[0] if reply.ok else reply.status_code


def ask(server, path="/invocations"):
    return said(server.invoke({"instances": [1]}, path=path))


def test_a_name_is_reused_only_after_the_old_models_requests(serve, exports, tmp_path):
    server, path = serve(exports, **MULTI_MODEL), "/models/m/invoke"
    assert server.load("neighbour", exports / "a").ok and server.load("m", exports / "a").ok
    assert ask(server, path) == "cat"
    slow_to_decode = b'"1"\n' * 1_000_000
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.invoke, slow_to_decode, "text/csv", path=path)
        eventually(lambda: server.metric("requests_in_flight"))
        assert server.unload("m").ok and server.load("m", exports / "b").ok
        assert said(reply.result()) == "cat"
    assert ask(server, path) == "bus"


@pytest.mark.parametrize("mode", ["single", "on demand", "multi-model"])
def test_a_restart_never_mixes_new_files_with_old_labels(serve, exports, tmp_path, mode):
    folder, path = shutil.copytree(exports / "a", tmp_path / "m"), "/models/m/invoke"
    if mode == "single":
        server, path = serve(folder), "/invocations"
    elif mode == "on demand":
        server = serve(tmp_path, "--on-demand")
    else:
        server = serve(tmp_path, **MULTI_MODEL)
        assert server.load("m", folder).ok
    assert ask(server, path) == "cat"
    shutil.copytree(exports / "b", folder, dirs_exist_ok=True)
    assert ask(server, path) == "cat"
    server.engines()[0].kill()
    seen = set()

    def is_back():
        seen.add(answer := ask(server, path))
        if answer == 404:  # SageMaker would do the same.
            assert server.load("m", folder).ok
        return answer not in (404, 503)

    eventually(is_back, 120)
    assert seen - {404, 503} == {"bus"} and server.ping() == 200


def test_under_watch_each_request_gets_one_models_scores_and_names(serve, exports, tmp_path):
    folder = shutil.copytree(exports / "a", tmp_path / "models/m")
    write(folder.parent / "code/inference.py", WAITS)
    server, go = serve(folder.parent, "--watch"), tmp_path / "go"

    def ask_script():
        return said(server.invoke(str(write(tmp_path / "now", ""))))

    with ThreadPoolExecutor() as pool:
        early = pool.submit(server.invoke, str(go))
        try:
            eventually(go.with_suffix(".begun").exists)
            shutil.copytree(exports / "b", folder, dirs_exist_ok=True)
            assert eventually(lambda: {ask_script()} - {"cat"}) == {"bus"}
        finally:
            go.touch()
        assert said(early.result()) == "cat"
    write(folder / "classes.txt", "cat\ndog")
    assert eventually(lambda: {ask_script()} - {"bus"}) == {"dog"}
    for uri in ("/v1/models/m/versions/1", "/v1/models/m/labels/any"):
        (status,) = server.get(uri).json()["model_version_status"]
        assert (status["version"], status["state"]) == ("1", "AVAILABLE")
    assert server.get("/v1/models/m/metadata").json()["model_spec"]["version"] == "1"


def test_under_watch_a_half_copied_vocabulary_gives_way_to_the_whole(serve, tmp_path):
    import tensorflow as tf

    words = write(tmp_path / "words.txt", "one\ntwo\nthree\n")
    lines = tf.lookup.TextFileInitializer(str(words), "string", -2, "int64", -1)
    table = tf.lookup.StaticHashTable(lines, -1)
    look_up = (lambda x: {"y": table.lookup(x)}, "string", [None])
    first = export(tmp_path / "m/1", {"serving_default": look_up}, table=table)
    draft = shutil.copytree(first, tmp_path / "draft")
    write(draft / "assets/words.txt", "one\n")
    server = serve(first.parent, "--watch")
    second = draft.rename(first.with_name("2"))
    eventually(lambda: server.predict(["three"]) == [-1])
    shutil.copy(words, second / "assets")
    eventually(lambda: server.predict(["three"], "tfs-model-version=2") == [2])


def test_cold_models_survive_a_kill_and_each_is_served_when_it_is_ready(serve, tmp_path):
    """The last model's load blocks on a pipe, and so does the reload that holds all 16."""
    names = [f"m{number:02}" for number in range(15)]
    plain = export_offset(tmp_path / "first/1", 1).parent
    for name in (*names, "second"):
        shutil.copytree(plain, tmp_path / name)
    pipe = copy_model("customers", tmp_path / "last") / "1/assets/cities.txt"
    pipe.unlink()
    os.mkfifo(pipe)
    server = serve(tmp_path, "--on-demand", SAGEMAKER_TFS_TIMEOUT_SECONDS=120)

    def answer(name):
        return server.predict([1], path=f"/models/{name}/invoke")

    def stop_engine_while_loading(pool, models, staged):
        (engine,) = server.engines()
        engine.suspend()
        replies = [pool.submit(answer, name) for name in models]
        eventually(lambda: len(list(runtime.glob("model-*/versions/1"))) == staged)
        return engine, replies

    assert answer("first") == [2]
    runtime = Path(server.matching("watchdog.py")[0].cmdline()[-1])
    with ThreadPoolExecutor(17) as pool:
        engine, replies = stop_engine_while_loading(pool, names[:4], 5)
        engine.kill()
        assert [reply.result() for reply in replies] == [[2]] * 4
        assert len(server.engines()) == 1 and not server.metric(
            "model_loads_total", outcome="failed"
        )

        engine, replies = stop_engine_while_loading(pool, ["second", *names[4:]], 17)
        last = pool.submit(server.get, "/v2/models/last")
        eventually(lambda: len(list(runtime.glob("model-*/versions/1"))) == 18)
        engine.resume()
        try:
            assert [reply.result(40) for reply in replies] == [[2]] * 12 and not last.done()
        finally:
            server.process.kill()  # An orderly stop would wait for the blocked request.
