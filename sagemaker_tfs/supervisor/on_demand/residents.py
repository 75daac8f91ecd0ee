"""The cache of models: which are loaded or loading, who waits for each, and which to evict next."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal

from sagemaker_tfs.errors import Cancelled
from sagemaker_tfs.state.pins import CacheSlot, Pins
from sagemaker_tfs.supervisor.on_demand.semaphore import CHECK_SECONDS

_PATIENCE_SECONDS = 1.0  # A load waits this long for an idle model before it drains one.
_FIRST_DRAIN_SECONDS = 1.0
_STALL_SECONDS = 3.0  # A wait this long, of a drain or two, counts as a stall.
_GRACE_SECONDS = 1.0  # If one refusal has not ended a stall by then, more follow.
_RECENT_SECONDS = 3 * CHECK_SECONDS
HasGone = Callable[[], bool]


@dataclass(eq=False)
class Resident:
    name: str
    state: Literal["loading", "open", "draining", "leaving"] = "loading"
    cache_slot: CacheSlot | None = None
    size: int = 0  # with its own script
    opened: float = 0.0
    drained: float = 0.0  # when it last began to drain
    successor: "Resident | None" = None  # the load that gets its cache slot
    # The rest matters only during its load.
    waited: float = -math.inf  # when it was last seen waiting for a turn or for room
    files: int = 0  # the stamp of the model's files
    turn: ExitStack = field(default_factory=ExitStack)  # This holds the load's semaphore.
    script_size: int = 0  # to be reserved along with the model's memory
    script_reservation: ExitStack = field(default_factory=ExitStack)


class Residents:
    def __init__(
        self, pins: Pins, slots: int, serials: Iterator[int], has_state: Callable[[str], bool]
    ) -> None:
        self._pins = pins
        self._serials = serials
        self._has_state = has_state
        self._changed = threading.Condition()  # This also guards every resident.
        self._residents: dict[str, Resident] = {}
        self._waiters: dict[str, list[HasGone]] = {}
        self._free = list(reversed(range(slots)))
        self._draining: Resident | None = None
        self._drain_until = 0.0
        self._stalled = -math.inf  # when a load was last seen to have waited long for busy models
        self._refused: float | None = None  # when this stall's first request was refused

    def __getitem__(self, name: str) -> Resident:
        return self._residents[name]

    @contextmanager
    def wanted(self, name: str, has_gone: HasGone) -> Iterator[Resident | None]:
        """Wait until the model is open, or yield a new resident that the caller must load.

        Until the block ends the model stays, so that its first requests can pin it.
        """
        with self._changed:
            self._waiters.setdefault(name, []).append(has_gone)
        try:
            yield self._wait_until_open(name, has_gone)
        finally:
            with self._changed:
                self._waiters[name].remove(has_gone)
                if not self._waiters[name]:
                    del self._waiters[name]

    def check_wanted(self, name: str) -> None:
        """Raise Cancelled if all its requests have left. A load calls this while it waits."""
        with self._changed:
            if resident := self._residents.get(name):
                resident.waited = monotonic()
            if all(has_gone() for has_gone in self._waiters.get(name, ())):
                raise Cancelled

    def take_free_slot(self, resident: Resident) -> bool:
        with self._changed:
            if resident.cache_slot is None and self._free:
                resident.cache_slot = CacheSlot(self._free.pop(), next(self._serials))
            return resident.cache_slot is not None

    def give_up_slot(self, resident: Resident) -> None:
        with self._changed:
            if resident.cache_slot:
                self._free.append(resident.cache_slot.number)
                resident.cache_slot = None

    def open(self, resident: Resident) -> None:
        with self._changed:
            if resident.cache_slot and resident.state != "leaving":  # A fault may have closed it.
                resident.state, resident.opened = "open", resident.opened or monotonic()
                self._pins.open(resident.cache_slot)
                self._changed.notify_all()

    def close(self, resident: Resident) -> None:
        """Close it even if it is in use."""
        with self._changed:
            resident.state = "leaving"
            if resident.cache_slot:
                self._pins.close(resident.cache_slot)

    def remove(self, resident: Resident) -> None:
        with self._changed:
            if self._residents.get(resident.name) is not resident:
                return
            del self._residents[resident.name]
            if resident.cache_slot:
                self._free.append(resident.cache_slot.number)
                if resident.successor:
                    self.take_free_slot(resident.successor)
            self._changed.notify_all()

    def close_least_used(self, size: int = 0, successor: Resident | None = None) -> list[Resident]:
        """Close one model that is not in use, or as many as add up to `size`."""
        closed: list[Resident] = []
        with self._changed:
            for resident, slot in self._candidates():
                if self._pins.close_if_unused(slot):
                    resident.state, resident.successor = "leaving", successor
                    closed.append(resident)
                    self._end_drain()
                    if (size := size - resident.size) <= 0:
                        break
        return closed

    def close_idle(self, seconds: float) -> list[Resident]:
        closed: list[Resident] = []
        with self._changed:
            for resident, slot in self._candidates():
                if self._last_used(resident, slot) > monotonic() - seconds:
                    break
                if self._pins.close_if_unused(slot):
                    resident.state = "leaving"
                    closed.append(resident)
        return closed

    def drain_one(self, waited: float) -> None:
        """Hold back one model's new requests, since a busy model may never fall idle.

        That model may have a long stream, so the drain ends after a time that grows with `waited`.
        """
        with self._changed:
            if waited > _STALL_SECONDS:
                if not _is_recent(self._stalled):
                    self._refused = None
                self._stalled = monotonic()
            self._end_drain(after=self._drain_until)
            if waited < _PATIENCE_SECONDS or self._draining:
                return
            if candidates := self._candidates():
                resident, slot = min(candidates, key=lambda candidate: candidate[0].drained)
                self._draining = resident
                resident.state, resident.drained = "draining", monotonic()
                self._drain_until = resident.drained + max(waited / 2, _FIRST_DRAIN_SECONDS)
                self._pins.drain(slot)

    def must_stop_waiting(self, name: str) -> bool:
        """Say whether a request that holds other models must stop waiting for this one.

        The load may need the room of those models. One request is refused first, as that is often
        enough.
        """
        with self._changed:
            resident = self._residents.get(name)
            if not (resident and _is_recent(resident.waited) and _is_recent(self._stalled)):
                return False
            if self._refused is None:
                self._refused = monotonic()
                return True
            return self._stalled > self._refused + _GRACE_SECONDS

    def may_free_a_slot(self) -> bool:
        with self._changed:
            occupying = (r for r in self._residents.values() if r.cache_slot)
            return bool(self._free) or any(not self._must_stay(r) for r in occupying)

    def may_free_memory(self) -> bool:
        with self._changed:
            loaded = (r for r in self._residents.values() if r.state != "loading")
            return any(not self._must_stay(resident) for resident in loaded)

    def count(self, *states: str) -> int:
        with self._changed:
            return sum(resident.state in states for resident in self._residents.values())

    def _wait_until_open(self, name: str, has_gone: HasGone) -> Resident | None:
        with self._changed:
            while resident := self._residents.get(name):
                self._end_drain(after=self._drain_until)
                if resident.state == "open":
                    return None
                if has_gone():
                    raise Cancelled
                self._changed.wait(CHECK_SECONDS)
            resident = self._residents[name] = Resident(name)
            return resident

    def _candidates(self) -> list[tuple[Resident, CacheSlot]]:
        """List the evictable models, least recently used first. Waiters protect an open model."""
        found = [
            (resident, resident.cache_slot)
            for name, resident in self._residents.items()
            if resident.cache_slot
            and (
                resident.state == "draining"
                or (resident.state == "open" and name not in self._waiters)
            )
            and not self._has_state(name)
        ]
        return sorted(found, key=lambda candidate: self._last_used(*candidate))

    def _must_stay(self, resident: Resident) -> bool:
        return resident.state in ("open", "draining") and self._has_state(resident.name)

    def _last_used(self, resident: Resident, slot: CacheSlot) -> float:
        return max(resident.opened, self._pins.last_used(slot))

    def _end_drain(self, after: float = -math.inf) -> None:
        if self._draining and monotonic() > after:
            resident, self._draining = self._draining, None
            self.open(resident)


def _is_recent(moment: float) -> bool:
    return monotonic() - moment < _RECENT_SECONDS
