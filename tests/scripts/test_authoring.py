"""What a script's author sees: logs, the debugger, the start-up hint, and where the time went."""

import os
import pty
import re
import select
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import COMMAND, Server, copy_model, eventually, write

NAP = 0.4
SCRIPT = f"""
import logging, time

log = logging.getLogger(__name__)
log.info("said at import")

def handler(data, context):
    return globals()[data.read().decode()](context), "text/plain"

def logs(context):
    log.debug("too detailed")
    log.info("said by %s", "the handler")

def stops(context):
    secret = 6 * 7
    breakpoint()
    return "went on"

def before(context): return time.sleep({NAP}) or str(context.predict([1.0]))
def after(context): return context.predict([1.0]) and time.sleep({NAP})
def fails(context): return time.sleep({NAP}) or 1 / 0
def streams(context): return (time.sleep({NAP / 2}) or "." for _ in range(2))
"""


def with_script(folder, source):
    copy_model("affine", folder / "affine")
    write(folder / "code/inference.py", source)
    return folder


def stages(reply):
    pairs = re.findall(r"(\w+);dur=([\d.]+)", reply.headers["Server-Timing"])
    return {name: float(value) / 1000 for name, value in pairs}


def run_hint(server, **options):
    (line,) = eventually(lambda: re.findall(r"try: (.*)", server.log))
    return subprocess.check_output(line, shell=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = with_script(tmp_path_factory.mktemp("authoring"), SCRIPT)
    with Server(root, command=with_input(root, os.devnull)).ready() as server:
        yield server


def with_input(folder, device):
    """A command that runs the server with this device as its standard input."""
    path = write(folder / "bin/start", f'#!/bin/sh\nexec {COMMAND} "$@" <>{device}\n')
    path.chmod(0o755)
    return path


def test_logging_appears_once(server):
    assert server.invoke("logs").ok
    eventually(lambda: "INFO inference: said by the handler" in server.log)
    assert server.log.count("said at import") == server.log.count("said by") == 1
    assert "too detailed" not in server.log


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("logging.basicConfig(level='DEBUG', format='own %(message)s')", "own a\nown b\n"),
        ("log.addHandler(logging.StreamHandler())", "b\n"),
        ("logging.info('first')", "INFO:root:first\nINFO:script:b\n"),
    ],
)
def test_a_scripts_own_logging_setup_holds(setup, expected):
    program = (
        "import logging; from sagemaker_tfs.scripts import debugging; debugging.show_logging(20)\n"
        f"log = logging.getLogger('script'); {setup}; log.debug('a'); log.info('b')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.stderr.decode() == expected


def test_a_quiet_server_still_shows_a_scripts_warnings():
    program = (
        "import logging; from sagemaker_tfs.scripts import debugging; debugging.show_logging(40)\n"
        "log = logging.getLogger('script'); log.info('a'); log.warning('b')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert re.fullmatch(r".* WARNING script: b\n", done.stderr.decode())


def test_with_no_terminal_a_breakpoint_is_passed_over(server):
    assert [server.invoke("stops").text for _ in range(2)] == ["went on"] * 2
    assert server.invoke("fails").status_code == 500  # its traceback follows what they logged
    eventually(lambda: "ZeroDivisionError" in server.log)
    assert len(re.findall(r"passing over breakpoint\(\) in .*inference.py, line", server.log)) == 1


@pytest.mark.parametrize("worker_class", ["gevent", "sync"])
def test_a_breakpoint_on_a_terminal(launch, tmp_path, worker_class):
    keyboard, terminal = pty.openpty()

    def screen():
        text = b""
        while not text.endswith(b"(Pdb) "):
            assert select.select([keyboard], [], [], 60)[0], text
            text += os.read(keyboard, 4096)
        return text.decode()

    with open(keyboard), open(terminal), ThreadPoolExecutor() as pool:
        server = launch(
            with_script(tmp_path, SCRIPT + "breakpoint()\nimported = True\n"),
            command=with_input(tmp_path, os.ttyname(terminal)),
            SAGEMAKER_TFS_TIMEOUT_SECONDS=2,
            SAGEMAKER_GUNICORN_WORKER_CLASS=worker_class,
        )
        assert "<module>" in screen()
        os.write(keyboard, b"continue\n")
        (process,) = server.ready().scripts()

        reply = pool.submit(server.invoke, "stops")
        assert "stops()" in screen()
        assert reply.result().status_code == 504
        time.sleep(3)  # past the time at which a blocked script is restarted
        os.write(keyboard, b"p secret\n")
        assert "42" in screen() and server.ping() == 200
        os.write(keyboard, b"continue\n")

        reply = pool.submit(server.invoke, "stops")
        screen()
        os.write(keyboard, b"continue\n")
        assert reply.result().text == "went on" and server.scripts() == [process]
        server.stop()


def test_a_background_job_leaves_the_terminal_to_the_shell():
    program = """
import fcntl, os, termios
from sagemaker_tfs.supervisor.processes import terminal
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
print(terminal.is_ours(), flush=True)
if os.fork():
    os.wait()
else:
    os.setpgid(0, 0)
    print(terminal.is_ours())
"""
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal):
        printed = subprocess.check_output(
            [sys.executable, "-c", program], stdin=terminal, start_new_session=True, timeout=60
        )
    assert printed.split() == [b"True", b"False"]


def test_the_hint_goes_through_the_script(server, tmp_path):
    write(tmp_path / "FILE", "streams")
    assert run_hint(server, cwd=tmp_path) == ".."


@pytest.mark.parametrize("function", ["before", "after", "fails", "streams"])
def test_time_in_handler_counts_as_model(server, function):
    def counted():
        return server.metric("stage_seconds_sum", stage="model")

    earlier = counted()
    server.invoke(function)
    assert eventually(lambda: counted() - earlier >= 0.9 * NAP, 10)


def test_time_in_the_other_handlers_and_a_hint_that_needs_no_file(serve, tmp_path):
    source = f"""
import time
def output_handler(response, context):
    time.sleep({NAP})
    context.predict([1.0])
    return "by the script", "text/plain"
"""
    with Server(with_script(tmp_path, source)).ready() as server:
        assert run_hint(server) == "by the script"
        assert stages(server.invoke("1", "text/csv"))["encode"] >= 0.9 * NAP
    source = f"""
import time
def input_handler(data, context):
    context.predict([1.0])
    time.sleep({NAP})
    return [1.0]
"""
    write(tmp_path / "code/inference.py", source)
    assert stages(serve(tmp_path).invoke(""))["decode"] >= 0.9 * NAP


def test_a_cold_load_counts_as_queue(serve, tmp_path):
    source = "import time\ntime.sleep(1)\ndef handler(data, context): return 'ok', 'text/plain'"
    with_script(tmp_path / "slow", source)
    reply = serve(tmp_path, SAGEMAKER_MULTI_MODEL="true").invoke(
        "", path="/endpoints/e/invocations", headers={"X-Amzn-SageMaker-Target-Model": "slow"}
    )
    seconds = stages(reply)
    assert reply.text == "ok" and seconds["queue"] >= 1 and seconds["model"] < seconds["queue"]
