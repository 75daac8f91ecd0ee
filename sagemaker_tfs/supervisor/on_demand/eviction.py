"""The policy that makes room for a load, by evicting the models that were used least recently.

Loads get their room in the order in which they came. Each leaves the queue while its own evictions
run, so that an engine can take many changes in one reload.
"""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

from sagemaker_tfs.errors import OutOfResources
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.load_counts import Reason
from sagemaker_tfs.supervisor.engines.process import Killed
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.memory import ENGINE_BYTES, NoRoom
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord, State
from sagemaker_tfs.supervisor.on_demand.demand import Demand
from sagemaker_tfs.supervisor.on_demand.script_sizes import ScriptSizes
from sagemaker_tfs.supervisor.on_demand.semaphore import FairSemaphore

log = logging.getLogger(__name__)
_T = TypeVar("_T")
# Concurrent loads share an engine's reloads, so a limit of 8 was half as fast. A higher one would
# evict more models early, since each load takes its slot as it starts.
_LOADS_AT_ONCE = 16
_UNLOADS_AT_ONCE = 32
_ROUNDS_OF_EVICTIONS = 2  # for an engine that is out of memory
_SLOT_POLL_SECONDS = 0.01
_MEMORY_POLL_SECONDS = 0.05  # Each poll reads every process's memory.
_STOPPING_SECONDS = 0.3  # An engine that is no longer listed may hold its memory this long.
_SETTLING_SECONDS = 10.0  # A load waits this long for other loads and unloads to free memory.
_BRIEF_SETTLING_SECONDS = 0.5  # A small load waits only this long beside a slow one.
_WHY = {
    "count": "to stay within SAGEMAKER_TFS_MAX_LOADED_MODELS",
    "memory": "to free memory",
    "idle": "since it is idle",
}


class RefusedAgain(OutOfResources):
    """An engine had no memory for the model even after evictions, which each try would repeat."""


class Evict:
    retries_after_kill = True

    def __init__(self, hosts: Hosts, reclaimer: Reclaimer, demand: Demand) -> None:
        self._hosts, self._guard, self._catalog = hosts, hosts.guard, hosts.catalog
        self._reclaimer = reclaimer
        self._demand = demand
        processes = hosts.setup.workspace.settings.script.processes
        self._script_sizes = ScriptSizes(self._guard, processes)
        # Scripts and imports may take minutes, so they queue apart from plain loads.
        self._loads, self._scripted = FairSemaphore(_LOADS_AT_ONCE), FairSemaphore(_LOADS_AT_ONCE)
        self._imports = FairSemaphore()
        self._for_slots, self._for_memory = FairSemaphore(), FairSemaphore()
        self._importer: ModelRecord | None = None

    def take_turn(self, model: ModelRecord, semaphore: FairSemaphore | None = None) -> None:
        """Release any semaphore that the load holds, and then acquire this one."""
        model.turn.close()
        check = partial(self._demand.check_wanted, model)
        model.turn.enter_context((semaphore or self._loads).turn(check))

    @contextmanager
    def importing(self, model: ModelRecord) -> Iterator[None]:
        self.take_turn(model, self._imports)
        with ExitStack() as stack:
            size = ENGINE_BYTES["embedded"]
            reserve = partial(self._guard.reserve, model.name, 0, size)
            self._with_memory(model, size, lambda: stack.enter_context(reserve()))
            self._importer = model
            stack.callback(setattr, self, "_importer", None)
            yield
        self.take_turn(model)

    def check(self, model: ModelRecord) -> None:
        self._check_could_fit(model.name, model.size)

    @contextmanager
    def admitting(self, model: ModelRecord) -> Iterator[None]:
        model.script_size = model.least_script_size = 0
        with ExitStack() as stack:
            if model.has_own_script:
                self.take_turn(model, self._scripted)
                check = partial(self._demand.check_wanted, model)
                model.script_size, model.least_script_size = stack.enter_context(
                    self._script_sizes.starting(model.name, model.files, check)
                )
                self._check_could_fit(model.name, model.size, model.least_script_size)
            self._take_slot(model)
            yield

    def reserve(self, model: ModelRecord, place: Callable[[], _T]) -> _T:
        """The script's size is only an estimate, so try smaller reservations before refusing."""
        while True:
            try:
                return self._with_memory(model, model.size, place, model.script_size)
            except NoRoom:
                if model.script_size <= model.least_script_size:
                    raise
                model.script_size = max(model.script_size * 3 // 4, model.least_script_size)

    def load(self, model: ModelRecord, load: Callable[[], bool]) -> bool:
        """Evict more if the engine runs out of memory. Only the engine can tell that of a GPU."""
        rounds = 0
        while True:
            try:
                return load()
            except (NoRoom, Killed):
                raise
            except OutOfResources as error:
                if (rounds := rounds + 1) > _ROUNDS_OF_EVICTIONS:
                    raise RefusedAgain(str(error)) from None
                if not self._free(model.size):
                    raise

    def check_growth(self, model: ModelRecord) -> None:
        """Evict only if memory is past the limit itself, since later loads make their own room."""
        has_fitted = False
        try:
            while not self._guard.would_fit(0, 0):
                if not self._free(0):
                    if not self._demand.may_free_memory():
                        self._guard.check(model.name)
                    break
            has_fitted = True
        finally:
            if model.has_own_script:
                self._script_sizes.remember(model.name, model.files, model.script_size, has_fitted)

    def evict(self, victims: list[ModelRecord], reason: Reason) -> None:
        for victim in victims:
            log.info("evicting model %r %s", victim.name, _WHY[reason])
        with ThreadPoolExecutor(_UNLOADS_AT_ONCE) as pool:
            list(pool.map(lambda victim: self._catalog.unload(victim, reason), victims))

    def _take_slot(self, model: ModelRecord) -> None:
        demand = self._demand
        check = partial(demand.check_wanted, model)
        with self._for_slots.turn(check):
            since = clock.now()
            while True:
                if self._catalog.take_slot(model):
                    return
                check()
                if victims := demand.take_least_used():
                    victims[0].successor = model
                    break
                if not demand.may_free_a_slot():
                    raise OutOfResources(
                        f"no room for model {model.name}: every loaded model has state, so none "
                        "can be evicted, and no more are allowed (SAGEMAKER_TFS_MAX_LOADED_MODELS)"
                    )
                demand.drain_one(clock.now() - since)
                time.sleep(_SLOT_POLL_SECONDS)
        self.evict(victims, "count")

    def _with_memory(
        self, model: ModelRecord, size: int, step: Callable[[], _T], script: int = 0
    ) -> _T:
        """Repeat a quick step that needs `size + script` bytes, until it is not refused.

        The caller must hold no memory, or it and the load ahead could wait for each other.
        """
        check, whole = partial(self._demand.check_wanted, model), size + script
        with self._for_memory.turn(check):
            try:
                return step()
            except OutOfResources:
                check()
                # A large model evicts nothing until `_check_could_fit` has shown that it can fit.
                evictable = (m for m in self._hosts.models() if not m.has_state)
                is_small = 2 * whole <= sum(m.size + m.script_size for m in evictable)
                victims = self._demand.take_least_used(whole) if is_small else []
        self.evict(victims, "memory")
        with self._for_memory.turn(check):  # Now no later load can take what is freed.
            since = clock.now()
            while True:
                is_settled = self._is_settled()
                try:
                    return step()
                except OutOfResources:
                    check()
                    waited = clock.now() - since
                    is_brief = is_small and self._has_slow_load()
                    patience = _BRIEF_SETTLING_SECONDS if is_brief else _SETTLING_SECONDS
                    if not is_settled and waited < patience:
                        time.sleep(_MEMORY_POLL_SECONDS)
                        continue
                    self._check_could_fit(model.name, size, script)
                    if self._free(whole):
                        continue
                    if not is_settled or self._demand.may_free_memory():
                        self._demand.drain_one(waited)
                        time.sleep(_MEMORY_POLL_SECONDS)
                    elif not self._reclaimer.make_room():
                        raise

    def _check_could_fit(self, name: str, size: int, script: int = 0) -> None:
        """Refuse a model for which all the others would be evicted in vain.

        This can be told only while no other load or unload is under way.
        """
        for pause in (_STOPPING_SECONDS, 0):
            if (
                not self._is_settled()
                or self._hosts.could_fit_alone(size, script)
                or not self._is_settled()
            ):
                return
            time.sleep(pause)
        for_script = f", plus {script // MEGABYTE} MB for its script" if script else ""
        raise NoRoom(
            f"Memory exhausted: model {name} needs about {size // MEGABYTE} MB, and twice that "
            f"while it loads{for_script}, which would not fit even with no other model loaded "
            "but those that have state"
        )

    def _free(self, size: int) -> bool:
        """Evict about this much, without waiting for any model. Return whether any was freed."""
        victims = self._demand.take_least_used(size)
        self.evict(victims, "memory")
        return bool(victims) or self._hosts.stop_empty()

    def _has_slow_load(self) -> bool:
        """Say whether an import or a starting script holds memory, as either may for minutes."""
        starting = (m for m in self._hosts.models() if m.state is State.LOADING)
        return bool(self._importer) or any(model.has_own_script for model in starting)

    def _is_settled(self) -> bool:
        """Say whether no other load holds memory, and no unload is about to free some."""
        records = list(self._catalog.records.values())
        return (
            not self._guard.has_reservations
            and not any(model.state is State.UNLOADING for model in records)
            and all(model.is_loaded for model in self._hosts.models())
        )
