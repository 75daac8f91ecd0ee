import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagemaker_tfs.supervisor.lifecycle import shared_script
from tests.support.samples import export_offset
from tests.support.servers import (
    MODELS,
    Server,
    copy_model,
    eventually,
    in_parallel,
    is_running,
    write,
)

MODE = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_TFS_CODE_DIR": "/no/such/folder"}
SCRIPT = """
def output_handler(response, context):
    import utils
    return f"{utils.NAME} {context.model_name} {response.json()['predictions']}", "text/plain"
"""


def predict(server, name, value=2):
    return server.predict([value], path=f"/models/{name}/invoke")[0]


def add_script(folder, name):
    write(folder / "inference.py", SCRIPT)
    write(folder / "utils.py", f"NAME = {name!r}")


def blocking_model(folder):
    """Its load never ends, because its vocabulary is a pipe that nobody writes to."""
    vocabulary = copy_model("customers", folder) / "1/assets/cities.txt"
    vocabulary.unlink()
    os.mkfifo(vocabulary)
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(root):
    with Server(
        root, SAGEMAKER_GUNICORN_WORKERS=2, SAGEMAKER_TFS_MODELS_PER_ENGINE=200, **MODE
    ).ready() as server:
        assert server.load("resident", copy_model("affine", root / "resident")).ok
        yield server


def test_the_five_routes(server, root):
    url = str(copy_model("tabular", root / "five/model"))
    assert "Successfully loaded model five" in server.load("five", url).text
    again = server.load("five", url)
    assert again.status_code == 409 and "Model five is already loaded" in again.text
    assert server.get("/models/five").json() == {"modelName": "five", "modelUrl": url}
    assert {"modelName": "five", "modelUrl": url} in server.get("/models").json()["models"]
    assert (
        server.invoke("1,2,3,4", "text/csv", accept="text/csv", path="/models/five/invoke").text
        == "30.0,-2.0\n"
    )
    missing_version = server.invoke(
        [[1]], attributes="tfs-model-version=9", path="/models/five/invoke"
    )
    assert missing_version.status_code == 400, "404 would make SageMaker load it again"
    assert server.unload("five").ok
    for reply in (
        server.get("/models/five"),
        server.unload("five"),
        server.post("/models/five/invoke"),
    ):
        assert (reply.status_code, reply.json()) == (
            404,
            {"error": "Model five is not loaded yet."},
        )


def test_failed_loads_give_the_cause_and_leave_nothing(server, root):
    (root / "escape").symlink_to(MODELS / "affine")
    (root / "empty").mkdir()
    data = copy_model("affine", root / "broken") / "1/variables/variables.data-00000-of-00001"
    whole = data.read_bytes()
    data.write_bytes(b"")
    write(copy_model("affine", root / "unimportable") / "code/inference.py", "import nothing_here")
    for name, url, status, message in (
        (
            "a",
            root / "missing",
            404,
            f"Could not find valid base path {root / 'missing'} for servable a",
        ),
        ("a", root / "empty", 404, "Expected NAME/VERSION/saved_model.pb"),
        ("a", MODELS / "affine", 400, "expected a url under"),
        ("a", root / "escape", 400, "expected a url under"),
        ("a", root / "broken", 400, "version 1 of model 'a'"),
        ("a", root / "unimportable", 400, "nothing_here"),
        ("..", root / "resident", 400, "model name"),
        (7, root / "resident", 400, "as strings"),
    ):
        reply = server.load(name, url)
        assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
    assert server.get("/models/a").status_code == 404 and not server.scripts()
    data.write_bytes(whole)
    assert server.load("a", root / "broken").ok
    assert predict(server, "a") == predict(server, "resident") == 4
    assert server.unload("a").ok


def test_layouts_and_opaque_names(server, root):
    copy_model("affine/2", root / "flat")
    copy_model("affine/2", root / "deep/export/Servo/17")
    with tarfile.open(root / "packed.tar.gz", "w:gz") as archive:
        archive.add(MODELS / "affine/2", "1")
    for name, quoted, folder in (
        ("flat", "flat", "flat"),
        ('a/b: "é" %41', "a%2Fb%3A%20%22%C3%A9%22%20%2541", "deep"),
        ("packed", "packed", "packed.tar.gz"),
    ):
        assert server.load(name, root / folder).ok
        assert predict(server, quoted) == 4
        assert server.unload(quoted).ok


def test_a_reused_name_serves_the_new_model_and_script(server, root):
    add_script(copy_model("affine/2", root / "neighbour/1").parent / "code", "neighbour")
    assert server.load("neighbour", root / "neighbour").ok
    for version, expected in ((1, "round1 reused [3.0]"), (2, "round2 reused [4.0]")):
        add_script(
            copy_model(f"affine/{version}", root / "reused/1").parent / "code", f"round{version}"
        )
        assert server.load("reused", root / "reused").ok
        assert set(
            in_parallel(lambda _: server.invoke("2", path="/models/reused/invoke").text, range(16))
        ) == {expected}
        assert (
            server.invoke("2", path="/models/neighbour/invoke").text == "neighbour neighbour [4.0]"
        )
        assert server.unload("reused").ok
        assert {server.invoke("2", path="/models/reused/invoke").status_code for _ in range(8)} == {
            404
        }
        shutil.rmtree(root / "reused")
    assert server.unload("neighbour").ok and not server.scripts()


def test_fifty_models_under_eight_clients(server, root):
    for number in range(50):
        export_offset(root / f"offset{number}/1", number)

    def use(number):
        name = f"model{number}"
        assert server.load(name, root / f"offset{number}").ok
        answers = {predict(server, name, 1000) for _ in range(4)}
        assert server.unload(name).ok
        return answers, server.post(f"/models/{name}/invoke").status_code

    assert in_parallel(use, range(50)) == [({1000 + number}, 404) for number in range(50)]
    assert len(server.engines()) == 1


def test_one_of_several_loads_of_a_name_wins(server, root):
    statuses = in_parallel(lambda _: server.load("raced", root / "resident").status_code, range(6))
    assert sorted(statuses) == [200] + [409] * 5
    assert sorted(in_parallel(lambda _: server.unload("raced").status_code, range(3))) == [
        200,
        404,
        404,
    ]


def test_paging(server, root):
    folder = copy_model("encoded", root / "tiny")
    names = [f"page{number:03}" for number in range(101)]
    assert all(in_parallel(lambda name: server.load(name, folder).ok, names, 32))
    first = server.get("/models").json()
    second = server.get(f"/models?next_page_token={first['nextPageToken']}").json()
    assert [m["modelName"] for m in first["models"] + second["models"]] == [*names, "resident"]
    assert "nextPageToken" not in second
    assert server.get("/models?next_page_token=zz").status_code == 400


def test_isolation_and_recovery(serve, tmp_path):
    server = serve(tmp_path, SAGEMAKER_TFS_MODELS_PER_ENGINE=1, **MODE)
    assert not server.engines()
    assert all(
        in_parallel(lambda name: server.load(name, copy_model("affine", tmp_path / name)).ok, "ab")
    )
    engines = server.engines()
    assert len(engines) == 2
    assert server.unload("a").ok
    (left,) = filter(is_running, engines)
    left.kill()
    eventually(lambda: server.metric("restarts_total", process="engine") == 1)
    assert predict(server, "b") == 4


def test_a_hung_reload_delays_no_invocation_and_replaces_the_engine(serve, tmp_path):
    server = serve(tmp_path, SAGEMAKER_TFS_WAIT_TIME_SECONDS=8, **MODE)
    assert server.load("good", copy_model("affine", tmp_path / "good")).ok
    (old,) = server.engines()
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(server.load, "hung", blocking_model(tmp_path / "hung"))
        eventually(
            lambda: (predict(server, "good") == 4 or pytest.fail("wrong")) and not is_running(old),
            120,
        )
        assert hung.result().status_code == 504
    assert server.load("next", tmp_path / "good").ok
    assert predict(server, "good") == predict(server, "next") == 4


def test_507_comes_before_the_memory_limit(serve, tmp_path):
    server = serve(tmp_path, SAGEMAKER_TFS_MEMORY_LIMIT_MB=1500, **MODE)
    with (copy_model("affine", tmp_path / "big") / "1/variables/padding").open("wb") as padding:
        padding.truncate(1 << 30)
    reply = server.load("big", tmp_path / "big")
    assert reply.status_code == 507 and "1500 MB" in reply.text and not server.engines()
    assert server.load("small", copy_model("affine", tmp_path / "small")).ok


def test_the_shared_script_comes_from_s3(serve, aws, tmp_path):
    files = {
        "code/": "",
        "code/inference.py": SCRIPT,
        "code/utils/": "",
        "code/utils/__init__.py": "NAME = 'shared'",
    }
    for key, text in (files | {"code-old/inference.py": "raise SystemExit"}).items():
        aws.client("s3").put_object(Bucket="models", Key=key, Body=text)
    variables = {
        "SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET": "models",
        "SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX": "code",
    }
    server = serve(tmp_path, **MODE, **variables)
    add_script(copy_model("affine", tmp_path / "own") / "code", "its")
    assert server.load("own", tmp_path / "own").ok
    assert server.load("plain", copy_model("affine", tmp_path / "plain")).ok
    answers = [server.invoke("2", path=f"/models/{name}/invoke").text for name in ("own", "plain")]
    assert answers == ["its own [4.0]", "shared plain [4.0]"]


def test_the_download_is_paged(aws, tmp_path):
    s3 = aws.client("s3")
    for key in [*(f"code/empty{number}/" for number in range(1000)), "code/z/last.py"]:
        s3.put_object(Bucket="models", Key=key, Body="")
    shared_script.download("models", "code/", tmp_path)
    assert (tmp_path / "z/last.py").is_file()
