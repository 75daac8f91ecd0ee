"""Pick the least busy engine, counting the requests of every worker."""

from collections.abc import Sequence
from pathlib import Path

from sagemaker_tfs.backend.table import EngineAddress, shared_counters

_ENGINE_SLOTS = 1024


class Load:
    """Requests in progress, by engine and worker, in a file that all processes map.

    Each worker writes only its own counters, so there is no lock for a dying one to hold.
    """

    def __init__(self, folder: Path, workers: int) -> None:
        self._workers = workers
        self._counts = shared_counters(folder / "load", _ENGINE_SLOTS * workers)
        self._turn = 0
        self._worker = 0

    def act_as(self, worker: int) -> None:
        """Take over a worker's counters, clearing whatever its predecessor left in them."""
        self._worker = self._turn = worker
        for index in range(worker, len(self._counts), self._workers):
            self._counts[index] = 0

    def add(self, engine: EngineAddress, change: int) -> None:
        self._counts[engine.serial % _ENGINE_SLOTS * self._workers + self._worker] += change

    def ranked(self, engines: Sequence[EngineAddress]) -> Sequence[EngineAddress]:
        """Order engines from least to most busy. Equals take turns."""
        if len(engines) < 2:
            return engines
        self._turn = (self._turn + 1) % len(engines)
        return sorted((*engines[self._turn :], *engines[: self._turn]), key=self.count)

    def count(self, engine: EngineAddress) -> int:
        start = engine.serial % _ENGINE_SLOTS * self._workers
        return sum(self._counts[start : start + self._workers])
