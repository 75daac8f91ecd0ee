"""--watch: follow each model's files, failing no request.

A version whose files or options change is a new version. It takes over once it is ready, and the
old one stays loaded until the requests that were routed to it have ended.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from sagemaker_tfs.errors import CannotRun, InvalidInput, SetupError
from sagemaker_tfs.models import misplaced, saved_model
from sagemaker_tfs.models.discovery import export_folders
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.models.options import version as version_files
from sagemaker_tfs.supervisor.engines.staging import Version
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord, State
from sagemaker_tfs.supervisor.lifecycle.script_watcher import ScriptWatcher
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_SCAN_SECONDS = 1.0


class _Busy(Exception):
    """The model is moving or leaving, so its change waits for a later scan."""


@dataclass
class _Notes:
    """What earlier scans saw of one model."""

    last_scan: dict[object, object] = field(default_factory=dict)
    this_scan: dict[object, object] = field(default_factory=dict)
    broken: dict[int, object] = field(default_factory=dict)  # the files that failed, by version
    complaints: dict[str, str] = field(default_factory=dict)

    def has_settled(self, subject: object, found: object) -> bool:
        """Say whether the last scan found the same. If not, a file may be half written."""
        self.this_scan[subject] = found
        return (subject, found) in self.last_scan.items()


class Watcher:
    def __init__(self, workspace: Workspace, catalog: Catalog) -> None:
        self._workspace = workspace
        self._catalog = catalog
        self._notes: WeakKeyDictionary[ModelRecord, _Notes] = WeakKeyDictionary()

    def run(self) -> None:
        # Scripts have their own thread, since their requirements may take minutes to install.
        in_background(ScriptWatcher(self._catalog).run)
        while self._catalog.phase == "serving":
            time.sleep(_SCAN_SECONDS)
            self.scan()

    def scan(self) -> None:
        steps = self._load_versions, self._update_options, self._update_routing, self._remove_gone
        for model in self._catalog.loaded():
            notes = self._notes.setdefault(model, _Notes())
            notes.last_scan, notes.this_scan = notes.this_scan, {}
            for step in (*steps, self._unload_retired):
                try:
                    step(model, notes)
                    notes.complaints.pop(step.__name__, None)
                except Exception as error:  # No fault in the folder may stop the loaded versions.
                    if isinstance(error, _Busy) or not model.is_loaded:
                        break
                    if str(error) not in notes.complaints.values():
                        log.warning("model %r stays as it is: %s", model.name, error)
                    notes.complaints[step.__name__] = str(error)

    def _load_versions(self, model: ModelRecord, notes: _Notes) -> None:
        for number, folder in model.source.versions_now().items():
            files, old = saved_model.export_fingerprint(folder), model.versions.get(number)
            if (old and old.fingerprint == files) or not notes.has_settled(number, files):
                continue
            # The fault may lie in any of the model's files, such as its class names.
            tried = saved_model.fingerprint(model.source.path)
            if notes.broken.get(number) == tried:
                continue
            try:
                self._load_version(model, number, folder)
                notes.broken.pop(number, None)
            except (SetupError, InvalidInput, CannotRun) as error:
                notes.broken[number] = tried
                log.warning("skipping %s until it changes: %s", folder, error)

    def _load_version(self, model: ModelRecord, number: int, folder: Path) -> None:
        for path in misplaced.options_files(export_folders(folder), [model.source.options_folder]):
            raise SetupError(misplaced.options_problem(path))
        with self._updating(model):
            new, old = model.stage(self._workspace, number, folder), model.versions.get(number)
            try:
                model.group.load([new])
            except Exception:
                model.group.unload([new])
                new.unlink()
                raise
            weights = model.weights if old else self._weights_meanwhile(model)
            self._catalog.update(model, model.versions | {number: new}, model.labels, weights)
            model.group.retire([old] if old else [])
        log.info("model %r: %s version %d", model.name, "replaced" if old else "added", number)

    def _weights_meanwhile(self, model: ModelRecord) -> traffic.Weights:
        """A new version gets no traffic while labels or a [traffic] section have yet to apply."""
        with suppress(SetupError):
            if not model.read_routing(self._workspace.settings, model.versions)[1]:
                return model.weights
        return model.weights or {max(model.versions): 1}

    def _update_options(self, model: ModelRecord, notes: _Notes) -> None:
        """New options need no engine. They apply only to a version whose files are on disk."""
        changed: dict[int, Version] = {}
        for number, old in (versions := model.versions).items():
            if not old.is_unchanged:
                continue
            override = self._workspace.settings.model_options
            options, findings = version_files.read(model.source, old.folder, override, old.contents)
            if options != old.entry.options and notes.has_settled(old, options):
                serial = next(self._workspace.serials)
                entry = replace(old.entry, serial=serial, options=options, findings=findings)
                changed[number] = replace(old, entry=entry)
        if changed:
            with self._updating(model, versions):
                self._catalog.update(model, versions | changed, model.labels, model.weights)
            log.info("model %r: versions %s have new options", model.name, sorted(changed))

    def _update_routing(self, model: ModelRecord, notes: _Notes) -> None:
        """Weights name labels, so the two apply together or not at all."""
        versions, changes = model.versions, []
        found, weights = model.read_routing(self._workspace.settings, versions)
        if weights != model.weights:
            if not notes.has_settled("weights", weights):
                return
            changes.append(f"traffic is now {traffic.describe(weights)}")
        if found != model.labels:
            changes.append(f"labels are now {found}")
        if changes:
            with self._updating(model, versions):
                self._catalog.update(model, versions, found, weights)
            log.info("model %r: %s", model.name, "; ".join(changes))

    def _remove_gone(self, model: ModelRecord, notes: _Notes) -> None:
        versions, needed = model.versions, {*model.labels.values(), *model.weights}
        gone = {number for number, version in versions.items() if not version.exists}
        if gone == versions.keys():
            needed.add(max(gone))
        # A version that is being replaced may be gone for a moment.
        if removed := {n for n in gone - needed if notes.has_settled(("gone", n), True)}:
            with self._updating(model, versions):
                kept = {number: v for number, v in versions.items() if number not in removed}
                self._catalog.update(model, kept, model.labels, model.weights)
                model.group.retire([versions[number] for number in removed])
            log.info("model %r: removed versions %s", model.name, sorted(removed))
        if gone & needed:
            raise SetupError(
                f"versions {sorted(gone & needed)} are gone from disk, but stay loaded "
                "while they are labelled, take traffic or are the last one"
            )

    def _unload_retired(self, model: ModelRecord, _: _Notes) -> None:
        if self._catalog.unused(model):
            with self._updating(model):
                model.group.unload(unloaded := self._catalog.take_unused(model))
                for version in unloaded:
                    version.unlink()

    @contextmanager
    def _updating(
        self, model: ModelRecord, versions: dict[int, Version] | None = None
    ) -> Iterator[None]:
        """`versions` are those from which the change was worked out."""
        if not self._catalog.begin(model, State.UPDATING, wait=False):
            raise _Busy
        try:
            if versions not in (None, model.versions):
                raise _Busy
            yield
        finally:
            self._catalog.finish(model)
