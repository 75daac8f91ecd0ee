"""The models being served, and the table that tells the workers."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sagemaker_tfs.state.pins import CacheSlot
from sagemaker_tfs.state.table import ModelEntry, ModelTable, SharedTable
from sagemaker_tfs.supervisor.engines.group import EngineGroup
from sagemaker_tfs.supervisor.lifecycle.staging import StagedModel
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.keeper import Keeper
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)
_RETRY_SECONDS = 0.5


@dataclass
class Served:
    model: StagedModel
    url: str
    group: EngineGroup
    script: ScriptGroup | None
    script_hint: str
    scratch: Path | None = None
    cache_slot: CacheSlot | None = None
    is_moving: bool = False  # New engines are loading `model` as it was when the move began.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def begin_move(self) -> StagedModel:
        with self._lock:
            self.is_moving = True
            return self.model

    def stays_on(self, group: EngineGroup) -> bool:
        return not self.is_moving and self.group is group

    def update(self, model: StagedModel, group: EngineGroup) -> bool:
        """Refuse if the engines that have made the change are no longer the ones that serve it."""
        with self._lock:
            if stays := self.stays_on(group):
                self.model = model
            return stays


class Catalog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._shared = SharedTable(workspace.folder)
        self._lock = threading.Lock()
        self._changed = threading.Condition()
        self._claimed: set[str] = set()
        self._is_retrying = False
        self.write_error: OSError | None = None  # why the workers' table is out of date
        self.phase: Literal["starting", "serving", "stopping"] = "starting"
        self.default_model: str | None = None
        self.models: dict[str, Served] = {}
        workspace.publish = self.publish

    @contextmanager
    def claim(self, name: str) -> Iterator[Served | None]:
        """Make one change to a name at a time. Changes to other names go on meanwhile."""
        with self._changed:
            self._changed.wait_for(lambda: name not in self._claimed)
            self._claimed.add(name)
        try:
            yield self.models.get(name)
        finally:
            with self._changed:
                self._claimed.remove(name)
                self._changed.notify_all()

    def keepers(self) -> list[Keeper]:
        found: dict[Keeper, None] = {}
        for served in list(self.models.values()):
            found |= dict.fromkeys(served.group.keepers)
            found |= dict.fromkeys(served.script.keepers if served.script else ())
        return list(found)

    def publish(self, name: str | None = None) -> None:
        """Give a name if only that model has changed.

        A table that cannot be written fails ping, and is tried again until it can.
        """
        with self._lock:
            self._write(None if self.write_error else name)
            if self.write_error and not self._is_retrying:
                log.error("cannot write the model table, so ping fails: %s", self.write_error)
                self._is_retrying = True
                in_background(self._retry)

    def _retry(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._lock:
                self._write()
                if not self.write_error:
                    self._is_retrying = False
                    log.info("the model table is written again")
                    return

    def _write(self, name: str | None = None) -> None:
        try:
            if name is None:
                self._shared.publish(self._whole_table())
            else:
                change = self._table({name: served} if (served := self.models.get(name)) else {})
                self._shared.publish_change(name, change, len(self.models), self._whole_table)
            self.write_error = None
        except OSError as error:
            self.write_error = error

    def _whole_table(self) -> ModelTable:
        return self._table(self.models.copy())

    def _table(self, models: dict[str, Served]) -> ModelTable:
        settings = self._workspace.settings
        return ModelTable(
            self.phase,
            self._problem(),
            {name: _entry(served, settings.engine.batches) for name, served in models.items()},
            self.default_model,
            dict(self._workspace.restarts),
            is_on_demand=bool(settings.on_demand),
        )

    def _problem(self) -> str | None:
        if self.phase != "serving":
            return ModelTable.problem if self.phase == "starting" else "the server is shutting down"
        if self._workspace.settings.loads_on_request:  # One model's fault must not fail ping.
            return None
        down = [keeper.name for keeper in self.keepers() if not keeper.up]
        return f"{down[0]} is down and is being restarted" if down else None


def _entry(served: Served, engine_batches: bool) -> ModelEntry:
    model = served.model
    return ModelEntry(
        name=model.name,
        url=served.url,
        versions={number: version.entry for number, version in model.versions.items()},
        labels=model.labels,
        engines=served.group.addresses(),
        engine_batches=engine_batches,
        script=served.script.address() if served.script else None,
        script_hint=served.script_hint,
        weights=model.weights,
        cache_slot=served.cache_slot,
    )
