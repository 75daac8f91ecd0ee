"""Engines that serve the same versions, and changes to that list."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from sagemaker_tfs.errors import ServingError, Unavailable
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.state.table import EngineAddress
from sagemaker_tfs.supervisor.engines.keeper import EngineKeeper
from sagemaker_tfs.supervisor.engines.process import EngineProcess, EngineSetup, Superseded
from sagemaker_tfs.supervisor.engines.staging import Version

_T = TypeVar("_T")


class EngineGroup:
    def __init__(
        self,
        setup: EngineSetup,
        on_lost: Callable[[str], None],
        on_failure: Callable[[str], None] | None = None,
    ) -> None:
        """`on_lost` hears of each model that a restart leaves out, because its files have changed.

        `on_failure` hears of each death and failed restart. Without it, a crash loop ends the
        server.
        """
        self._is_withdrawn = False
        self._on_lost = on_lost
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self.is_started = False
        self._wanted: dict[ModelRef, Version] = {}  # what a reload sends
        self._proven: dict[ModelRef, Version] = {}  # what a restart loads
        self.keepers = [
            EngineKeeper(setup, assignment, self._versions_to_restore, on_failure)
            for assignment in setup.assignments
        ]

    def addresses(self) -> tuple[EngineAddress, ...]:
        keepers = () if self._is_withdrawn else self.keepers
        return tuple(k.process.address for k in keepers if k.up and k.process)

    def memory(self) -> int:
        return sum(k.child.memory() for k in self.keepers if k.up and k.child)

    def withdraw(self) -> None:
        """Offer the engines to no new request, and restart them no more."""
        self._is_withdrawn = True
        for keeper in self.keepers:
            keeper.release()

    def start(self, versions: Collection[Version] = ()) -> None:
        with self._starting:
            if not self.is_started:
                self._wanted = {version.ref: version for version in versions}
                self._proven = dict(self._wanted)
                self._on_each(lambda keeper: None if keeper.up else keeper.start())
                self.is_started = True

    def stop(self) -> None:
        self._on_each(EngineKeeper.finish_and_stop)

    def load(self, versions: Collection[Version]) -> None:
        """Add versions, and return once they are ready. If this fails, `unload` them."""
        added = {version.ref: version for version in versions}
        with self._lock:
            self._wanted |= added
        try:
            processes = self._apply(lambda process: process.load(versions, self._versions_wanted))
            with self._lock:
                for process in processes:  # A successor was given the list without these versions.
                    if process.is_stuck:
                        raise Unavailable("the engine was replaced during the load; try again")
                    if process.child.exited.is_set():
                        raise process.death()
                self._proven |= added
        except ServingError:
            self._forget(added)  # No other load may send them again meanwhile.
            raise

    def retire(self, versions: Collection[Version]) -> None:
        """Keep versions loaded for their last requests, but leave them out of a restart."""
        with self._lock:
            for version in versions:
                self._proven.pop(version.ref, None)

    def unload(self, versions: Collection[Version]) -> None:
        self._forget(refs := [version.ref for version in versions])
        if self.is_started and refs:
            # An engine that dies or sticks here comes back without those versions anyway.
            with suppress(ServingError):
                self._apply(lambda process: process.unload(versions, self._versions_wanted))

    def _forget(self, refs: Collection[ModelRef]) -> None:
        with self._lock:
            for ref in refs:
                self._wanted.pop(ref, None)
                self._proven.pop(ref, None)

    def _apply(self, change: Callable[[EngineProcess], None]) -> list[EngineProcess]:
        def apply(keeper: EngineKeeper) -> EngineProcess:
            while True:
                with suppress(Superseded):
                    change(process := keeper.usable_process())
                    return process

        return self._on_each(apply)

    def _on_each(self, work: Callable[[EngineKeeper], _T]) -> list[_T]:
        with ThreadPoolExecutor(len(self.keepers)) as pool:
            return list(pool.map(work, self.keepers))

    def _versions_wanted(self) -> list[Version]:
        with self._lock:
            return list(self._wanted.values())

    def _versions_to_restore(self) -> list[Version]:
        with self._lock:
            lost = {version.name for version in self._proven.values() if not version.is_unchanged}
            self._wanted = {ref: v for ref, v in self._wanted.items() if ref.name not in lost}
            self._proven = {ref: v for ref, v in self._proven.items() if ref.name not in lost}
            for name in lost:
                self._on_lost(name)
            return list(self._proven.values())
