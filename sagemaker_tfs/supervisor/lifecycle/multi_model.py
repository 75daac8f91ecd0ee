"""Load and unload models at run time, for a multi-model endpoint."""

import errno
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar

from sagemaker_tfs import errors
from sagemaker_tfs.models import repository, script_files
from sagemaker_tfs.models.discovery import Layout, Model
from sagemaker_tfs.state.pins import CacheSlot
from sagemaker_tfs.supervisor.lifecycle import memory, sources, staging
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog, Served
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts, Tenant
from sagemaker_tfs.supervisor.lifecycle.isolation import Isolation
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)
_T = TypeVar("_T")


class MultiModel:
    def __init__(self, workspace: Workspace, catalog: Catalog) -> None:
        self._workspace = workspace
        self._settings = workspace.settings
        self._catalog = catalog
        self._memory = memory.MemoryGuard(self._settings.memory_limit)
        self._hosts = Hosts(workspace, self._memory)
        self._isolation = Isolation(self._hosts)
        self._reclaimer = Reclaimer(self._hosts, catalog)
        self._shared_script: ScriptGroup | None = None

    def start(self, origin: str) -> list[str]:
        """Return the lines of the start-up summary."""
        path = self._start_shared_script(self._settings.script.shared_dir)
        in_background(self._reclaimer.run)
        return [
            f"models: loaded on request from under {os.path.abspath(self._settings.model_dir)}",
            f"shared script: {path or 'none'}",
            f"try: curl {origin}/models",
        ]

    def _start_shared_script(self, code: Path) -> Path | None:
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

    def load(self, name: str, url: str) -> None:
        if self._catalog.phase != "serving":
            raise errors.Unavailable(f"the server is {self._catalog.phase}")
        self._add(name, url)

    def _add(self, name: str, url: str) -> None:
        with self._catalog.claim(name) as existing, ExitStack() as undo:
            if existing:
                raise errors.Conflict(f"Model {name} is already loaded.")
            try:
                self._catalog.models[name] = self._load(name, url, undo)
                self._catalog.publish(name)
                if failure := self._catalog.write_error:  # No worker has heard of the model.
                    del self._catalog.models[name]
                    self._catalog.publish(name)
                    raise failure
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise errors.OutOfResources(
                    f"no room for model {name} in the temporary folder (TMPDIR): {error.strerror}"
                ) from None
            except errors.SetupError as error:
                raise errors.InvalidInput(f"cannot load model {name}: {error}") from None
            undo.pop_all()
        log.info("loaded model %r from %r", name, url)

    def unload(self, name: str) -> None:
        with self._catalog.claim(name) as served:
            if served is None:
                raise errors.NotFound(f"Model {name[:1024]} is not loaded yet.")
            self._unload(name, served)

    def _unload(self, name: str, served: Served) -> None:
        del self._catalog.models[name]
        self._catalog.publish(name)
        if served.script and served.script is not self._shared_script:
            served.script.stop()
        self._hosts.leave(name)
        if served.scratch:
            shutil.rmtree(served.scratch, ignore_errors=True)
        log.info("unloaded model %r", name)

    def _load(self, name: str, url: str, undo: ExitStack) -> Served:
        workspace = self._workspace
        scratch = workspace.new_folder("model")
        undo.callback(shutil.rmtree, scratch, ignore_errors=True)
        layout, model = self._find(name, url, scratch)
        path = script_files.find(layout.root / "code", self._settings.script.program)
        strays = script_files.strays(layout, path, None)
        for warning in (*layout.warnings, *strays):
            log.warning("model %r: %s", name, warning)
        size = memory.model_bytes(model) * len(workspace.assignments)
        evict = partial(self._evict, name, scratch)
        self._check_room(name, size)
        (base_path := scratch / "versions").mkdir()
        staged = staging.stage(name, model, base_path, workspace)
        tenant, shared = Tenant(staged, size, evict), self._shared_script
        slot = self._bring_up(tenant, None if shared and shared.path == path else path, undo)
        script = tenant.script or shared
        hint = "; ".join(strays[:3])
        return self._hosts.settle(
            tenant, lambda group: Served(staged, url, group, script, hint, scratch, slot)
        )

    # The next three steps are where --on-demand evicts other models instead of refusing.

    def _check_room(self, name: str, size: int) -> None:
        """Refuse early, before any slow step. The placement checks again, and exactly."""
        self._with_room(lambda: self._hosts.check_room(name, size))

    def _importing(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _bring_up(
        self, tenant: Tenant, own_script: Path | None, undo: ExitStack
    ) -> CacheSlot | None:
        name = tenant.model.name
        if own_script:
            size = memory.SCRIPT_BYTES * self._settings.script.processes
            with ExitStack() as stack:
                self._with_room(lambda: stack.enter_context(self._memory.reserve(name, size)))
                tenant.script = ScriptGroup(self._workspace, own_script, tenant.evict)
            undo.callback(tenant.script.stop)
        has_grown = self._with_room(lambda: self._isolation.load(tenant))
        undo.callback(self._hosts.leave, name)
        if has_grown:  # The estimate may have been too low.
            self._with_room(lambda: self._memory.check(name))
        return None

    def _with_room(self, step: Callable[[], _T]) -> _T:
        """Refuse for lack of memory only once unloaded models have given back what they can."""
        replaced = self._reclaimer.replaced
        try:
            return step()
        except memory.NoRoom:
            self._reclaimer.make_room()
            if self._reclaimer.replaced == replaced:
                raise
            return step()

    def _find(self, name: str, url: str, scratch: Path) -> tuple[Layout, Model]:
        root = Path(os.path.realpath(self._settings.model_dir))
        path = root / url
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise errors.InvalidInput(f"expected a url under {root}, got {url[:1024]!r}")
        missing = f"Could not find valid base path {url[:1024]} for servable {name}"
        if not os.path.exists(path):
            raise errors.NotFound(missing)
        layout = sources.open_models(path, scratch, self._workspace, partial(self._importing, name))
        if not layout.models:
            raise errors.NotFound(f"{missing}. {layout.why_empty()}")
        layout.check()
        chosen = self._choose(name, layout)
        above = [folder for folder in path.parents if folder.is_relative_to(root)]
        repository.check_no_options_in(above, [chosen.imported_from or chosen.path])
        if len(names := [model.name for model in layout.models]) > 1:
            layout.warnings.append(f"serving only {chosen.name!r} of {errors.listed(names)}")
        return layout, chosen

    def _choose(self, name: str, layout: Layout) -> Model:
        by_name = {model.name: model for model in layout.models}
        preferred = self._settings.default_model
        return by_name[layout.default_model(preferred if preferred in by_name else None)]

    def _evict(self, name: str, scratch: Path, cause: str) -> None:
        """Unload a faulty model, and keep the endpoint up. SageMaker loads it again on a 404."""

        def evict() -> None:
            with self._catalog.claim(name) as served:
                if served and served.scratch == scratch:  # A later load may reuse the name.
                    log.error("unloading model %r: %s", name, cause)
                    self._unload(name, served)

        in_background(evict)
