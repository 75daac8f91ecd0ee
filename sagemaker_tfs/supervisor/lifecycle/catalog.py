"""Every model's record, each change of its state, and the table that tells the workers."""

import logging
import threading
import time
from collections.abc import Collection, Iterable
from typing import Literal

from sagemaker_tfs import errors
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.load_counts import LoadCounts, Reason
from sagemaker_tfs.state.pins import SLOTS, Pins, Slot
from sagemaker_tfs.state.table import EngineAddress, ModelTable, SharedTable
from sagemaker_tfs.supervisor.engines.staging import Version
from sagemaker_tfs.supervisor.lifecycle.record import NEXT_STATES, ModelRecord, State
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.keeper import Keeper
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.01


class Catalog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._settings = settings = workspace.settings
        self._shared = SharedTable(workspace.folder)
        self._retired: dict[int, tuple[EngineAddress, ...]] = {}
        self.write_error: OSError | None = None  # why the workers' table is out of date
        self.changed = threading.Condition()  # This guards every state, slot and snapshot.
        self.records: dict[str, ModelRecord] = {}
        self.pins = Pins(workspace.folder, settings.workers)
        self.free_slots = list(range(on.most_loaded if (on := settings.on_demand) else SLOTS))
        self.counts = LoadCounts(workspace.folder)
        self.phase: Literal["starting", "serving", "stopping"] = "starting"
        self.default_model: str | None = None
        workspace.publish = self.publish
        workspace.drain = lambda script: self.drain(m for m in self.loaded() if m.script is script)

    def loaded(self) -> list[ModelRecord]:
        return [model for model in list(self.records.values()) if model.is_loaded]

    def keepers(self) -> list[Keeper]:
        found: dict[Keeper, None] = {}
        for model in self.loaded():
            found |= dict.fromkeys(model.group.keepers)
            found |= dict.fromkeys(model.script.keepers if model.script else ())
        return list(found)

    def settled(self, name: str) -> ModelRecord | None:
        """Wait out any load or unload of this name, and return its model if there is one."""
        with self.changed:
            self.changed.wait_for(lambda: name not in self.records or self.records[name].is_loaded)
            return self.records.get(name)

    def add(self, name: str, url: str = "") -> ModelRecord:
        """Begin a load, which must end in `serve` or `remove`."""
        with self.changed:
            if self.settled(name):
                raise errors.Conflict(f"Model {name} is already loaded.")
            model = self.records[name] = ModelRecord(name, url)
            return model

    def take_slot(self, model: ModelRecord) -> bool:
        with self.changed:
            if model.slot is None and self.free_slots:
                model.slot = Slot(self.free_slots.pop(), next(self._workspace.serials))
            return model.slot is not None

    def free_slot(self, model: ModelRecord) -> None:
        with self.changed:
            if model.slot:
                self.free_slots.append(model.slot.number)
                model.slot = None
                if model.successor:
                    self.take_slot(model.successor)
                    model.successor = None

    def serve(self, model: ModelRecord) -> None:
        """End a load."""
        with self.changed:
            self._change(model, State.SERVING)
            model.loaded_at = time.monotonic()
            if model.slot:
                self.pins.open(model.slot)
            self.publish(model.name)
            if failure := self.write_error:  # No worker has heard of the model.
                self._change(model, State.UNLOADING)
                raise failure

    def begin(self, model: ModelRecord, state: State, wait: bool = True) -> bool:
        """Take a model out of SERVING. Return False if it is leaving, or else busy and not awaited.

        `finish` must follow UPDATING and MOVING, and `remove` must follow UNLOADING.
        """
        with self.changed:
            busy = (State.LOADING, State.UPDATING, State.MOVING)
            self.changed.wait_for(lambda: not wait or model.state not in busy)
            if model.state is not State.SERVING:
                return False
            self._change(model, state)
            if state is State.UNLOADING:
                self._retire(model, model.versions.values())
                if model.slot:
                    self.pins.close(model.slot)
            return True

    def finish(self, *models: ModelRecord) -> None:
        with self.changed:
            for model in models:
                self._change(model, State.SERVING)

    def update(
        self,
        model: ModelRecord,
        versions: dict[int, Version],
        labels: dict[str, int],
        weights: traffic.Weights,
    ) -> None:
        """Publish these together. Versions that go are retired, and need `take_unused` later."""
        with self.changed:
            gone = set(model.versions.values()) - set(versions.values())
            model.versions, model.labels, model.weights = versions, labels, weights
            self._retire(model, gone)

    def unused(self, model: ModelRecord) -> list[Version]:
        """List the retired versions that no request has pinned."""
        with self.changed:
            return [v for v, slot in model.retired.items() if not self.pins.has_older(slot)]

    def revoke(self, model: ModelRecord, versions: Collection[Version]) -> None:
        """Refuse any further call of these retired versions."""
        with self.changed:
            for version in versions:
                self._retired.pop(version.entry.serial, None)
            if versions:
                self.publish(model.name)

    def take_unused(self, model: ModelRecord) -> list[Version]:
        """Forget the unused versions, and return those that the engines should unload."""
        with self.changed:
            self.revoke(model, unused := self.unused(model))
            model.retired = {v: slot for v, slot in model.retired.items() if v not in unused}
            kept = {version.ref for version in model.on_engines}
            return [version for version in unused if version.ref not in kept]

    def drain(self, models: Iterable[ModelRecord]) -> None:
        """Publish these models, and wait for the requests that were routed before that."""
        with self.changed:
            slots = [self._supersede(model) for model in models if model.is_loaded]
        self._wait_for_older(filter(None, slots))

    def remove(self, model: ModelRecord) -> None:
        """End an unload or a failed load: wait for the model's requests, and free what it held."""
        with self.changed:
            if model.state is not State.UNLOADING:
                self._change(model, State.UNLOADING)
        try:
            self._wait_for_older(list(model.retired.values()))
            self.revoke(model, model.retired)
            model.resources.close()
        finally:
            with self.changed:
                self._change(model, State.GONE)
                del self.records[model.name]
                self.free_slot(model)

    def unload_after_fault(self, model: ModelRecord, cause: str) -> None:
        """Return at once. The next request for the model gets it loaded again."""

        def unload() -> None:
            if self.begin(model, State.UNLOADING):
                log.error("unloading model %r: %s", model.name, cause)
                self.unload(model, "fault")

        in_background(unload)

    def unload(self, model: ModelRecord, reason: Reason | None = None) -> None:
        if reason:
            self.counts.add(reason)
        self.remove(model)
        log.info("unloaded model %r", model.name)

    def publish(self, name: str | None = None) -> None:
        """Give a name if only that model has changed. A table that cannot be written fails ping."""
        with self.changed:
            before = self.write_error
            try:
                if name is None or before:
                    self._shared.publish(self._whole_table())
                else:
                    model = self.records.get(name)
                    change = self._table([model] if model and model.is_loaded else [])
                    self._shared.publish_change(name, change, len(self.records), self._whole_table)
                self.write_error = None
            except OSError as error:
                self.write_error = error
            if self.write_error and not before:
                log.error("cannot write the model table, so ping fails: %s", self.write_error)
            elif before and not self.write_error:
                log.info("the model table is written again")

    def _change(self, model: ModelRecord, state: State) -> None:
        if state not in NEXT_STATES[model.state]:
            raise RuntimeError(f"model {model.name!r} cannot go from {model.state} to {state}")
        model.state = state
        self.changed.notify_all()

    def _retire(self, model: ModelRecord, versions: Collection[Version]) -> None:
        """Publish the model, and let only the requests in flight still call these versions."""
        if model.slot:
            self._retired |= {version.entry.serial: model.engines for version in versions}
        if slot := self._supersede(model):
            model.retired |= dict.fromkeys(versions, slot)

    def _supersede(self, model: ModelRecord) -> Slot | None:
        """Publish a snapshot with a new serial, and let no more requests pin an older one."""
        if model.slot:
            model.slot = Slot(model.slot.number, next(self._workspace.serials))
        self.publish(model.name)
        if model.slot:
            self.pins.refuse_older(model.slot)
        return model.slot

    def _wait_for_older(self, slots: Iterable[Slot]) -> None:
        """Only a stream or abandoned work outlasts the deadline of a request."""
        deadline = clock.now() + self._settings.timeout
        for slot in slots:
            while self.pins.has_older(slot) and clock.now() < deadline:
                time.sleep(_POLL_SECONDS)

    def _whole_table(self) -> ModelTable:
        return self._table(self.loaded())

    def _table(self, models: list[ModelRecord]) -> ModelTable:
        return ModelTable(
            self.phase,
            self._problem(),
            {model.name: model.snapshot(self._settings.engine.batches) for model in models},
            self.default_model,
            dict(self._workspace.restarts),
            is_on_demand=bool(self._settings.on_demand),
            retired=self._retired,
        )

    def _problem(self) -> str | None:
        if self.phase != "serving":
            return ModelTable.problem if self.phase == "starting" else "the server is shutting down"
        if self._settings.loads_on_request:  # One model's fault must not fail ping.
            return None
        down = [keeper.name for keeper in self.keepers() if not keeper.up]
        down += [f"model {model.name!r}" for model in self.loaded() if model.is_lost]
        return f"{down[0]} is down and is being restarted" if down else None
