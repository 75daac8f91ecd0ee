"""Supervision never ends while ping says that all is well."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.support.servers import MODELS, eventually, last_line, write_program

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="needs /dev/full and real-time signals")


def fill_the_disk(server):
    """From here on, writing the model table fails as on a full disk. Unlink this to undo it."""
    draft = Path(server.matching("watchdog.py")[0].cmdline()[-1], "table.new")
    draft.symlink_to("/dev/full")
    return draft


def test_a_full_disk_fails_ping_until_there_is_room(serve):
    server = serve(MODELS / "affine")
    full = fill_the_disk(server)
    server.engines()[0].send_signal(signal.SIGRTMIN + 1)  # which also has no name to log
    eventually(lambda: "is back" in server.log)
    reply = server.get("/ping")
    assert reply.status_code == 503 and "No space left on device" in reply.json()["error"]
    full.unlink()
    assert server.ready().predict([2]) == [4]


def test_a_load_on_a_full_disk_gets_507_and_leaves_nothing(serve):
    server = serve(MODELS, SAGEMAKER_MULTI_MODEL="true")
    full = fill_the_disk(server)
    reply = server.load("m", MODELS / "affine")
    assert reply.status_code == 507 and "TMPDIR" in reply.text and not server.engines()
    full.unlink()
    assert server.ready().load("m", MODELS / "affine").ok


def test_any_other_fault_of_a_thread_ends_the_server_with_its_cause(launch, tmp_path):
    faulty = write_program(
        tmp_path / "faulty",
        "import runpy\n"
        "from sagemaker_tfs.supervisor.processes.front_end import FrontEndKeeper\n"
        "FrontEndKeeper.check = lambda self: 1 / 0\n"
        "runpy.run_module('sagemaker_tfs', run_name='__main__')\n",
    )
    server = launch(MODELS, command=faulty, SAGEMAKER_MULTI_MODEL="true")
    assert server.process.wait(60) == 1
    assert "the supervisor failed: ZeroDivisionError" in last_line(server.log)
