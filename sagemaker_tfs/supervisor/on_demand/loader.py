"""A multi-model endpoint's loads and unloads, with the server deciding when each happens."""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from sagemaker_tfs import errors
from sagemaker_tfs.models import repository, script_files
from sagemaker_tfs.models.discovery import MODEL_FILE, Layout, Model
from sagemaker_tfs.settings import OnDemand
from sagemaker_tfs.state.load_counts import LoadCounts, Reason
from sagemaker_tfs.state.pins import CacheSlot, Pins
from sagemaker_tfs.supervisor.engines.process import Killed
from sagemaker_tfs.supervisor.lifecycle import memory
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog, Served
from sagemaker_tfs.supervisor.lifecycle.hosts import NoEngine, Tenant
from sagemaker_tfs.supervisor.lifecycle.multi_model import MultiModel
from sagemaker_tfs.supervisor.on_demand import failures
from sagemaker_tfs.supervisor.on_demand.eviction import Evictor
from sagemaker_tfs.supervisor.on_demand.residents import HasGone, Resident, Residents
from sagemaker_tfs.supervisor.on_demand.script_sizes import ScriptSizes, Size
from sagemaker_tfs.supervisor.on_demand.semaphore import FairSemaphore
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)
_T = TypeVar("_T")
# Concurrent loads share an engine's reloads, so a limit of 8 was half as fast. A higher one would
# evict more models early, since each load takes its cache slot as it starts.
_LOADS_AT_ONCE = 16
_ATTEMPTS = 3
_IDLE_CHECK_SECONDS = 0.5
_EMPTY_ENGINE_SECONDS = 10.0  # An empty engine saves the next load from starting one.
_WHY = {
    "count": "to stay within SAGEMAKER_TFS_MAX_LOADED_MODELS",
    "memory": "to free memory",
    "idle": "since it is idle",
}
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)


class _RefusedAgain(errors.OutOfResources):
    """An engine had no memory for the model even after evictions, which each try would repeat."""


class Loader(MultiModel):
    def __init__(self, workspace: Workspace, catalog: Catalog, limits: OnDemand) -> None:
        super().__init__(workspace, catalog)
        self._limits = limits
        self._repository = repository.ModelRepository(self._settings.model_dir)
        self._failures = failures.Failures()
        self._counts = LoadCounts(workspace.folder)
        pins = Pins(workspace.folder, self._settings.workers, limits.most_loaded)
        self._residents = Residents(pins, limits.most_loaded, workspace.serials, self._has_state)
        self._evictor = Evictor(
            self._residents, self._memory, self._hosts, self._reclaimer, self._unload_evicted
        )
        self._script_sizes = ScriptSizes(self._memory, self._settings.script.processes)
        # Scripts and imports may take minutes, so they queue apart from plain loads.
        self._loads, self._scripted = FairSemaphore(_LOADS_AT_ONCE), FairSemaphore(_LOADS_AT_ONCE)
        self._imports = FairSemaphore()
        self._hosts.keeps_empty = True
        self._hosts.with_room = self._reserve_with_script

    def start(self, origin: str) -> list[str]:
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
        script = self._start_shared_script(root / "code" if has_own else settings.script.shared_dir)
        in_background(self._reclaimer.run)
        in_background(self._unload_idle)
        return [
            f"models: loaded on demand from under {root}",
            f"shared script: {script or 'none'}",
            f"try: curl {origin}/models",
        ]

    @contextmanager
    def holding(self, name: str, has_gone: HasGone) -> Iterator[None]:
        """Load a model unless it is loaded, and keep it until the block ends."""
        with self._residents.wanted(name, has_gone) as resident:
            if resident:
                try:
                    self._load_resident(resident)
                except BaseException:
                    self._residents.remove(resident)
                    raise
                self._residents.open(resident)
            yield

    def check_may_wait(self, name: str) -> None:
        """Refuse a request that holds other models, if its waiting for this one may deadlock."""
        if self._residents.must_stop_waiting(name):
            raise errors.Unavailable(
                f"no room for model {name}: every model that could be evicted is in use, and this "
                "request holds one while it waits. Try again, or allow more models at once "
                "(SAGEMAKER_TFS_MAX_LOADED_MODELS, SAGEMAKER_TFS_MEMORY_LIMIT_MB)"
            )

    def versions(self, name: str) -> list[int]:
        """Load nothing. Raise what a request would get, if that is known."""
        self._failures.check(name, path := self._repository.locate(name))
        try:
            return repository.versions_at(path, self._settings.limits.archive_bytes)
        except (errors.SetupError, OSError) as error:
            raise errors.ServingError(f"cannot load model {name}: {error}") from None

    def _load_resident(self, resident: Resident) -> None:
        name = resident.name
        self._failures.check(name, path := self._repository.locate(name))
        with resident.turn:
            self._take_turn(self._loads, resident)
            files = resident.files = failures.stamp(path)
            since = time.monotonic()
            try:
                self._add_despite_restarts(name, path)
            except errors.Cancelled:
                raise
            except Exception as cause:
                error = _as_the_servers_fault(name, cause)
                self._counts.add("failed")
                pause = self._failures.remember(name, files, error, _is_the_models_own(cause))
                log.error(
                    "model %r is not tried again for %g s, unless its files change: %r",
                    *(name, pause, str(error)),
                )
                raise error from None
        self._failures.forget(name)
        self._counts.add("loaded")
        self._counts.add_duration(time.monotonic() - since)

    def _take_turn(self, semaphore: FairSemaphore, resident: Resident) -> None:
        """Release any semaphore that the load holds, and then acquire this one."""
        resident.turn.close()
        resident.turn.enter_context(
            semaphore.turn(partial(self._residents.check_wanted, resident.name))
        )

    def _add_despite_restarts(self, name: str, path: Path) -> None:
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._add(name, str(path))
            except errors.Unavailable as error:
                log.warning("loading model %r again: %s", name, error)
                # The retry queues behind other loads, which may need this cache slot.
                self._residents.give_up_slot(self._residents[name])
        return self._add(name, str(path))

    def _check_room(self, name: str, size: int) -> None:
        self._evictor.check_could_fit(name, size)

    @contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        """Import one file at a time, since each runs TensorFlow in a process of its own."""
        resident, size = self._residents[name], memory.ENGINE_BYTES["embedded"]
        self._take_turn(self._imports, resident)
        with ExitStack() as stack:
            self._evictor.reserve(
                name, size, lambda: stack.enter_context(self._memory.reserve(name, 0, size))
            )
            with self._evictor.slow_step(name):
                yield
        self._take_turn(self._loads, resident)

    def _bring_up(
        self, tenant: Tenant, own_script: Path | None, undo: ExitStack
    ) -> CacheSlot | None:
        resident = self._residents[name := tenant.model.name]
        resident.size, resident.script_size = tenant.size, 0
        if own_script:
            self._take_turn(self._scripted, resident)
            check = partial(self._residents.check_wanted, name)
            with self._script_sizes.starting(name, resident.files, check) as size:
                self._bring_up_with_script(tenant, own_script, size, undo)
            return resident.cache_slot
        self._evictor.take_slot(resident)
        has_grown = self._place(tenant)
        undo.callback(self._hosts.leave, name)
        if has_grown:  # The estimate may have been too low.
            self._check_growth(name)
        return resident.cache_slot

    def _bring_up_with_script(
        self, tenant: Tenant, path: Path, size: Size, undo: ExitStack
    ) -> None:
        """Reserve memory for both at once, so that no load holds memory while it waits for more."""
        resident = self._residents[name := tenant.model.name]
        self._evictor.check_could_fit(name, tenant.size, size.least)
        self._evictor.take_slot(resident)
        with resident.script_reservation:
            self._place_with_script(tenant, size)
            undo.callback(self._hosts.leave, name)
            with self._evictor.slow_step(name):
                tenant.script = ScriptGroup(self._workspace, path, tenant.evict)
            undo.callback(tenant.script.stop)
        tenant.script_size = tenant.script_memory()
        resident.size += tenant.script_size
        remember = partial(self._script_sizes.remember, name, resident.files, tenant.script_size)
        try:
            self._check_growth(name)
        except memory.NoRoom:
            remember(has_fitted=False)
            raise
        remember(has_fitted=True)

    def _place_with_script(self, tenant: Tenant, size: Size) -> None:
        """The script's size is only an estimate, so try smaller reservations before refusing."""
        resident, wanted = self._residents[tenant.model.name], size.expected
        while True:
            resident.script_size = tenant.script_size = wanted
            try:
                self._place(tenant)
                return
            except memory.NoRoom:
                if wanted <= size.least:
                    raise
                wanted = max(wanted * 3 // 4, size.least)

    def _reserve_with_script(self, name: str, size: int, place: Callable[[], _T]) -> _T:
        resident = self._residents[name]
        if not (script := resident.script_size):
            return self._evictor.reserve(name, size, place)

        def both() -> _T:
            with ExitStack() as stack:
                stack.enter_context(self._memory.reserve(name, script))
                host = place()
                resident.script_reservation.push(stack.pop_all())
                return host

        resident.script_reservation.close()  # An earlier try may have left one.
        return self._evictor.reserve(name, size, both, script)

    def _place(self, tenant: Tenant) -> bool:
        """Load, and evict more if the engine runs out of memory. Only it can tell that of a GPU."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._isolation.load(tenant)
            except errors.OutOfResources as error:
                if isinstance(error, memory.NoRoom | Killed) or not self._evictor.free(tenant.size):
                    raise
        try:
            return self._isolation.load(tenant)
        except errors.OutOfResources as error:
            if isinstance(error, memory.NoRoom | Killed):
                raise
            raise _RefusedAgain(str(error)) from None

    def _check_growth(self, name: str) -> None:
        """Evict only if memory is past the limit itself, since later loads make their own room."""
        while not self._memory.would_fit(0, 0):
            if not self._evictor.free(0):
                if not self._residents.may_free_memory():
                    self._memory.check(name)
                return

    def _unload_evicted(self, resident: Resident, reason: Reason) -> None:
        try:
            with self._catalog.claim(resident.name) as served:
                # A fault may have unloaded the model already.
                if served and served.cache_slot == resident.cache_slot:
                    log.info("evicting model %r %s", resident.name, _WHY[reason])
                    self._counts.add(reason)
                    super()._unload(resident.name, served)
        finally:
            self._residents.remove(resident)

    def _unload(self, name: str, served: Served) -> None:
        """Unload a faulty model. Evictions go through `_unload_evicted`."""
        self._residents.close(resident := self._residents[name])
        self._counts.add("fault")
        try:
            super()._unload(name, served)
        finally:
            self._residents.remove(resident)

    def _choose(self, name: str, layout: Layout) -> Model:
        return repository.main_model_of(layout)

    def _has_state(self, name: str) -> bool:
        served = self._catalog.models.get(name)
        return any(v.contents.stateful for v in served.model.versions.values()) if served else False

    def _unload_idle(self) -> None:
        while self._catalog.phase != "stopping":
            time.sleep(_IDLE_CHECK_SECONDS)
            if seconds := self._limits.idle_seconds:
                self._evictor.evict(self._residents.close_idle(seconds), "idle")
            self._hosts.stop_empty(after=_EMPTY_ENGINE_SECONDS)


def _is_the_models_own(cause: Exception) -> bool:
    """Say whether the model caused a failure. The server's own causes may soon pass."""
    if isinstance(cause, Killed | _RefusedAgain):  # A retry would harm other models.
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
