"""--on-demand: a request's first use of a model loads it."""

import errno
import logging
import os
import time
from pathlib import Path

from sagemaker_tfs import errors
from sagemaker_tfs.models import repository, script_files
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.settings import OnDemand
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.supervisor.engines.process import Killed
from sagemaker_tfs.supervisor.lifecycle.control import Caller, Commands
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts, NoEngine
from sagemaker_tfs.supervisor.lifecycle.loader import Loader
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord
from sagemaker_tfs.supervisor.on_demand import failures
from sagemaker_tfs.supervisor.on_demand.demand import Demand
from sagemaker_tfs.supervisor.on_demand.eviction import Evict, RefusedAgain
from sagemaker_tfs.supervisor.processes.children import in_background

log = logging.getLogger(__name__)
_ATTEMPTS = 3
_IDLE_CHECK_SECONDS = 0.5
_EMPTY_ENGINE_SECONDS = 10.0  # An empty engine saves the next load from starting one.
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)


class OnDemandService:
    def __init__(self, hosts: Hosts, reclaimer: Reclaimer, limits: OnDemand) -> None:
        self._hosts, self._catalog = hosts, hosts.catalog
        self._settings = hosts.setup.workspace.settings
        self._limits = limits
        self._repository = repository.ModelRepository(self._settings.model_dir)
        self._failures = failures.Failures()
        self._demand = Demand(self._catalog)
        self._room = Evict(hosts, reclaimer, self._demand)
        self._loader = Loader(hosts, self._room, repository.main_model_of)
        self.commands: Commands = {
            "hold": self._hold,
            "may_wait": self._check_may_wait,
            "versions": self._versions,
        }

    def start(self) -> list[str]:
        """Return the lines of the start-up summary."""
        root, settings = Path(os.path.abspath(self._settings.model_dir)), self._settings
        if not root.is_dir() or (root / MODEL_FILE).exists():
            found = "one model" if root.is_dir() else "a file" if root.exists() else "not there"
            raise errors.SetupError(
                f"--on-demand needs a folder that holds models or their archives; {root} is {found}"
            )
        repository.check_no_options_in([root])
        if (root / "1" / MODEL_FILE).exists():
            log.warning(
                "%s is served as a model named 1. If it is a version, serve the folder above",
                root / "1",
            )
        if default := settings.default_model:
            try:
                self._repository.locate(default)
            except errors.NotFound as error:
                raise errors.SetupError(f"SAGEMAKER_TFS_DEFAULT_MODEL_NAME: {error}") from None
        has_own = script_files.find(root / "code", settings.script.program)
        code = root / "code" if has_own else settings.script.shared_dir
        script = self._loader.start_shared_script(code)
        in_background(self._unload_idle)
        return [f"models: loaded on demand from under {root}", f"shared script: {script or 'none'}"]

    def _hold(self, caller: Caller, name: str) -> None:
        """Load a model unless it is loaded, and keep it until the worker has pinned it."""
        if model := caller.held.enter_context(self._demand.wanted(name, caller.has_gone)):
            try:
                self._load(model)
            except Exception:
                self._catalog.remove(model)
                raise

    def _check_may_wait(self, _: Caller, name: str) -> None:
        """Refuse a request that holds other models, if its waiting for this one may deadlock."""
        if self._demand.must_stop_waiting(name):
            raise errors.Unavailable(
                f"no room for model {name}: every model that could be evicted is in use, and this "
                "request holds one while it waits. Try again, or allow more models at once "
                "(SAGEMAKER_TFS_MAX_LOADED_MODELS, SAGEMAKER_TFS_MEMORY_LIMIT_MB)"
            )

    def _versions(self, _: Caller, name: str) -> list[int]:
        """Load nothing. Raise what a request would get, if that is known."""
        self._failures.check(name, path := self._repository.locate(name))
        try:
            return repository.versions_at(path, self._settings.limits.archive_bytes)
        except (errors.SetupError, OSError) as error:
            raise errors.ServingError(f"cannot load model {name}: {error}") from None

    def _load(self, model: ModelRecord) -> None:
        name, counts = model.name, self._catalog.counts
        self._failures.check(name, path := self._repository.locate(name))
        with model.turn:
            self._room.take_turn(model)
            model.url, model.files, since = str(path), failures.stamp(path), clock.now()
            try:
                self._load_despite_restarts(model)
            except errors.Cancelled:
                raise
            except Exception as cause:
                error = _as_the_servers_fault(name, cause)
                counts.add("failed")
                pause = self._failures.remember(name, model.files, error, _is_the_models_own(cause))
                log.error(
                    "model %r is not tried again for %g s, unless its files change: %r",
                    *(name, pause, str(error)),
                )
                raise error from None
        self._failures.forget(name)
        counts.add("loaded")
        counts.add_duration(clock.now() - since)

    def _load_despite_restarts(self, model: ModelRecord) -> None:
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._loader.load(model)
            except (errors.Unavailable, NoEngine) as error:
                log.warning("loading model %r again: %s", model.name, error)
                model.resources.close()
                # The retry queues behind other loads, which may need this slot.
                self._catalog.free_slot(model)
        return self._loader.load(model)

    def _unload_idle(self) -> None:
        while self._catalog.phase != "stopping":
            time.sleep(_IDLE_CHECK_SECONDS)
            if seconds := self._limits.idle_seconds:
                self._room.evict(self._demand.take_idle(seconds), "idle")
            self._hosts.stop_empty(after=_EMPTY_ENGINE_SECONDS)


def _is_the_models_own(cause: Exception) -> bool:
    """Say whether the model caused a failure. The server's own causes may soon pass."""
    if isinstance(cause, Killed | RefusedAgain):  # A retry would harm other models.
        return True
    # pip reports these errors only as text.
    if any(os.strerror(code) in str(cause) for code in _SHORTAGES):
        return False
    return not isinstance(cause, errors.OutOfResources | errors.Unavailable | NoEngine)


def _as_the_servers_fault(name: str, cause: Exception) -> errors.ServingError:
    """Turn a load's 4xx into a 500, since the request only named the model."""
    if not isinstance(cause, errors.ServingError):
        log.error("the load of model %r failed", name, exc_info=cause)
        return errors.ServingError(f"cannot load model {name}: {cause}")
    return cause if cause.status > 500 else errors.ServingError(str(cause))
