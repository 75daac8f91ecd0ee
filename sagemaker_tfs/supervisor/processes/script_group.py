"""The processes that run one inference.py, and those that replace them when it is edited."""

import logging
import math
import os
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.scripts import requirements
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.table import ScriptAddress
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.code_files import CodeFiles
from sagemaker_tfs.supervisor.processes.script_keeper import ScriptKeeper, Superseded
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_INSTALL_SECONDS = 3600.0


class ScriptGroup:
    """A group has no script and no process while --watch waits for one to appear in `code`."""

    def __init__(
        self,
        workspace: Workspace,
        script: Path | None,
        give_up: Callable[[str], None] | None = None,
        code: Path | None = None,
    ) -> None:
        self.path = script
        self._workspace = workspace
        self._give_up = give_up or workspace.give_up
        self._folder = workspace.new_folder("script")
        self._lock = threading.Lock()
        self._is_stopped = False
        self._environments: dict[bytes, Path] = {}  # interpreters by requirements, the latest last
        self._retiring: list[ScriptKeeper] = []
        self.keepers: list[ScriptKeeper] = []
        self.is_behind = False  # The script on disk is broken or gone, and an older one serves.
        self.files: CodeFiles | None = None
        code = script.parent if script and not code else code
        if workspace.settings.watch and code:
            self.files = CodeFiles(code, workspace.settings.script.program, self._folder / "files")
        try:
            self.keepers = self._start(script)
        except (SetupError, OSError):
            self.stop()
            raise

    def address(self) -> ScriptAddress | None:
        if not (keepers := self.keepers):
            return None
        up = [keeper for keeper in keepers if keeper.up]
        return ScriptAddress(
            tuple(keeper.socket for keeper in up),
            reads_body=any(keeper.functions != ["output_handler"] for keeper in up),
            has_handler=any("handler" in keeper.functions for keeper in up),
            name="/".join(self.path.parts[-2:]) if self.path else "",
        )

    def replace(
        self,
        script: Path,
        is_superseded: Callable[[], bool],
        is_still_wanted: Callable[[], bool],
    ) -> bool:
        """Start new processes beside the old, which then finish their requests and end.

        `is_superseded` is polled during the import, which may hang, and `is_still_wanted` is called
        after it. Return whether the new processes took over.
        """
        try:
            new = self._start(script, lambda: self._is_stopped or is_superseded())
        except (SetupError, OSError) as error:
            if self._is_stopped or isinstance(error, Superseded):
                return False
            raise
        finally:
            if self._is_stopped:  # An install may have made the folder again.
                shutil.rmtree(self._folder, ignore_errors=True)
        with self._lock:
            if is_replaced := not self._is_stopped and is_still_wanted():
                for keeper in new:
                    keeper.forgives_crashes = any(old.forgives_crashes for old in self.keepers)
                unwanted, self.keepers, self.path = self.keepers, new, script
            else:
                unwanted = new
            self._retiring += unwanted
        for keeper in unwanted:
            keeper.release()
        self._workspace.publish()
        for keeper in unwanted:
            in_background(self._retire, keeper)
        return is_replaced

    def stop(self) -> None:
        """Stop the processes, once their requests have finished."""
        with self._lock:
            self._is_stopped = True
            keepers = self.keepers + self._retiring
        deadline = clock.now() + self._workspace.settings.timeout
        for keeper in keepers:
            keeper.finish(deadline)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(
        self, script: Path | None, is_superseded: Callable[[], bool] | None = None
    ) -> list[ScriptKeeper]:
        if script is None:
            return []
        python, journal = self._interpreter(script), self.files.journal.path if self.files else None
        started: list[ScriptKeeper] = []
        try:
            for _ in range(self._workspace.settings.script.processes):
                started.append(ScriptKeeper(self._workspace, script, python, journal, self._lost))
                started[-1].start_unless(is_superseded)
        except (SetupError, OSError):
            for keeper in started:
                keeper.finish(deadline=0)
            raise
        return started

    def _lost(self, cause: str) -> None:
        if self.is_behind:
            log.error("%s; waiting for the next edit", cause)
        else:
            self._give_up(cause)

    def _retire(self, keeper: ScriptKeeper) -> None:
        self._workspace.drain(self)
        keeper.finish(math.inf)  # A stream may rightly outlast its request's deadline.
        with self._lock:
            self._retiring.remove(keeper)
        self._remove_unused_environments()

    def _remove_unused_environments(self) -> None:
        """Keep the latest environment too, since a fix to a broken script will need it."""
        with self._lock:
            used = {keeper.python for keeper in self.keepers + self._retiring}
            older = list(self._environments.items())[:-1]
            unused = [self._environments.pop(key) for key, python in older if python not in used]
        for python in unused:
            shutil.rmtree(python.parents[1], ignore_errors=True)

    def _interpreter(self, script: Path) -> Path:
        if (listing := requirements.find(script)) is None:
            if (script.parent / "requirements.txt").exists():
                log.warning("not installing requirements.txt, because code/lib exists, as on AWS")
            return Path(sys.executable)
        key = requirements.digest(listing) if self.files else b""
        with self._lock:
            if python := self._environments.pop(key, None):
                self._environments[key] = python
                return python
        python = self._install(listing)
        with self._lock:
            self._environments[key] = python
        self._remove_unused_environments()
        return python

    def _install(self, listing: Path) -> Path:
        """Install into a new environment, since processes may be running on the one before."""
        log.info("installing %s", listing)
        folder = self._folder / f"packages-{next(self._workspace.serials)}"
        python = requirements.create_environment(folder)
        command = requirements.install_command(python, listing)
        # A user's or a target folder would put the packages where the script does not look.
        environment = {**os.environ, "PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": ""}
        pip = self._workspace.children.run(
            command, _INSTALL_SECONDS, environment=environment, cwd=listing.parent
        )
        if pip.process.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            raise SetupError(f"cannot install {listing}: {pip.cause('ERROR:')}")
        return python
