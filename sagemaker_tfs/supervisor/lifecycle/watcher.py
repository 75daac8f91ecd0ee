"""--watch: follow each model's version folders, labels.json and [traffic], failing no request."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sagemaker_tfs.errors import CannotRun, InvalidInput, SetupError
from sagemaker_tfs.models import labels, misplaced, saved_model
from sagemaker_tfs.models.discovery import MODEL_FILE, OPTIONS_FILE, export_folders, version_folders
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.supervisor.engines.group import EngineGroup
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog, Served
from sagemaker_tfs.supervisor.lifecycle.script_watcher import ScriptWatcher
from sagemaker_tfs.supervisor.lifecycle.staging import StagedModel
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)
_SCAN_SECONDS = 1.0
_ROUTED_REQUESTS_SECONDS = 2.0


class _Moved(Exception):
    """The model is leaving the engines on which a change was begun."""


class Watcher:
    def __init__(self, workspace: Workspace, catalog: Catalog) -> None:
        self._workspace = workspace
        self._catalog = catalog
        self._last_seen: dict[Path, object] = {}
        self._broken: dict[Path, object] = {}
        self._new_weights: dict[str, traffic.Weights] = {}
        self._complaints: dict[tuple[str, str], str] = {}

    def run(self) -> None:
        # Scripts have their own thread, since their requirements may take minutes to install.
        in_background(ScriptWatcher(self._catalog).run)
        while self._catalog.phase == "serving":
            time.sleep(_SCAN_SECONDS)
            # Skip a model that has been unloaded: it may be loading again, which holds its claim.
            for name in filter(self._catalog.models.__contains__, list(self._catalog.models)):
                with self._catalog.claim(name) as served:
                    if served and served.model.source.is_versioned:
                        self._follow(served)

    def _follow(self, served: Served) -> None:
        """A change that meets a move to other engines is made again there, at a later scan."""
        group = served.group
        for step in (self._add_versions, self._update_routing, self._remove_versions):
            key = served.model.name, step.__name__
            try:
                _check_stays(served, group)
                step(served, group)
                self._complaints.pop(key, None)
            except Exception as error:  # No fault in the folder may stop the loaded versions.
                if isinstance(error, _Moved) or not served.stays_on(group):
                    return
                if self._complaints.get(key) != str(error):
                    log.warning("model %r stays as it is: %s", served.model.name, error)
                self._complaints[key] = str(error)

    def _add_versions(self, served: Served, group: EngineGroup) -> None:
        for number, folder in version_folders(served.model.source.path):
            if number in served.model.versions or not (folder / MODEL_FILE).exists():
                continue
            files = saved_model.fingerprint(folder)
            is_settled = self._last_seen.get(folder) == files
            self._last_seen[folder] = files
            tried = files, _time_of(served.model.options_folder / OPTIONS_FILE)
            if not is_settled or self._broken.get(folder) == tried:
                continue
            try:
                own = [served.model.options_folder]
                for path in misplaced.options_files(export_folders(folder), own):
                    raise SetupError(misplaced.options_problem(path))
                updated = served.model.with_version(number, folder, self._workspace)
                group.load(updated)
            except (SetupError, InvalidInput, CannotRun) as error:
                _check_stays(served, group)
                self._broken[folder] = tried
                log.warning("skipping %s until it changes: %s", folder, error)
                continue
            with _undone_unless_published(served, group):
                if saved_model.fingerprint(folder) == files:  # A copy may only have paused.
                    del self._last_seen[folder]
                    updated = replace(updated, weights=self._weights_meanwhile(served.model))
                    self._publish(served, group, updated, f"added version {number}")

    def _weights_meanwhile(self, model: StagedModel) -> traffic.Weights:
        """A new version gets no traffic while labels or a [traffic] section have yet to apply."""
        with suppress(SetupError):
            if not self._with_routing_from_disk(model).weights:
                return model.weights
        return model.weights or {max(model.versions): 1}

    def _with_routing_from_disk(self, model: StagedModel) -> StagedModel:
        with suppress(labels.NotVersionLabels):
            model = replace(model, labels=labels.read(model.source.path, model.versions))
        return replace(model, weights=model.read_weights(self._workspace))

    def _update_routing(self, served: Served, group: EngineGroup) -> None:
        """Weights name labels, so the two apply together or not at all."""
        model = served.model
        seen_before = self._new_weights.pop(model.name, None)
        updated = self._with_routing_from_disk(model)
        changes = []
        if updated.weights != model.weights:
            if updated.weights != seen_before:  # Wait a scan, as the file may be half saved.
                self._new_weights[model.name] = updated.weights
                return
            changes.append(f"traffic is now {traffic.describe(updated.weights)}")
        if updated.labels != model.labels:
            group.load(updated)
            changes.append(f"labels are now {updated.labels}")
        if changes:
            with _undone_unless_published(served, group):
                self._publish(served, group, updated, "; ".join(changes))

    def _remove_versions(self, served: Served, group: EngineGroup) -> None:
        model = served.model
        gone = {number for number, version in model.versions.items() if not version.exists}
        needed = {*model.labels.values(), *model.weights}
        if gone == model.versions.keys():
            needed.add(max(gone))
        if removed := gone - needed:
            kept = {number: v for number, v in model.versions.items() if number not in removed}
            self._publish(
                served, group, replace(model, versions=kept), f"removed versions {sorted(removed)}"
            )
            group.keep_only(served.model, after=_ROUTED_REQUESTS_SECONDS)
        if gone & needed:
            raise SetupError(
                f"versions {sorted(gone & needed)} are gone from disk, but stay loaded "
                "while they are labelled, take traffic or are the last one"
            )

    def _publish(self, served: Served, group: EngineGroup, model: StagedModel, change: str) -> None:
        if not served.update(model, group):
            raise _Moved
        self._catalog.publish(model.name)
        log.info("model %r: %s", model.name, change)


@contextmanager
def _undone_unless_published(served: Served, group: EngineGroup) -> Iterator[None]:
    """Undo a change on the engines, or they would later serve a stale version by that number."""
    before = served.model
    try:
        yield
    finally:
        if served.model is before:
            group.keep_only(before)


def _check_stays(served: Served, group: EngineGroup) -> None:
    if not served.stays_on(group):
        raise _Moved


def _time_of(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
