"""Engines that serve the same models, and changes to that list."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from sagemaker_tfs.errors import ServingError, Unavailable
from sagemaker_tfs.state.table import EngineAddress
from sagemaker_tfs.supervisor.engines.keeper import EngineKeeper
from sagemaker_tfs.supervisor.engines.process import Died, EngineProcess, Superseded
from sagemaker_tfs.supervisor.lifecycle.staging import StagedModel
from sagemaker_tfs.supervisor.workspace import Workspace

_T = TypeVar("_T")


class EngineGroup:
    def __init__(
        self,
        workspace: Workspace,
        on_lost: Callable[[str], None] | None = None,
        on_failure: Callable[[str], None] | None = None,
    ) -> None:
        """`on_lost` takes models whose files are gone at a restart, which otherwise fails.

        `on_failure` hears of each death and failed restart. Without it, a crash loop ends the
        server.
        """
        self._is_withdrawn = False
        self._on_lost = on_lost
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self.is_started = False
        self._wanted: dict[str, StagedModel] = {}  # what a reload sends
        self._proven: dict[str, StagedModel] = {}  # what a restart loads
        self.keepers = [
            EngineKeeper(workspace, assignment, self._models_to_restore, on_failure)
            for assignment in workspace.assignments
        ]

    def addresses(self) -> tuple[EngineAddress, ...]:
        keepers = () if self._is_withdrawn else self.keepers
        return tuple(k.process.address for k in keepers if k.up and k.process)

    def memory(self) -> int:
        return sum(k.process.memory() for k in self.keepers if k.up and k.process)

    def withdraw(self) -> None:
        """Offer the engines to no new request, and restart them no more."""
        self._is_withdrawn = True
        for keeper in self.keepers:
            keeper.release()

    def start(self, models: Collection[StagedModel] = ()) -> None:
        with self._starting:
            if not self.is_started:
                self._wanted = {model.name: model for model in models}
                self._proven = dict(self._wanted)
                self._on_each(lambda keeper: None if keeper.up else keeper.start())
                self.is_started = True

    def stop(self) -> None:
        self._on_each(EngineKeeper.finish_and_stop)

    def load(self, model: StagedModel) -> None:
        """Add a model, or new versions or labels of one. If a new model fails, `unload` it."""
        with self._lock:
            before = self._proven.get(model.name)
            self._wanted[model.name] = model
        new = model.versions.keys() - (before.versions if before else ())
        try:
            processes = self._apply(lambda process: process.wait_until_loaded(model, new))
            with self._lock:
                # A successor was given the list without this model.
                if any(p.child.exited.is_set() and not p.is_stuck for p in processes):
                    raise Died("the engine stopped during the load")
                if any(p.is_stuck for p in processes):
                    raise Unavailable("the engine was replaced during the load; try again")
                self._proven[model.name] = model
        except ServingError:
            if before:
                self.keep_only(before)
            else:  # It is forgotten at once, so that no other load sends it again.
                self._forget(model.name)
            raise

    def keep_only(self, model: StagedModel, after: float = 0) -> None:
        """Unload a model's other versions, once requests already routed to them have arrived."""
        with self._lock:
            self._proven[model.name] = model
        time.sleep(after)
        with self._lock:
            self._wanted[model.name] = model
        self._wait_until_unloaded(model.name, model.versions)

    def unload(self, name: str) -> None:
        self._forget(name)
        if self.is_started:
            self._wait_until_unloaded(name, ())

    def _forget(self, name: str) -> None:
        with self._lock:
            self._wanted.pop(name, None)
            self._proven.pop(name, None)

    def _wait_until_unloaded(self, name: str, kept: Collection[int]) -> None:
        # An engine that dies or sticks here comes back without those versions anyway.
        with suppress(ServingError):
            self._apply(lambda process: process.wait_until_unloaded(name, kept))

    def _apply(self, then: Callable[[EngineProcess], None]) -> list[EngineProcess]:
        def apply(keeper: EngineKeeper) -> EngineProcess:
            while True:
                with suppress(Superseded):
                    process = keeper.usable_process()
                    process.reconfigure(self._models_wanted)
                    then(process)
                    return process

        return self._on_each(apply)

    def _on_each(self, work: Callable[[EngineKeeper], _T]) -> list[_T]:
        with ThreadPoolExecutor(len(self.keepers)) as pool:
            return list(pool.map(work, self.keepers))

    def _models_wanted(self) -> list[StagedModel]:
        with self._lock:
            return list(self._wanted.values())

    def _models_to_restore(self) -> list[StagedModel]:
        with self._lock:
            for name, model in list(self._proven.items()):
                if self._on_lost and not all(version.exists for version in model.versions.values()):
                    del self._proven[name]
                    self._wanted.pop(name, None)
                    self._on_lost(name)
            return list(self._proven.values())
