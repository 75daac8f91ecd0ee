"""Make room for a load, by evicting the models that were used least recently.

Loads get their room in the order in which they came. Each leaves the queue while its own evictions
run, so that an engine can take many changes in one reload.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from sagemaker_tfs.errors import OutOfResources
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.state.load_counts import Reason
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.memory import MemoryGuard, NoRoom
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.on_demand.residents import Resident, Residents
from sagemaker_tfs.supervisor.on_demand.semaphore import FairSemaphore

_T = TypeVar("_T")
_SLOT_POLL_SECONDS = 0.01
_MEMORY_POLL_SECONDS = 0.05  # Each poll reads every process's memory.
_STOPPING_SECONDS = 0.3  # An engine that is no longer listed may hold its memory this long.
_SETTLING_SECONDS = 10.0  # A load waits this long for other loads and unloads to free memory.
_BRIEF_SETTLING_SECONDS = 0.5  # A small load waits only this long beside a slow one.
_UNLOADS_AT_ONCE = 32


class Evictor:
    def __init__(
        self,
        residents: Residents,
        guard: MemoryGuard,
        hosts: Hosts,
        reclaimer: Reclaimer,
        unload: Callable[[Resident, Reason], None],
    ) -> None:
        self._residents = residents
        self._guard = guard
        self._hosts = hosts
        self._reclaimer = reclaimer
        self._unload = unload
        self._for_slots, self._for_memory = FairSemaphore(), FairSemaphore()
        self._slow: set[str] = set()

    def take_slot(self, resident: Resident) -> None:
        residents = self._residents
        check = partial(residents.check_wanted, resident.name)
        with self._for_slots.turn(check):
            since = time.monotonic()
            while True:
                if residents.take_free_slot(resident):
                    return
                check()
                if victims := residents.close_least_used(successor=resident):
                    break
                if not residents.may_free_a_slot():
                    raise OutOfResources(
                        f"no room for model {resident.name}: every loaded model has state, so none "
                        "can be evicted, and no more are allowed (SAGEMAKER_TFS_MAX_LOADED_MODELS)"
                    )
                residents.drain_one(time.monotonic() - since)
                time.sleep(_SLOT_POLL_SECONDS)
        self.evict(victims, "count")

    @contextmanager
    def slow_step(self, name: str) -> Iterator[None]:
        """Mark a load as slow, so that small loads evict models rather than wait for its memory."""
        self._slow.add(name)
        try:
            yield
        finally:
            self._slow.remove(name)

    def reserve(self, name: str, size: int, step: Callable[[], _T], script: int = 0) -> _T:
        """Repeat a quick step that needs `size + script` bytes, until it is not refused.

        The caller must hold no memory, or it and the load ahead could wait for each other.
        """
        check, whole = partial(self._residents.check_wanted, name), size + script
        with self._for_memory.turn(check):
            try:
                return step()
            except OutOfResources:
                check()
                # A large model evicts nothing until `check_could_fit` has shown that it can fit.
                is_small = 2 * whole <= self._hosts.evictable_size
                victims = self._residents.close_least_used(whole) if is_small else []
        self.evict(victims, "memory")
        with self._for_memory.turn(check):  # Now no later load can take what is freed.
            since = time.monotonic()
            while True:
                is_settled = self._is_settled()
                try:
                    return step()
                except OutOfResources:
                    check()
                    waited = time.monotonic() - since
                    is_brief = is_small and self._slow
                    patience = _BRIEF_SETTLING_SECONDS if is_brief else _SETTLING_SECONDS
                    if not is_settled and waited < patience:
                        time.sleep(_MEMORY_POLL_SECONDS)
                        continue
                    self.check_could_fit(name, size, script)
                    if self.free(whole):
                        continue
                    if not is_settled or self._residents.may_free_memory():
                        self._residents.drain_one(waited)
                        time.sleep(_MEMORY_POLL_SECONDS)
                    elif not self._reclaim():
                        raise

    def check_could_fit(self, name: str, size: int, script: int = 0) -> None:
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

    def free(self, size: int) -> bool:
        """Evict about this much, without waiting for any model. Return whether any was freed."""
        victims = self._residents.close_least_used(size)
        self.evict(victims, "memory")
        return bool(victims) or self._hosts.stop_empty()

    def evict(self, victims: list[Resident], reason: Reason) -> None:
        with ThreadPoolExecutor(_UNLOADS_AT_ONCE) as pool:
            list(pool.map(lambda victim: self._unload(victim, reason), victims))

    def _is_settled(self) -> bool:
        """Whether no other load holds memory, and no unload is about to free some."""
        residents = self._residents
        return (
            not self._guard.has_reservations
            and not residents.count("leaving")
            and self._hosts.tenant_count <= residents.count("open", "draining")
        )

    def _reclaim(self) -> bool:
        replaced = self._reclaimer.replaced
        self._reclaimer.make_room()
        return self._reclaimer.replaced > replaced
