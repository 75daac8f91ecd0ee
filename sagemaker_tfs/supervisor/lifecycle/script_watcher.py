"""--watch: reload each script when its folder changes, failing no request."""

import logging
import time
from pathlib import Path

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.processes.code_files import CodeFiles, State
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup

log = logging.getLogger(__name__)
_SCAN_SECONDS = 0.5
# An editor may remove a file while it saves, so a removal is reported only if it lasts.
_SCANS_BEFORE_REMOVAL = 10


class ScriptWatcher:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pending: dict[ScriptGroup, tuple[State, int]] = {}  # changes, and their age in scans

    def run(self) -> None:
        while self._catalog.phase == "serving":
            time.sleep(_SCAN_SECONDS)
            before, self._pending = self._pending, {}
            for group in {model.script for model in self._catalog.loaded()}:
                if group and group.files and (changes := group.files.changes()):
                    seen, scans = before.get(group, ({}, 0))
                    scans = scans + 1 if changes == seen else 0
                    self._pending[group] = changes, scans
                    script = group.files.find_script()
                    if scans >= (1 if script else _SCANS_BEFORE_REMOVAL):
                        self._reload(group, group.files, script, changes)

    def _reload(
        self, group: ScriptGroup, files: CodeFiles, script: Path | None, changes: State
    ) -> None:
        was = group.path
        files.mark_tried()
        if script is None and was is None:
            return
        log.info("changed in the script's folder: %s", listed(changes))
        group.is_behind = True
        if script is None:  # The model would give other answers to requests that skip its script.
            log.error("the old script keeps serving: %s is gone; restart to serve without it", was)
            return
        # An edit to one of these files cancels the import. It may write the other files itself.
        edited = {script.name, *(name for name in changes if name.endswith(".py"))}
        try:
            # If the files changed during the import, a save had only paused.
            if not group.replace(
                script,
                is_superseded=lambda: not edited.isdisjoint(files.changes()),
                is_still_wanted=files.held_during_load,
            ):
                files.mark_untried(changes)
                return
        except (SetupError, OSError) as error:
            kept = "the old script keeps serving" if was else "still serving with no script"
            log.error("%s: %s", kept, error)
            return
        group.is_behind = False
        log.info("%s %s", "reloaded" if was else "loaded", script)
