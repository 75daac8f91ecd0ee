"""One of the processes that run an inference.py."""

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.scripts import heartbeat
from sagemaker_tfs.scripts.host import Options
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.supervisor.processes import terminal
from sagemaker_tfs.supervisor.processes.keeper import Keeper
from sagemaker_tfs.supervisor.processes.workspace import Workspace
from sagemaker_tfs.transport.messages import Message, Peer

_IMPORT_SECONDS = 480.0  # as long as SageMaker waits for a container
_ASK_SECONDS = 0.5


class Superseded(SetupError):
    """An import was given up, because nobody wants its result any more."""


class ScriptKeeper(Keeper):
    kind = "script"

    def __init__(
        self,
        workspace: Workspace,
        script: Path,
        python: Path,
        journal: Path | None,
        give_up: Callable[[str], None] | None,
    ) -> None:
        super().__init__(workspace, f"the process of {script}", give_up)
        self._script, self.python = script, python
        settings = workspace.settings
        self._options = Options(
            threads=0 if settings.script.cooperative else settings.script.threads,
            most_stuck=max(settings.max_running // 2, 1),  # Each holds an admission slot.
            log_level=settings.log_level,
            terminal=terminal.descriptor(),
            journal=str(journal) if journal else None,
        )
        self.socket = ""
        self._heartbeat: heartbeat.Heartbeat | None = None
        self.functions: list[str] = []
        self._is_superseded: Callable[[], bool] | None = None

    def start_unless(self, is_superseded: Callable[[], bool] | None) -> None:
        """Raise Superseded if `is_superseded()` during the import. Call `finish` after that."""
        self._is_superseded = is_superseded
        self.start()

    def launch(self) -> None:
        settings, options = self.workspace.settings, self._options
        is_superseded, self._is_superseded = self._is_superseded, None  # Restarts skip this.
        self.remove_socket()
        self.socket = str(self.workspace.folder / f"s{next(self.workspace.serials)}")
        self._heartbeat = own = heartbeat.Heartbeat(self.socket, create=True)
        own.offer_terminal(terminal.is_ours())
        command = [str(self.python), "-P", "-u", "-m", "sagemaker_tfs.scripts.host"]
        self.child = self.workspace.children.spawn(
            [*command, str(self._script), self.socket, json.dumps(options._asdict())],
            {"OMP_NUM_THREADS": "1", **os.environ},
            pass_fds=() if options.terminal is None else (options.terminal,),
        )
        allowed = max(settings.load_timeout, 0 if settings.loads_on_request else _IMPORT_SECONDS)
        since = asked = clock.now()
        while not self.child.exited.wait(0.02):
            with suppress(OSError):
                self.functions = self._probe(5)[0]
                return
            if own.is_paused:
                since = clock.now()
            elif is_superseded and clock.now() > asked + _ASK_SECONDS:
                if is_superseded():
                    raise Superseded(f"gave up importing {self._script}")
                asked = clock.now()
            if clock.now() > since + allowed + 5:
                self.child.stop()
                raise SetupError(
                    f"{self._script} did not import within {allowed:g} s "
                    "(SAGEMAKER_TFS_WAIT_TIME_SECONDS)"
                )
        raise SetupError(f"the inference script failed: {self.child.cause()}")

    def check(self) -> str | None:
        settings = self.workspace.settings
        if (own := self._heartbeat) is None:
            return None
        own.offer_terminal(terminal.is_ours())
        limit = own.blocked_for(settings.timeout, settings.script.grace, clock.since)
        return f"froze: a handler blocked it for {limit:g} s" if limit else None

    def finish(self, deadline: float) -> None:
        """Stop once nobody waits for any of its requests. If it is blocked, `check` ends it."""
        self.release()
        with suppress(OSError):
            while (left := deadline - clock.now()) > 0:
                with suppress(TimeoutError):
                    if not self._probe(min(left, 60))[1]:
                        break
                time.sleep(0.02)
        self.stop(grace=1)
        self.remove_socket()

    def remove_socket(self) -> None:
        self._heartbeat = None  # This frees its descriptor without waiting for a collection.
        for path in (self.socket, heartbeat.file_beside(self.socket)) if self.socket else ():
            with suppress(OSError):
                os.unlink(path)

    def _probe(self, timeout: float) -> Message:
        """Return its handlers' names, and how many of its requests are waited for."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(self.socket)
            peer = Peer(connection)
            peer.send("probe")
            return peer.receive()
