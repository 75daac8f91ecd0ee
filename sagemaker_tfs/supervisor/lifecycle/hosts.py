"""Which engines hold which of a multi-model endpoint's models: placing, moving and removing."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from sagemaker_tfs import errors
from sagemaker_tfs.supervisor.engines.process import EngineSetup
from sagemaker_tfs.supervisor.lifecycle import memory
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import Host, ModelRecord, State

Reserve = Callable[[ModelRecord, Callable[[], Host]], Host]  # See RoomPolicy.reserve.
# A model of this many engines' size gets its own, so that an unload returns all of it at once.
_LARGE = 4
_ESTIMATE_ERROR = 0.25  # of a model's size
_START_LOADS = 4 * (os.cpu_count() or 1)  # how many models a starting TF Serving loads at once


class NoEngine(errors.ServingError):
    """An engine failed to start with no model in it, so no model is at fault."""


class Hosts:
    def __init__(self, setup: EngineSetup, catalog: Catalog) -> None:
        self.setup = setup
        self.catalog = catalog
        self._settings = setup.workspace.settings
        self.guard = memory.MemoryGuard(self._settings.memory_limit)
        self._hosts: list[Host] = []
        self._empty_size = 0  # of a group with no model, as measured
        # This also guards every host. Take it before the catalog's lock, and never after.
        self.lock = threading.Condition()
        self.on_failure: Callable[[Host, str], None] = lambda *_: None

    def __iter__(self) -> Iterator[Host]:
        return iter(self._hosts.copy())

    @property
    def only_one(self) -> bool:
        return self.setup.program.kind == "neuron"  # Engines cannot share NeuronCores.

    def models(self) -> list[ModelRecord]:
        return [model for host in self for model in list(host.models.values())]

    def spare(self, host: Host) -> int:
        """Return what its engines have kept of unloaded models. Later loads there reuse it."""
        if (unloaded := host.peak - host.size) <= 0:
            return 0
        return max(min(unloaded, host.group.memory() - self._empty_size - host.size), 0)

    def check_room(self, model: ModelRecord) -> None:
        if kept := _needs(model.size, max(map(self.spare, self), default=0))[0]:
            self.guard.check(model.name, kept)

    def could_fit_alone(self, size: int, script: int = 0) -> bool:
        """Say whether there would be room with every other model gone, unless it has state."""
        if self.guard.would_fit(size + script, size):
            return True
        freed, engines = 0, min(self._empty_size or self._engine_size, self._engine_size)
        for host in self:
            models, held = list(host.models.values()), host.group.memory()
            freed += sum(model.script_memory() for model in models if not model.has_state)
            if staying := sum(model.size for model in models if model.has_state):
                held = max(min(host.peak, held - self._empty_size) - staying, 0)
                if not host.is_private:  # The model can share these engines.
                    engines = 0
            freed += held
        return self.guard.would_fit(engines + size + script - freed, size)

    def load(self, model: ModelRecord, alone: bool, reserve: Reserve) -> bool:
        """Place and load a model, and return whether its engines grew for it.

        `serve` or `leave` must follow unless this fails.
        """

        def place() -> Host:
            """Reserve for the script too, so that no load holds memory while it waits for more."""
            with self.lock, ExitStack() as script:
                if model.script_size:
                    script.enter_context(self.guard.reserve(model.name, model.script_size))
                host = self._place(model, alone and not self.only_one, reservation)
                host.add(model)
                model.script_reservation.push(script.pop_all())
                return host

        with ExitStack() as reservation:
            host = reserve(model, place)
            try:
                self._start_empty(host)
                before = host.group.memory() if len(host.models) > 1 else 0
                host.group.load(model.on_engines)
            except BaseException:
                model.script_reservation.close()
                self.leave(model)
                raise
        return host.group.memory() - before > model.size * _ESTIMATE_ERROR

    def serve(self, model: ModelRecord) -> None:
        """End a load. From here on, the model moves when its host closes."""
        with self.lock:
            if model.host is None or model.host.is_closed:
                raise errors.Unavailable("the engine was replaced during the load; try again")
            self.catalog.serve(model)

    def leave(self, model: ModelRecord) -> None:
        """Unload a model. An engine that is left empty stops, which returns all its memory."""
        with self.lock:
            if (host := model.host) is None or host.is_closed:
                return  # The thread that closed a host stops it.
            is_last = self._remove_if_last(host, model.name)
        if not is_last:
            host.group.unload(model.on_engines)
            with self.lock:
                if host.is_closed or not self._remove_if_last(host, model.name):
                    del host.models[model.name]
                    host.changed = time.monotonic()
                    return
        host.group.stop()

    def stop_empty(self, after: float = 0) -> bool:
        """Stop the engines that have had no model for this long. Return whether there were any."""
        with self.lock:
            since = time.monotonic() - after
            empty = [h for h in self if not (h.models or h.is_closed) and h.changed <= since]
            for host in empty:
                host.is_closed = True
                self._hosts.remove(host)
        for host in empty:
            host.group.stop()
        return bool(empty)

    def retire(self, host: Host) -> None:
        """Stop a closed host, once the calls on its engines have finished."""
        host.group.withdraw()
        self.catalog.publish()
        host.group.stop()
        with self.lock:
            self._hosts.remove(host)
            self.lock.notify_all()

    def move(self, models: list[ModelRecord], prepare: Callable[[Host], None]) -> None:
        """Start new engines with these MOVING models, and then send their requests there.

        Raise OutOfResources if there is no room for them, and SetupError if they fail to start.
        """
        sizes = sorted(model.size for model in models)
        kept, transient = self._engine_size + sum(sizes), sum(sizes[-_START_LOADS:])
        with self.guard.reserve(models[0].name, kept, transient):
            host = self._new_host()
            host.is_closed = True
            try:
                host.start_with(models)
            except BaseException:
                host.group.stop()
                raise
        with self.lock:
            prepare(host)
            for model in models:
                host.add(model)
            host.is_closed = False
            self._hosts.append(host)
            self.finish_move(models)
        self.catalog.publish()

    def finish_move(self, models: list[ModelRecord]) -> None:
        with self.lock:
            self.catalog.finish(*models)
            self.lock.notify_all()

    def _new_host(self) -> Host:
        on_lost = partial(self.catalog.unload_after_fault, cause="its files have changed or gone")
        return Host(self.setup, on_lost, self.on_failure)

    @property
    def _engine_size(self) -> int:
        return memory.ENGINE_BYTES[self.setup.program.kind] * len(self.setup.assignments)

    def _place(self, model: ModelRecord, alone: bool, reservation: ExitStack) -> Host:
        name, size = model.name, model.size
        most = self._settings.engine.models_each
        is_large = size >= _LARGE * self._engine_size and not self.only_one
        if not alone:  # A move that is under way will soon give an engine to share.
            self.lock.wait_for(
                lambda: self._shared() or not self._any_moving(),
                self._settings.load_timeout,
            )
        spares = {host: self.spare(host) for host in ([] if alone else self._shared())}
        shared = sorted(spares, key=lambda host: -min(spares[host], size))
        trusted = [host for host in shared if host.avoided_until < time.monotonic()]
        first = [host for host in trusted if not is_large or spares[host] >= size]
        # None stands for new engines.
        choices: list[Host | None] = [*first[:1], None, *trusted[:1], *shared[:1]]
        if self.only_one and (self._hosts or self._any_moving()):
            choices.remove(None)
        refusal = errors.OutOfResources(
            f"the NeuronCores hold {most} models (SAGEMAKER_TFS_MODELS_PER_ENGINE)"
        )
        for host in dict.fromkeys(choices):
            needs = _needs(size, spares[host]) if host else (size + self._engine_size, size)
            try:
                reservation.enter_context(self.guard.reserve(name, *needs))
            except memory.NoRoom as error:
                refusal = error
                continue
            if host is None:
                host = self._new_host()
                host.is_private = alone or is_large
                self._hosts.append(host)
            return host
        raise refusal

    def _shared(self) -> list[Host]:
        most = self._settings.engine.models_each
        return [
            host
            for host in self._hosts
            if not (host.is_closed or host.is_private) and len(host.models) < most
        ]

    def _any_moving(self) -> bool:
        return any(model.state is State.MOVING for model in self.catalog.loaded())

    def _start_empty(self, host: Host) -> None:
        try:
            host.group.start()
        except errors.SetupError as error:
            raise NoEngine(f"cannot start an engine: {error}") from None
        self._empty_size = self._empty_size or host.group.memory()

    def _remove_if_last(self, host: Host, name: str) -> bool:
        is_healthy = host.group.is_started and not host.failures
        if self._settings.on_demand and is_healthy and not host.is_private:
            return False  # The engines wait for another load, until `stop_empty`.
        if is_last := host.models.keys() == {name}:
            host.is_closed = True
            self._hosts.remove(host)
        return is_last


def _needs(size: int, spare: int) -> tuple[int, int]:
    """Return the bytes that a load keeps, and those that it needs only while it reads files."""
    new = max(size - spare, 0)
    return (new, size) if new > size * _ESTIMATE_ERROR else (0, size + new)
