"""Which engines hold which of a multi-model endpoint's models: placing, moving and removing."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

import psutil

from sagemaker_tfs import errors
from sagemaker_tfs.supervisor.engines.group import EngineGroup
from sagemaker_tfs.supervisor.lifecycle import memory
from sagemaker_tfs.supervisor.lifecycle.catalog import Served
from sagemaker_tfs.supervisor.lifecycle.staging import StagedModel
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.workspace import Workspace

# A model of this many engines' size gets its own, so that an unload returns all of it at once.
_LARGE = 4
_ESTIMATE_ERROR = 0.25  # of a model's size
_START_LOADS = 4 * (os.cpu_count() or 1)  # how many models a starting TF Serving loads at once


class NoEngine(errors.ServingError):
    """An engine failed to start with no model in it, so no model is at fault."""


@dataclass(eq=False)
class Tenant:
    model: StagedModel
    size: int  # on all the engines of a group
    evict: Callable[[str], None]  # This takes the cause, and returns at once.
    script: ScriptGroup | None = None  # None if the model has no script of its own
    script_size: int = 0  # Under --on-demand, an estimate until the script has been measured.
    state: Literal["loading", "loaded", "moving", "leaving"] = "loading"
    host: "Host | None" = None
    served: Served | None = None

    @property
    def latest(self) -> StagedModel:
        """The model, with any changes that --watch has made since its load."""
        return self.served.model if self.served else self.model

    @property
    def has_state(self) -> bool:
        return any(version.contents.stateful for version in self.latest.versions.values())

    @property
    def caller(self) -> ScriptGroup | None:
        """The model's script, if that has a `handler`, which may cache the engine's address."""
        script = self.script
        return script if script and script.has_handler else None

    def script_memory(self) -> int:
        """Measure what the end of its own script would free."""
        script, total = self.script, 0
        for child in [keeper.child for keeper in script.keepers] if script else ():
            with suppress(psutil.Error):
                total += memory.allocated_by(psutil.Process(child.process.pid)) if child else 0
        return total


class Host:
    """A group of engines, with what decides which models go there."""

    def __init__(self, workspace: Workspace, on_failure: Callable[["Host", str], None]) -> None:
        self.group = EngineGroup(
            workspace, self._on_lost, lambda trouble: on_failure(self, trouble)
        )
        self.tenants: dict[str, Tenant] = {}
        self.is_private = False  # It is reserved for one model.
        self.is_closed = False  # Its models are moving to other engines.
        self.avoided_until = 0.0  # Until then, it may hold a model that crashes engines.
        self.failures: list[float] = []  # the time of each
        self.peak = 0  # the most that its models have added up to
        self.changed = time.monotonic()

    @property
    def size(self) -> int:
        return sum(tenant.size for tenant in list(self.tenants.values()))

    def add(self, tenant: Tenant) -> None:
        self.tenants[tenant.model.name] = tenant
        tenant.host = self
        self.peak, self.changed = max(self.peak, self.size), time.monotonic()

    def _on_lost(self, name: str) -> None:
        if tenant := self.tenants.get(name):
            tenant.evict("its files are gone")


class Hosts:
    def __init__(self, workspace: Workspace, guard: memory.MemoryGuard) -> None:
        self._workspace = workspace
        self._guard = guard
        self._hosts: list[Host] = []
        self._tenants: dict[str, Tenant] = {}
        self._empty_size = 0  # of a group with no model, as measured
        self.lock = threading.Condition()  # This also guards every host and tenant.
        self.on_failure: Callable[[Host, str], None] = lambda *_: None
        # This takes a model's name and size, and a placement that it may retry after evictions.
        self.with_room: Callable[[str, int, Callable[[], Host]], Host] = lambda _, __, step: step()
        self.keeps_empty = False  # If true, empty shared engines run until `stop_empty`.

    def __iter__(self) -> Iterator[Host]:
        return iter(self._hosts.copy())

    @property
    def only_one(self) -> bool:
        return self._workspace.program.kind == "neuron"  # Engines cannot share NeuronCores.

    @property
    def evictable_size(self) -> int:
        tenants = list(self._tenants.values())
        return sum(tenant.size + tenant.script_size for tenant in tenants if not tenant.has_state)

    @property
    def tenant_count(self) -> int:
        return len(self._tenants)

    def spare(self, host: Host) -> int:
        """Return what its engines have kept of unloaded models. Later loads there reuse it."""
        if (unloaded := host.peak - host.size) <= 0:
            return 0
        return max(min(unloaded, host.group.memory() - self._empty_size - host.size), 0)

    def check_room(self, name: str, size: int) -> None:
        if kept := _needs(size, max(map(self.spare, self), default=0))[0]:
            self._guard.check(name, kept)

    def could_fit_alone(self, size: int, script: int = 0) -> bool:
        """Say whether there would be room with every other model gone, unless it has state."""
        if self._guard.would_fit(size + script, size):
            return True
        freed, engines = 0, min(self._empty_size or self._engine_size, self._engine_size)
        for host in self:
            tenants, held = list(host.tenants.values()), host.group.memory()
            freed += sum(tenant.script_memory() for tenant in tenants if not tenant.has_state)
            if staying := sum(tenant.size for tenant in tenants if tenant.has_state):
                held = max(min(host.peak, held - self._empty_size) - staying, 0)
                if not host.is_private:  # The model can share these engines.
                    engines = 0
            freed += held
        return self._guard.would_fit(engines + size + script - freed, size)

    def load(self, tenant: Tenant, alone: bool) -> bool:
        """Place and load a model, and return whether its engines grew for it.

        `settle` or `leave` must follow unless this fails.
        """

        def place() -> Host:
            with self.lock:
                host = self._place(tenant, alone and not self.only_one, reservation)
                host.add(tenant)
                tenant.state = "loading"
                self._tenants[tenant.model.name] = tenant
                return host

        with ExitStack() as reservation:
            host = self.with_room(tenant.model.name, tenant.size, place)
            try:
                self._start_empty(host)
                before = host.group.memory() if len(host.tenants) > 1 else 0
                host.group.load(tenant.model)
            except BaseException:
                self.leave(tenant.model.name)
                raise
        return host.group.memory() - before > tenant.size * _ESTIMATE_ERROR

    def settle(self, tenant: Tenant, serve: Callable[[EngineGroup], Served]) -> Served:
        """Mark a load as finished. From here on a move updates the model's `Served`."""
        with self.lock:
            if tenant.host is None or tenant.host.is_closed:
                raise errors.Unavailable("the engine was replaced during the load; try again")
            tenant.state, tenant.served = "loaded", serve(tenant.host.group)
            return tenant.served

    def leave(self, name: str) -> None:
        """Unload a model. An engine that is left empty stops, which returns all its memory."""
        with self.lock:
            tenant = self._tenants.pop(name)
            # During a move, an engine is still reading the model's files.
            self.lock.wait_for(lambda: tenant.state != "moving")
            tenant.state, host = "leaving", tenant.host
            tenant.served = tenant.script = None  # A stopped host must not keep them alive.
            if host is None or host.is_closed:  # The thread that closed a host stops it.
                return
            is_last = self._remove_if_last(host, name)
        if not is_last:
            host.group.unload(name)
            with self.lock:
                if host.is_closed or not self._remove_if_last(host, name):
                    del host.tenants[name]
                    host.changed = time.monotonic()
                    return
        host.group.stop()

    def stop_empty(self, after: float = 0) -> bool:
        """Stop the engines that have had no model for this long. Return whether there were any."""
        with self.lock:
            since = time.monotonic() - after
            empty = [h for h in self if not (h.tenants or h.is_closed) and h.changed <= since]
            for host in empty:
                host.is_closed = True
                self._hosts.remove(host)
        for host in empty:
            host.group.stop()
        return bool(empty)

    def close(self, host: Host) -> list[Tenant]:
        """Return its loaded models, to be moved. Hold the lock, and call `finish_move` later."""
        host.is_closed = True
        tenants = [tenant for tenant in host.tenants.values() if tenant.state == "loaded"]
        for tenant in tenants:
            assert tenant.served
            tenant.state, tenant.model = "moving", tenant.served.begin_move()
        return tenants

    def retire(self, host: Host) -> None:
        """Stop a closed host, once its requests have finished."""
        host.group.withdraw()
        self._workspace.publish()
        host.group.stop()
        with self.lock:
            self._hosts.remove(host)
            self.lock.notify_all()

    def move(self, tenants: list[Tenant], prepare: Callable[[Host], None]) -> None:
        """Start new engines with these models, and then send their requests there.

        Raise OutOfResources if there is no room for them, and SetupError if they fail to start.
        """
        sizes = sorted(tenant.size for tenant in tenants)
        kept, transient = self._engine_size + sum(sizes), sum(sizes[-_START_LOADS:])
        with self._guard.reserve(tenants[0].model.name, kept, transient):
            host = Host(self._workspace, self.on_failure)
            host.is_closed = True
            host.tenants = {tenant.model.name: tenant for tenant in tenants}
            self._start(host, [tenant.model for tenant in tenants])
        with self.lock:
            prepare(host)
            for tenant in tenants:
                host.add(tenant)
                if tenant.served:
                    tenant.served.group = host.group
            host.is_closed = False
            self._hosts.append(host)
            self.finish_move(tenants)
        self._workspace.publish()

    def finish_move(self, tenants: list[Tenant]) -> None:
        with self.lock:
            for tenant in tenants:
                assert tenant.served
                tenant.state, tenant.served.is_moving = "loaded", False
            self.lock.notify_all()

    @property
    def _engine_size(self) -> int:
        workspace = self._workspace
        return memory.ENGINE_BYTES[workspace.program.kind] * len(workspace.assignments)

    def _place(self, tenant: Tenant, alone: bool, reservation: ExitStack) -> Host:
        name, size = tenant.model.name, tenant.size
        most = self._workspace.settings.engine.models_each
        is_large = size >= _LARGE * self._engine_size and not self.only_one
        if not alone:  # A move that is under way will soon give an engine to share.
            self.lock.wait_for(
                lambda: self._shared() or not self._any_moving(),
                self._workspace.settings.load_timeout,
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
                reservation.enter_context(self._guard.reserve(name, *needs))
            except memory.NoRoom as error:
                refusal = error
                continue
            if host is None:
                host = Host(self._workspace, self.on_failure)
                host.is_private = alone or is_large
                self._hosts.append(host)
            return host
        raise refusal

    def _shared(self) -> list[Host]:
        most = self._workspace.settings.engine.models_each
        return [
            host
            for host in self._hosts
            if not (host.is_closed or host.is_private) and len(host.tenants) < most
        ]

    def _any_moving(self) -> bool:
        return any(tenant.state == "moving" for tenant in self._tenants.values())

    def _start_empty(self, host: Host) -> None:
        try:
            host.group.start()
        except errors.SetupError as error:
            raise NoEngine(f"cannot start an engine: {error}") from None
        self._empty_size = self._empty_size or host.group.memory()

    def _start(self, host: Host, models: list[StagedModel]) -> None:
        try:
            host.group.start(models)
        except BaseException:
            host.group.stop()
            raise

    def _remove_if_last(self, host: Host, name: str) -> bool:
        is_healthy = host.group.is_started and not host.failures
        if self.keeps_empty and is_healthy and not host.is_private:
            return False
        if is_last := host.tenants.keys() == {name}:
            host.is_closed = True
            self._hosts.remove(host)
        return is_last


def _needs(size: int, spare: int) -> tuple[int, int]:
    """Return the bytes that a load keeps, and those that it needs only while it reads files."""
    new = max(size - spare, 0)
    return (new, size) if new > size * _ESTIMATE_ERROR else (0, size + new)
