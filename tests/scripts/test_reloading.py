"""--watch and the code/ folder."""

import os
import re
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from sagemaker_tfs import settings
from sagemaker_tfs.scripts import requirements
from sagemaker_tfs.settings import Variables
from sagemaker_tfs.supervisor.lifecycle.script_watcher import ScriptWatcher
from sagemaker_tfs.supervisor.processes.children import Child, in_background
from sagemaker_tfs.supervisor.processes.code_files import CodeFiles
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.processes.workspace import Workspace
from tests.support.samples import write_wheel
from tests.support.servers import copy_model, eventually, write

SCRIPT = """
import os, pathlib, time
import helper

HERE = pathlib.Path(__file__).parent
WORD = (HERE / "word.txt").read_text()
(HERE / "generated.py").write_text(f"STAMP = {time.time()}")
import generated

def handler(data, context):
    with open(HERE / "requests.log", "a+") as file:
        file.write("one more\\n")
    path = data.read().decode()
    if path == "crash":
        os._exit(1)
    return stream(path) if path else f"one {helper.NAME} {WORD}", "text/plain"

def stream(path):
    while not os.path.exists(path):
        yield helper.NAME
        time.sleep(0.1)
    yield "end"
"""
HANGS = "import time\nprint('hang' + 'ing')\ntime.sleep(300)"
REWRITES_ITS_DATA = """
import os, pathlib, subprocess

TOKEN = pathlib.Path(__file__).with_name("token.txt")
subprocess.run(["tee", TOKEN], input=os.urandom(8).hex().encode(), check=True)
TOKEN.read_text()
NAME = "c"
"""


@contextmanager
def steady_clients(server, body=""):
    """Give the set of answers that two clients get meanwhile, with errors' too."""
    done, answers = threading.Event(), set()

    def client():
        for _ in range(20_000):
            answers.add(server.invoke(body).text)
            if done.wait(0.01):
                break

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            eventually(lambda: answers)
            yield answers
        finally:
            done.set()
        for finished in clients:
            finished.result()


@pytest.fixture
def code(tmp_path):
    copy_model("affine", tmp_path / "affine")
    return tmp_path / "code"


def test_edits_fail_no_request(serve, code, tmp_path):
    script = write(code / "inference.py", SCRIPT)
    write(code / "helper.py", "NAME = 'a'")
    write(code / "word.txt", "x")
    server = serve(tmp_path, "--watch", SAGEMAKER_TFS_TIMEOUT_SECONDS=3)
    with steady_clients(server) as answers, ThreadPoolExecutor() as pool:
        stream = server.invoke(str(tmp_path / "go"), stream=True)
        streamed = pool.submit(lambda: stream.text)
        try:
            write(code / "helper.py", "NAME = 'b'")
            eventually(lambda: "one b x" in answers)
            write(code / "helper.py", "NAME = ")
            eventually(lambda: "the old script keeps serving" in server.log)
            assert "SyntaxError" in server.log and server.invoke("").text == "one b x"
            write(code / "helper.py", "NAME = 'c'")
            eventually(lambda: "one c x" in answers)
            write(code / "word.txt", "y")
            eventually(lambda: "one c y" in answers)
            script.rename(code / "inference.py~")  # a save in two steps, and a slow one
            time.sleep(1.5)
            write(script, SCRIPT.replace("one {", "two {"))
            eventually(lambda: "two c y" in answers)
        finally:
            (tmp_path / "go").touch()
        assert streamed.result().lstrip("a") == "end"
        eventually(lambda: len(server.scripts()) == 1)
    assert answers == {"one a x", "one b x", "one c x", "one c y", "two c y"}
    assert server.log.count("changed in the script's folder") == 5, "none for its own files"
    assert server.metric("restarts_total", process="script") == 0

    # With a broken edit on disk a process that dies cannot come back, but the server waits.
    write(code / "helper.py", "NAME = ")
    eventually(lambda: server.log.count("the old script keeps serving") == 2)
    assert server.invoke("crash").status_code == 503
    eventually(lambda: "waiting for the next edit" in server.log)
    write(code / "helper.py", "NAME = 'd'")
    assert eventually(lambda: server.invoke("")).text == "two d y" and server.ping() == 200


def test_a_script_comes_changes_its_requirements_and_goes(serve, code, tmp_path):
    source = "import extra\ndef handler(data, context): return extra.NAME + '{}', 'text/plain'"
    server = serve(tmp_path, "--watch", PIP_NO_INDEX=1)
    plain = server.invoke("[1]").text
    with steady_clients(server, "[1]") as answers:
        write(code / "requirements.txt", f"./{write_wheel(code, 'extra', 'NAME = str(1)').name}")
        write(code / "inference.py", source.format("a"))
        eventually(lambda: "1a" in answers)
        write(code / "inference.py", source.format("b"))
        eventually(lambda: "1b" in answers)
        assert server.log.count("Successfully installed") == 1
        write_wheel(code, "extra", "NAME = str(2)")
        eventually(lambda: "2b" in answers)
        write(code / "requirements.txt", "no-such-package==1")
        eventually(lambda: "the old script keeps serving: cannot install" in server.log)
        (code / "inference.py").unlink()
        eventually(lambda: "inference.py is gone" in server.log)
        assert server.invoke("[1]").text == "2b"
        (code / "requirements.txt").unlink()
        write(code / "inference.py", "def handler(data, context): return 'back', 'text/plain'")
        eventually(lambda: "back" in answers)
    assert answers == {plain, "1a", "1b", "2b", "back"}


def test_an_import_that_hangs_or_rewrites_its_data_holds_up_no_edit(serve, code, tmp_path):
    source = "import helper\ndef handler(data, context): return helper.NAME, 'text/plain'"
    write(code / "inference.py", source)
    helper = write(code / "helper.py", "NAME = 'a'")
    server = serve(tmp_path, "--watch", SAGEMAKER_TFS_TIMEOUT_SECONDS=3600)
    with steady_clients(server) as answers:
        write(helper, HANGS)
        eventually(lambda: "hanging" in server.log)
        write(helper, "NAME = 'b'")
        eventually(lambda: "b" in answers, 30)
        write(helper, REWRITES_ITS_DATA)
        eventually(lambda: "c" in answers)
        write(helper, REWRITES_ITS_DATA.replace('"c"', '"d"'))  # now that its data is watched
        eventually(lambda: "d" in answers, 30)
        assert "ignoring token.txt" in server.log
        eventually(lambda: len(server.scripts()) == 1)
    assert answers == {"a", "b", "c", "d"}
    eventually(lambda: len(heartbeats_held(server)) == 1, 10)  # none of a process that has ended


def heartbeats_held(server):
    maps = "".join(Path(f"/proc/{worker.pid}/maps").read_text() for worker in server.workers())
    return set(re.findall(r"\S+\.heartbeat", maps))


def test_a_loaded_models_own_script_on_a_multi_model_endpoint(serve, tmp_path):
    source = "def handler(data, context): return '{}', 'text/plain'"
    copy_model("affine", tmp_path / "m/affine")
    script = write(tmp_path / "m/code/inference.py", source.format("a"))
    server = serve(tmp_path, "--watch", SAGEMAKER_MULTI_MODEL="true")
    assert server.load("m", tmp_path / "m").ok
    write(script, source.format("b"))
    eventually(lambda: server.invoke("", path="/models/m/invoke").text == "b")
    assert server.unload("m").ok and not server.scripts()

    assert server.load("m", tmp_path / "m").ok
    write(script, HANGS)
    eventually(lambda: "hanging" in server.log)
    assert server.unload("m").ok
    eventually(lambda: not server.scripts(), 30)
    assert "the old script keeps serving" not in server.log


def test_which_changes_count(tmp_path):
    code = write(tmp_path / "code/inference.py", "").parent
    helper = write(code / "package/helper.py", "same")
    files = CodeFiles(code, None, tmp_path / "journal")
    for name in [".inference.py.swp", ".#helper.py", "inference.py~", "4913", "notes.md"]:
        write(code / name, "")
    write(code / ".ipynb_checkpoints/inference-checkpoint.py", "")
    write(code / "__pycache__/helper.cpython-311.pyc", "")
    write(helper, "same")
    assert not files.changes()
    helper.unlink()
    write(code / "lib/new.py", "")
    os.utime(code / "inference.py", (1, 1))
    assert files.changes().keys() == {"package/helper.py", "lib/new.py", "inference.py"}


def test_a_folder_that_cannot_be_read_counts_as_empty(tmp_path):
    files = CodeFiles(tmp_path / ("x" * 300), None, tmp_path / "journal")  # even root cannot
    assert files.find_script() is None and not files.changes()


@pytest.fixture
def workspace():
    """Enough to run scripts, with no server around them."""
    with tempfile.TemporaryDirectory() as folder:
        spawned = []

        def spawn(command, environment, pass_fds):
            process = subprocess.Popen(command, env=environment, pass_fds=pass_fds)
            spawned.append(child := Child(process, echo=False))
            in_background(lambda: (process.wait(), child.exited.set()))
            return child

        watching = replace(settings.load(Variables({})), watch=True)
        yield Workspace(watching, Path(folder), Mock(spawn=spawn), None, pytest.fail)
        for child in spawned:
            child.stop()


def test_an_edit_is_loaded_though_a_later_one_is_undone(workspace, tmp_path):
    script = write(tmp_path / "inference.py", "import helper\ndef handler(data, context): pass")
    helper = write(tmp_path / "helper.py", "")
    group = ScriptGroup(workspace, script)
    before = group.address()
    edit = "import os; os.system(f'echo >> {__file__}')"  # as if it were saved during the import
    write(helper, edit)
    watcher = ScriptWatcher(None)
    watcher._reload(group, group.files, script, group.files.changes())
    write(helper, edit)
    assert group.address() == before and "helper.py" in group.files.changes()
    group.stop()


def test_requirements_differ_by_what_they_install(tmp_path):
    listing = write(tmp_path / "requirements.txt", "a==1\n-r more/other.txt\n")
    other = write(tmp_path / "more/other.txt", "b==1\n-r../requirements.txt")
    first = requirements.digest(listing)
    listing.write_bytes(b"# why\r\na==1  # pinned\r\n\r\n-r more/other.txt")
    assert requirements.digest(listing) == first
    write(other, "b==2\n-r../requirements.txt")
    assert requirements.digest(listing) != first
