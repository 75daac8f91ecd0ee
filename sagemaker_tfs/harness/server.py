"""Run a private server on a free loopback port, for as long as a block lasts."""

import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil
import requests

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, script_files

log = logging.getLogger(__name__)
# The pipe closes however this process ends, so not even SIGKILL leaves the server running.
_SERVE = """
import os, runpy, signal, threading
def stop(): os.read(0, 1); os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=stop, daemon=True).start()
runpy.run_module("sagemaker_tfs", run_name="__main__")
"""
_STOP_SECONDS = 3
_WARNING = re.compile(r"[\d-]+ [\d:,]+ WARNING (.*)")
_READS_REQUESTS = re.compile(rb"\b(input_)?handler\b|import\s+\*")
_TRACEBACK = "Traceback (most recent call last)"


class Started(NamedTuple):
    url: str  # with no path
    has_script: bool
    script_reads_requests: bool
    log: deque[str]  # its last lines
    layout: discovery.Layout


class _Log:
    """The server's output is shown only where it helps: its warnings, and a script's traceback."""

    def __init__(self, stream: IO[bytes], echo: bool, warns: bool) -> None:
        self.tail: deque[str] = deque(maxlen=1000)
        self.shows_warnings = warns  # until it has started
        self._echo = echo
        self.reader = threading.Thread(target=self._pump, args=(stream,), daemon=True)
        self.reader.start()

    def _pump(self, stream: IO[bytes]) -> None:
        while data := stream.readline(65_536):
            self.tail.append(line := data.decode(errors="replace").rstrip())
            if self._echo:
                print(line, file=sys.stderr)
            elif self.shows_warnings and (warning := _WARNING.match(line)):
                log.warning("%s", warning[1])

    def show_traceback(self) -> None:
        lines = list(self.tail)
        starts = [index for index, line in enumerate(lines) if _TRACEBACK in line]
        if starts and not self._echo:
            start, *rest = lines[starts[-1] :]
            end = next((i for i, line in enumerate(rest) if line[:1].strip()), len(rest))
            print(start, *rest[: end + 1], sep="\n", file=sys.stderr)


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
        output = _Log(process.stdout, verbose, warns)
        try:
            url = f"http://127.0.0.1:{port}"
            _wait(process, url, output)
            reads = bool(script and _READS_REQUESTS.search(script.read_bytes()))
            yield Started(url, script is not None, reads, output.tail, layout)
        except SetupError:
            if process.poll() is not None:
                output.reader.join(2)
                cause = output.tail[-1] if output.tail else f"exit code {process.returncode}"
                output.show_traceback()
                raise SetupError(f"the server stopped: {cause.removeprefix('error: ')}") from None
            output.show_traceback()
            raise
        finally:
            _stop(process)
            output.reader.join(2)
            if process.stdin:
                process.stdin.close()
            if not output.reader.is_alive():
                process.stdout.close()


def _wait(process: subprocess.Popen[bytes], url: str, output: _Log) -> None:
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
    except subprocess.TimeoutExpired:  # it would finish requests that nobody waits for
        process.kill()
        process.wait()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(_is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)  # its watchdog ends them


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
