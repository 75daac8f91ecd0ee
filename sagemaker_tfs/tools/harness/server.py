"""Run a private server on a free loopback port, for as long as a block lasts."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import requests

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, script_files
from sagemaker_tfs.tools.harness.output import Output

# The pipe closes however this process ends, so not even SIGKILL leaves the server running.
_SERVE = """
import os, runpy, signal, threading
def stop(): os.read(0, 1); os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=stop, daemon=True).start()
runpy.run_module("sagemaker_tfs", run_name="__main__")
"""
_STOP_SECONDS = 3


class Started(NamedTuple):
    url: str  # with no path
    has_script: bool
    log: deque[str]  # its last lines
    layout: discovery.Layout


@contextmanager
def running(
    model: Path, variables: Mapping[str, str], verbose: bool = False, warns: bool = True
) -> Iterator[Started]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        **os.environ,
        "SAGEMAKER_TFS_ACCESS_LOG": "off",
        "SAGEMAKER_BATCH": "",
        "SAGEMAKER_TFS_GRPC_PORT": "",
        "SAGEMAKER_MULTI_MODEL": "",
        "SAGEMAKER_TFS_ON_DEMAND": "",
        "SAGEMAKER_TFS_WATCH": "",
        **variables,
        "SAGEMAKER_TFS_HOST": "127.0.0.1",
        "SAGEMAKER_BIND_TO_PORT": str(port),
        "SAGEMAKER_TFS_DRAIN_DELAY_SECONDS": "0",
    }
    parsed = settings.load(settings.Variables(environment))
    with tempfile.TemporaryDirectory(prefix="smtfs-") as scratch:
        layout = discovery.scan_path(model, Path(scratch), parsed.limits.archive_bytes)
        root = layout.root
        script = script_files.find(root / "code", parsed.script.program)
        served = root if root.is_relative_to(scratch) else os.path.abspath(model)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, "serve", served],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        output = Output(process.stdout, verbose, warns)
        with _supervised(process, output):
            url = f"http://127.0.0.1:{port}"
            _wait(process, url, output)
            yield Started(url, script is not None, output.tail, layout)


@contextmanager
def _supervised(process: subprocess.Popen[bytes], output: Output) -> Iterator[None]:
    """Explain a failure after the server has stopped, since its log may lag behind its replies."""
    try:
        try:
            yield
        finally:
            had_stopped = process.poll() is not None
            _stop(process)
            output.reader.join(2)
            if process.stdin:
                process.stdin.close()
            if process.stdout and not output.reader.is_alive():
                process.stdout.close()
    except SetupError as error:
        if not had_stopped:
            output.show_traceback(str(error))
            raise
        cause = output.tail[-1] if output.tail else f"exit code {process.returncode}"
        output.show_traceback(cause)
        raise SetupError(f"the server stopped: {cause.removeprefix('error: ')}") from None


def _wait(process: subprocess.Popen[bytes], url: str, output: Output) -> None:
    """The server has deadlines of its own for loading, and exits when they pass."""
    with requests.Session() as session:
        session.trust_env = False
        while process.poll() is None:
            with suppress(requests.RequestException):
                if session.get(f"{url}/ping", timeout=1).ok:
                    output.shows_warnings = False
                    return
            time.sleep(0.1)
    raise SetupError("the server did not start")


def _stop(process: subprocess.Popen[bytes]) -> None:
    family = []
    with suppress(psutil.Error):
        family = psutil.Process(process.pid).children(True) if process.poll() is None else []
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:  # It is draining requests that nobody waits for.
        process.kill()
        process.wait()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(_is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)  # The server's watchdog is killing them.


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
