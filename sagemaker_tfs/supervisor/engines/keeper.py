"""Keep one engine alive, with its models."""

import logging
import shutil
import time
from collections.abc import Callable

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.supervisor.engines.devices import Assignment
from sagemaker_tfs.supervisor.engines.process import Died, EngineProcess, EngineSetup
from sagemaker_tfs.supervisor.engines.staging import Version
from sagemaker_tfs.supervisor.processes.keeper import Keeper

log = logging.getLogger(__name__)


class EngineKeeper(Keeper):
    kind = "engine"

    def __init__(
        self,
        setup: EngineSetup,
        assignment: Assignment,
        versions: Callable[[], list[Version]],
        on_failure: Callable[[str], None] | None,
    ) -> None:
        self._folder = setup.workspace.new_folder("engine")
        self._setup = setup
        super().__init__(setup.workspace, self._folder.name.replace("-", " "))
        self._assignment = assignment
        self._versions = versions
        self._on_failure = on_failure
        self._silent_seconds = 0.0
        self.process: EngineProcess | None = None

    def launch(self) -> None:
        if self.process:
            self.process.remove_socket()
        versions = self._versions()
        self.process = self._spawn(versions)
        self.child = self.process.child
        self.process.wait_until_started(versions)
        self._silent_seconds = 0.0

    def check(self) -> str | None:
        if self.process is None:
            return None
        if self.process.is_stuck:
            return self._replace(self.process)
        limit = self.workspace.settings.engine.freeze_seconds
        started = time.monotonic()
        if self.process.answers(limit / 4):
            self._silent_seconds = 0.0
        elif clock.paused_since(started):  # The engine was paused too, and had no time to answer.
            return None
        else:
            self._silent_seconds += max(time.monotonic() - started, 0.5)
        self.set_up(not self._silent_seconds and not self._stopping.is_set())
        return (
            f"froze: it gave no answer for {limit:g} s" if self._silent_seconds >= limit else None
        )

    def failed(self, trouble: str, strikes: int) -> None:
        if self._on_failure:
            self._on_failure(f"{self.name} {trouble}")
        else:
            super().failed(trouble, strikes)

    def usable_process(self) -> EngineProcess:
        """Wait out a restart or a replacement."""
        deadline = clock.now() + 2 * self.workspace.settings.load_timeout + 20
        while clock.now() < deadline and not self._stopping.is_set():
            if (
                self.up
                and self.process
                and not self.process.is_stuck
                and not self.process.child.exited.is_set()
            ):
                return self.process
            time.sleep(0.05)
        raise Died(f"{self.name} is down")

    def finish_and_stop(self) -> None:
        self.release()
        if self.process:
            self._wait_until_idle(self.process)
        self.stop()
        if self.process:
            self.process.remove_socket()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _spawn(self, versions: list[Version]) -> EngineProcess:
        return EngineProcess(self._setup, self._assignment, versions, self._folder)

    def _replace(self, old: EngineProcess) -> str | None:
        """A stuck engine still serves, so it goes only when its successor is ready."""
        problem = "is stuck in a reload"
        if self._setup.program.kind == "neuron":  # Two processes cannot hold the same cores.
            return problem
        log.error("%s %s; starting its replacement", self.name, problem)
        try:
            new = self._spawn(versions := self._versions())
            new.wait_until_started(versions)
            self.process, self.child = new, new.child
            self.workspace.restarts[self.kind] += 1
            self.workspace.publish()
            self._wait_until_idle(old)
            old.child.stop()
            old.remove_socket()
        except (SetupError, OSError):
            return problem
        return "was stopped" if self._stopping.is_set() else None

    def _wait_until_idle(self, process: EngineProcess) -> None:
        deadline = clock.now() + self.workspace.settings.timeout
        while not process.child.exited.wait(0.02) and clock.now() < deadline:
            if self.workspace.in_flight.count(process.address.serial) <= 0:
                return
