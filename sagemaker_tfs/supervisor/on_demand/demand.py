"""Who waits for which model, and which loaded model can make way."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sagemaker_tfs.errors import Cancelled
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.pins import Slot
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord, State
from sagemaker_tfs.supervisor.on_demand.semaphore import CHECK_SECONDS

_PATIENCE_SECONDS = 1.0  # A load waits this long for an idle model before it drains one.
_FIRST_DRAIN_SECONDS = 1.0
_STALL_SECONDS = 3.0  # A wait this long, of a drain or two, counts as a stall.
_GRACE_SECONDS = 1.0  # If one refusal has not ended a stall by then, more follow.
_RECENT_SECONDS = 3 * CHECK_SECONDS
HasGone = Callable[[], bool]


class Demand:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pins = catalog.pins
        self._changed = catalog.changed  # This also guards everything here.
        self._waiters: dict[str, list[HasGone]] = {}
        self._draining: ModelRecord | None = None
        self._drain_until = 0.0
        self._stalled = -math.inf  # when a load was last seen to have waited long for busy models
        self._refused: float | None = None  # when this stall's first request was refused

    @contextmanager
    def wanted(self, name: str, has_gone: HasGone) -> Iterator[ModelRecord | None]:
        """Wait until the model takes requests, or yield a new record that the caller must load.

        Until the block ends the model stays, so that its first requests can pin it.
        """
        with self._changed:
            self._waiters.setdefault(name, []).append(has_gone)
        try:
            yield self._wait_or_add(name, has_gone)
        finally:
            with self._changed:
                self._waiters[name].remove(has_gone)
                if not self._waiters[name]:
                    del self._waiters[name]

    def check_wanted(self, model: ModelRecord) -> None:
        """Raise Cancelled if all its requests have left. A load calls this while it waits."""
        with self._changed:
            model.waited_at = clock.now()
            if all(has_gone() for has_gone in self._waiters.get(model.name, ())):
                raise Cancelled

    def take_least_used(self, size: int = 0) -> list[ModelRecord]:
        """Begin to unload one model that is not in use, or as many as add up to `size`."""
        taken: list[ModelRecord] = []
        with self._changed:
            for model, slot in self._candidates():
                if self._unload_if_unused(model, slot):
                    taken.append(model)
                    self._end_drain()
                    if (size := size - model.size - model.script_size) <= 0:
                        break
        return taken

    def take_idle(self, seconds: float) -> list[ModelRecord]:
        with self._changed:
            idle = (c for c in self._candidates() if clock.since(self._last_used(*c)) >= seconds)
            return [model for model, slot in idle if self._unload_if_unused(model, slot)]

    def drain_one(self, waited: float) -> None:
        """Hold back one model's new requests, since a busy model may never fall idle.

        That model may have a long stream, so the drain ends after a time that grows with `waited`.
        """
        with self._changed:
            if waited > _STALL_SECONDS:
                if not _is_recent(self._stalled):
                    self._refused = None
                self._stalled = clock.now()
            self._end_drain(after=self._drain_until)
            if waited < _PATIENCE_SECONDS or self._draining:
                return
            if candidates := self._candidates():
                model, slot = min(candidates, key=lambda candidate: candidate[0].drained_at)
                self._draining, model.drained_at = model, clock.now()
                self._drain_until = model.drained_at + max(waited / 2, _FIRST_DRAIN_SECONDS)
                self._pins.drain(slot)

    def must_stop_waiting(self, name: str) -> bool:
        """Say whether a request that holds other models must stop waiting for this one.

        The load may need the room of those models. One request is refused first, as that is often
        enough.
        """
        with self._changed:
            model = self._catalog.records.get(name)
            if not (model and _is_recent(model.waited_at) and _is_recent(self._stalled)):
                return False
            if self._refused is None:
                self._refused = clock.now()
                return True
            return self._stalled > self._refused + _GRACE_SECONDS

    def may_free_a_slot(self) -> bool:
        with self._changed:
            occupying = (model for model in self._catalog.records.values() if model.slot)
            return bool(self._catalog.free_slots) or not all(map(_must_stay, occupying))

    def may_free_memory(self) -> bool:
        with self._changed:
            holding = (m for m in self._catalog.records.values() if m.state is not State.LOADING)
            return not all(map(_must_stay, holding))

    def _wait_or_add(self, name: str, has_gone: HasGone) -> ModelRecord | None:
        with self._changed:
            while model := self._catalog.records.get(name):
                self._end_drain(after=self._drain_until)
                if model.is_loaded and model is not self._draining:
                    return None
                if has_gone():
                    raise Cancelled
                self._changed.wait(CHECK_SECONDS)
            return self._catalog.add(name)

    def _candidates(self) -> list[tuple[ModelRecord, Slot]]:
        """List the evictable models, least recently used first.

        Waiters protect a model, unless they wait because it is draining.
        """
        found = [
            (model, model.slot)
            for name, model in self._catalog.records.items()
            if model.slot
            and model.state is State.SERVING
            and (model is self._draining or name not in self._waiters)
            and not model.has_state
        ]
        return sorted(found, key=lambda candidate: self._last_used(*candidate))

    def _unload_if_unused(self, model: ModelRecord, slot: Slot) -> bool:
        return self._pins.close_if_unused(slot) and self._catalog.begin(model, State.UNLOADING)

    def _last_used(self, model: ModelRecord, slot: Slot) -> float:
        return max(model.loaded_at, self._pins.last_used(slot))

    def _end_drain(self, after: float = -math.inf) -> None:
        if self._draining and clock.now() > after:
            model, self._draining = self._draining, None
            if model.is_loaded and model.slot:
                self._pins.open(model.slot)
                self._changed.notify_all()


def _must_stay(model: ModelRecord) -> bool:
    return model.is_loaded and model.has_state


def _is_recent(moment: float) -> bool:
    return clock.now() - moment < _RECENT_SECONDS
