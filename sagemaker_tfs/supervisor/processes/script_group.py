"""The processes that run one inference.py."""

import logging
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.scripts import requirements
from sagemaker_tfs.scripts.pulse import Pulse
from sagemaker_tfs.state.table import ScriptAddress
from sagemaker_tfs.supervisor.processes.keeper import Keeper
from sagemaker_tfs.supervisor.workspace import Workspace
from sagemaker_tfs.transport.messages import Message, Peer

log = logging.getLogger(__name__)
_INSTALL_SECONDS = 3600.0
_IMPORT_SECONDS = 480.0  # as long as SageMaker waits for a container
_GRACE_SECONDS = 2.0


class ScriptKeeper(Keeper):
    kind = "script"

    def __init__(
        self,
        workspace: Workspace,
        script: Path,
        python: Path,
        give_up: Callable[[str], None] | None,
    ) -> None:
        super().__init__(workspace, f"the process of {script}", give_up)
        self._command = [str(python), "-P", "-u", "-m", "sagemaker_tfs.scripts.host", str(script)]
        self.socket = ""
        self.functions: list[str] = []

    def launch(self) -> None:
        settings = self.workspace.settings
        self.remove_socket()
        self.socket = str(self.workspace.folder / f"s{next(self.workspace.serials)}")
        threads = 0 if settings.script.cooperative else settings.script.threads
        most_stuck = max(settings.max_running // 2, 1)  # each holds a slot
        self._pulse = Pulse(self._pulse_file)
        command = [*self._command, self.socket, *map(str, (self._pulse_file, threads, most_stuck))]
        self.child = self.workspace.children.spawn(command, {"OMP_NUM_THREADS": "1", **os.environ})
        allowed = max(settings.load_timeout, 0 if settings.multi_model else _IMPORT_SECONDS)
        deadline = time.monotonic() + allowed + 5
        while not self.child.exited.wait(0.02):
            with suppress(OSError):
                self.functions = self.probe(5)[0]
                return
            if time.monotonic() > deadline:
                self.child.stop()
                raise SetupError(
                    f"{self._command[-1]} did not import within {allowed:g} s "
                    "(SAGEMAKER_TFS_WAIT_TIME_SECONDS)"
                )
        raise SetupError(f"the inference script failed: {self.child.cause()}")

    def check(self) -> str | None:
        # Until the deadline, nothing tells a blocked handler from one that rightly computes.
        limit = self.workspace.settings.timeout + _GRACE_SECONDS
        is_blocked = self._pulse.seconds_blocked() >= limit
        return f"froze: a handler blocked it for {limit:g} s" if is_blocked else None

    def probe(self, timeout: float) -> Message:
        """Return its handlers' names, and how many requests it has in progress."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(self.socket)
            peer = Peer(connection)
            peer.send("probe")
            return peer.receive()

    def remove_socket(self) -> None:
        for path in (self.socket, self._pulse_file) if self.socket else ():
            with suppress(OSError):
                os.unlink(path)

    @property
    def _pulse_file(self) -> Path:
        return Path(f"{self.socket}.pulse")


class ScriptGroup:
    def __init__(
        self, workspace: Workspace, script: Path, give_up: Callable[[str], None] | None = None
    ) -> None:
        self.path = script
        self._workspace = workspace
        self._folder = workspace.new_folder("script")
        self.keepers: list[ScriptKeeper] = []
        try:
            python = self._install_requirements()
            for _ in range(workspace.settings.script.processes):
                self.keepers.append(ScriptKeeper(workspace, script, python, give_up))
                self.keepers[-1].start()
        except SetupError:
            self.stop()
            raise
        self._functions = self.keepers[0].functions

    def address(self) -> ScriptAddress:
        sockets = tuple(keeper.socket for keeper in self.keepers if keeper.up)
        return ScriptAddress(sockets, reads_body=self._functions != ["output_handler"])

    def stop(self) -> None:
        """Let its requests finish first."""
        deadline = time.monotonic() + self._workspace.settings.timeout
        for keeper in self.keepers:
            keeper.release()
            with suppress(OSError):
                while (left := deadline - time.monotonic()) > 0 and keeper.probe(left)[1]:
                    time.sleep(0.02)
            keeper.stop(grace=1)
            keeper.remove_socket()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _install_requirements(self) -> Path:
        if (listing := requirements.find(self.path)) is None:
            if (self.path.parent / "requirements.txt").exists():
                log.warning("not installing requirements.txt, because code/lib exists, as on AWS")
            return Path(sys.executable)
        log.info("installing %s", listing)
        python = requirements.create_environment(self._folder)
        command = requirements.install_command(python, listing)
        # A user's or a target folder would put the packages where the script does not look.
        environment = {**os.environ, "PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": ""}
        pip = self._workspace.children.run(
            command, _INSTALL_SECONDS, environment=environment, cwd=listing.parent
        )
        if pip.process.returncode:
            raise SetupError(f"cannot install {listing}: {pip.cause('ERROR:')}")
        return python
