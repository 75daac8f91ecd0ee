"""Load a model at run time. A policy decides what happens when there is no room for it."""

import errno
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from sagemaker_tfs import errors
from sagemaker_tfs.models import repository, script_files
from sagemaker_tfs.models.discovery import Layout, Model
from sagemaker_tfs.supervisor.lifecycle import memory, sources
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.isolation import Isolation
from sagemaker_tfs.supervisor.lifecycle.record import Host, ModelRecord
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup

log = logging.getLogger(__name__)


class RoomPolicy(Protocol):
    """Each method may wait for room, or refuse. A load calls them in this order."""

    retries_after_kill: bool  # SIGKILL of an engine often means that memory has run out.

    def importing(self, model: ModelRecord) -> AbstractContextManager[None]:
        """Surround the import of a file, which runs TensorFlow in a process of its own."""

    def check(self, model: ModelRecord) -> None:
        """Refuse early, before any slow step."""

    def admitting(self, model: ModelRecord) -> AbstractContextManager[None]:
        """Give the model a slot and a `script_size`, and surround the rest of its load."""

    def reserve(self, model: ModelRecord, place: Callable[[], Host]) -> Host:
        """Call `place`, which reserves the model's memory or raises OutOfResources."""

    def load(self, model: ModelRecord, load: Callable[[], bool]) -> bool:
        """Call `load`, in which an engine may run out of memory. It calls `reserve`."""

    def check_growth(self, model: ModelRecord) -> None:
        """Judge the memory that is in use after the load, since the estimate may have been low."""


class Loader:
    def __init__(self, hosts: Hosts, room: RoomPolicy, choose: Callable[[Layout], Model]) -> None:
        """`choose` picks the model to serve, where a path holds several."""
        self._hosts = hosts
        self._room = room
        self._choose = choose
        self._catalog = hosts.catalog
        self._workspace = hosts.setup.workspace
        self._settings = self._workspace.settings
        self._isolation = Isolation(hosts, room.reserve, room.retries_after_kill)
        self._shared_script: ScriptGroup | None = None

    def start_shared_script(self, code: Path) -> Path | None:
        script = self._settings.script
        if script.bucket and script.prefix and not code.exists():
            from sagemaker_tfs.supervisor.lifecycle import shared_script  # boto3 is slow to import

            code = self._workspace.new_folder("code")
            shared_script.download(script.bucket, script.prefix, code)
        if path := script_files.find(code, script.program):
            self._shared_script = ScriptGroup(self._workspace, path)
            for keeper in self._shared_script.keepers:
                keeper.forgives_crashes = True  # One model's requests may cause the crashes.
        elif others := [str(other) for other in sorted(code.rglob("*.py"))[:3]]:
            log.warning("%s is not used: the shared script must be inference.py", ", ".join(others))
        return path

    def load(self, model: ModelRecord) -> None:
        """Take a model from LOADING to SERVING. If this fails, remove it from the catalog."""
        try:
            self._load(model)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise errors.OutOfResources(
                f"no room for model {model.name} in the temporary folder (TMPDIR): {error.strerror}"
            ) from None
        except errors.SetupError as error:
            raise errors.InvalidInput(f"cannot load model {model.name}: {error}") from None
        log.info("loaded model %r from %r", model.name, model.url)

    def _load(self, model: ModelRecord) -> None:
        workspace, room, shared = self._workspace, self._room, self._shared_script
        scratch = workspace.new_folder("model")
        model.resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        layout, source = self._find(model, scratch)
        path = script_files.find(layout.root / "code", self._settings.script.program)
        strays = script_files.strays(layout, path, None)
        for warning in (*layout.warnings, *strays):
            log.warning("model %r: %s", model.name, warning)
        model.has_own_script = bool(path) and not (shared and shared.path == path)
        model.script, model.script_hint = None, "; ".join(strays[:3])
        model.size = memory.model_bytes(source) * len(self._hosts.setup.assignments)
        room.check(model)
        (base_path := scratch / "versions").mkdir()
        model.stage_all(workspace, replace(source, name=model.name), base_path)
        with room.admitting(model):
            with model.script_reservation:
                has_grown = room.load(model, partial(self._isolation.load, model))
                model.resources.callback(self._hosts.leave, model)
                if model.has_own_script:
                    on_crash_loop = partial(self._catalog.unload_after_fault, model)
                    model.script = ScriptGroup(workspace, path, on_crash_loop)
                    model.resources.callback(model.script.stop)
            model.script, model.script_size = model.script or shared, model.script_memory()
            if has_grown or model.has_own_script:
                room.check_growth(model)
        self._hosts.serve(model)

    def _find(self, model: ModelRecord, scratch: Path) -> tuple[Layout, Model]:
        root = Path(os.path.realpath(self._settings.model_dir))
        path, url = root / model.url, model.url[:1024]
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise errors.InvalidInput(f"expected a url under {root}, got {url!r}")
        missing = f"Could not find valid base path {url} for servable {model.name}"
        if not os.path.exists(path):
            raise errors.NotFound(missing)
        importing = partial(self._room.importing, model)
        layout = sources.open_models(path, scratch, self._workspace, importing)
        if not layout.models:
            raise errors.NotFound(f"{missing}. {layout.why_empty()}")
        layout.check()
        chosen = self._choose(layout)
        above = [folder for folder in path.parents if folder.is_relative_to(root)]
        repository.check_no_options_in(above, [chosen.options_folder])
        if len(names := [found.name for found in layout.models]) > 1:
            layout.warnings.append(f"serving only {chosen.name!r} of {errors.listed(names)}")
        return layout, chosen
