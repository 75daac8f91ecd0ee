"""Keep one process running: restart it with back-off, and give up on a crash loop."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from sagemaker_tfs.errors import ServingError, SetupError
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.supervisor.processes.children import Child, in_background
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_MOST_FAILURES = 5
_HEALTHY_SECONDS = 20.0  # A process that stays up this long has its failures forgotten.
_CHECK_SECONDS = 0.5
_FIRST_PAUSE_SECONDS = 0.1


class Keeper(ABC):
    kind: str  # the label of the restart metric

    def __init__(
        self, workspace: Workspace, name: str, give_up: Callable[[str], None] | None = None
    ):
        self.workspace = workspace
        self.name = name
        self.child: Child | None = None
        self.up = False
        self.forgives_crashes = False  # If true, only failures to start make a crash loop.
        self._give_up = give_up or workspace.give_up
        self._stopping = threading.Event()

    @abstractmethod
    def launch(self) -> None:
        """Set `child`, and return when it is ready."""

    def check(self) -> str | None:
        """Return what is wrong with a process that must be killed."""
        return None

    def failed(self, trouble: str, failures: int) -> None:
        """Decide what a failure means. A restart follows unless the keeper is released."""
        if failures > _MOST_FAILURES:
            self.release()
            self._give_up(
                f"{self.name} is in a crash loop, {failures} times in a row: it {trouble}"
            )

    def start(self) -> None:
        self.launch()
        self.up = True
        in_background(self._watch)

    def release(self) -> None:
        """Stop restarting the process."""
        self._stopping.set()

    def stop(self, grace: float = 0) -> None:
        self.release()
        self.up = False
        if self.child:
            self.child.stop(grace)

    def set_up(self, up: bool) -> None:
        if up != self.up:
            self.up = up
            self.workspace.publish()

    def _watch(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            since = clock.now()
            trouble: str | None = self._wait_for_trouble()
            if self.forgives_crashes or clock.now() - since > _HEALTHY_SECONDS:
                failures = 0
            while trouble and not self._stopping.is_set():
                self.failed(trouble, failures := failures + 1)
                if self._stopping.is_set():
                    return
                delay = _FIRST_PAUSE_SECONDS * 2 ** (min(failures, _MOST_FAILURES) - 1)
                log.error("%s %s; restarting it in %g s", self.name, trouble, delay)
                if not self._stopping.wait(delay):
                    trouble = self._restart()

    def _wait_for_trouble(self) -> str | None:
        while self.child and not self.child.exited.wait(_CHECK_SECONDS):
            if problem := self.check():
                self.set_up(False)
                self.child.stop()
                return problem
        self.set_up(False)
        return self.child.ending() if self.child else None

    def _restart(self) -> str | None:
        try:
            self.launch()
        except (SetupError, ServingError, OSError) as error:
            if self.child:
                self.child.stop()
            return f"failed to start ({error})"
        if self._stopping.is_set():
            self.stop()
        else:
            self.workspace.restarts[self.kind] += 1
            self.set_up(True)
            log.info("%s is back", self.name)
        return None
