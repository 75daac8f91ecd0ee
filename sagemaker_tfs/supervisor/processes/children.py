"""Start, reap and stop child processes. Each has its own session, so Ctrl-C reaches only us."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.logs import STDERR, one_line
from sagemaker_tfs.state.clock import clock

_LONGEST_LINE = 65_536


def in_background(work: Callable[..., object], *arguments: Any) -> None:
    """An exception that `work` lets out ends the server, with that cause."""
    threading.Thread(target=work, args=arguments, daemon=True).start()


def allocated_and_libraries(parent: psutil.Process) -> tuple[int, int]:
    allocated = libraries = 0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            info = process.memory_info()
            shared = getattr(info, "shared", 0)
            allocated += info.rss - shared
            libraries = max(libraries, shared)
    return allocated, libraries


class Child:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        echo: bool,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        self.process = process
        self._on_line = on_line
        self.exited = threading.Event()
        self._drained = threading.Event()
        self._tail: deque[str] = deque(maxlen=100)
        if process.stdout:
            in_background(self._pump, process.stdout, echo)
        else:
            self._drained.set()

    def signal(self, number: int) -> None:
        if not self.exited.is_set():
            with suppress(OSError):
                os.kill(self.process.pid, number)

    def stop(self, grace: float = 0) -> None:
        if grace:
            self.signal(signal.SIGTERM)
            self.exited.wait(grace)
        self.signal(signal.SIGKILL)
        self.exited.wait(5)
        self._drained.wait(1)

    def memory(self) -> int:
        """Count what it has allocated, with any process that it has started."""
        with suppress(psutil.Error):
            return allocated_and_libraries(psutil.Process(self.process.pid))[0]
        return 0

    def output(self) -> list[str]:
        """Return the last lines. Call it after the exit."""
        self._drained.wait(2)
        return [line.rstrip() for line in self._tail.copy() if line.strip()]

    @property
    def was_killed(self) -> bool:
        return self.process.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)

    def ending(self) -> str:
        code = self.process.returncode
        if self.was_killed:
            return "was killed by SIGKILL, which often means that it ran out of memory"
        if code >= 0:
            return f"exited with code {code}"
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-code, f'signal {-code}')}"

    def cause(self, marker: str | None = None) -> str:
        """Explain an exit by the output from the first line with `marker`, or the last line."""
        lines = self.output()
        start = next((i for i, line in enumerate(lines) if marker and marker in line), None)
        if start is not None:
            return one_line(" ".join(lines[start : start + 12]))
        if lines and self.process.returncode > 0:
            return one_line(lines[-1])
        return f"it {self.ending()}"

    def _pump(self, stream: IO[bytes], echo: bool) -> None:
        with stream:
            while line := stream.readline(_LONGEST_LINE):
                self._tail.append(line.decode(errors="replace"))
                if self._on_line:
                    self._on_line(self._tail[-1])
                if echo:
                    STDERR.write(line)
        self._drained.set()


class Children:
    def __init__(self, runtime_folder: Path) -> None:
        self._lock = threading.Lock()
        self._running: dict[int, Child] = {}
        self._closed = False
        script = Path(__file__).with_name("watchdog.py")
        command = [sys.executable, "-I", "-S", str(script), str(runtime_folder)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        self._watchdog = Child(process, echo=False)
        in_background(self._reap)

    def spawn(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        *,
        capture: bool = True,
        echo: bool = True,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
        on_line: Callable[[str], None] | None = None,
    ) -> Child:
        with self._lock:
            if self._closed:
                raise SetupError("the server is shutting down")
            try:
                process = subprocess.Popen(
                    command,
                    env=environment,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE if capture else None,
                    stderr=subprocess.STDOUT if capture else None,
                    pass_fds=pass_fds,
                    start_new_session=True,
                )
            except OSError as error:
                raise SetupError(f"cannot run {command[0]}: {error.strerror}") from None
            child = self._running[process.pid] = Child(process, echo, on_line)
            self._tell_watchdog(f"+{process.pid}\n")
            return child

    def run(self, command: Sequence[str], timeout: float, **options: Any) -> Child:
        child = self.spawn(command, **options)
        deadline = clock.now() + timeout
        while not child.exited.wait(0.1):
            if clock.now() > deadline:
                child.stop()
                raise SetupError(f"{' '.join(command)} did not finish within {timeout:g} s")
        return child

    def close(self) -> None:
        with self._lock:
            self._closed = True
            remaining = list(self._running.values())
        for child in remaining:
            child.signal(signal.SIGKILL)
        for child in remaining:
            child.stop()
        if pipe := self._watchdog.process.stdin:
            pipe.close()  # The watchdog now removes the runtime folder.
        self._watchdog.exited.wait(10)

    def _reap(self) -> None:
        """Wait for any child, which as PID 1 includes every orphan."""
        while True:
            try:
                pid, status = os.wait()
            except ChildProcessError:
                time.sleep(0.1)
                continue
            with self._lock:
                child = self._running.pop(pid, None)
                if child:
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)  # Kill any processes that the child left.
                    self._tell_watchdog(f"-{pid}\n")
                elif pid == self._watchdog.process.pid:
                    child = self._watchdog
            if child:
                child.process.returncode = os.waitstatus_to_exitcode(status)
                child.exited.set()

    def _tell_watchdog(self, line: str) -> None:
        if pipe := self._watchdog.process.stdin:
            with suppress(OSError, ValueError):
                pipe.write(line.encode())
