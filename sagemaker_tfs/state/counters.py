"""Counters in files that every process maps."""

import mmap
import os
from pathlib import Path

_ENGINE_SLOTS = 1024


def shared_counters(path: Path, count: int) -> memoryview:
    with path.open("a+b") as file:
        if not file.tell() and hasattr(os, "posix_fallocate"):
            # On a full disk, touching a page that has no block yet would raise SIGBUS.
            os.posix_fallocate(file.fileno(), 0, 8 * count)
        file.truncate(8 * count)
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


class InFlight:
    """Requests in progress, by worker and by the serial of their engine.

    Each worker writes only its own counters, so there is no lock for a dying one to hold.
    """

    def __init__(self, folder: Path, workers: int) -> None:
        self.folder, self.workers = folder, workers
        self._counts = shared_counters(folder / "in-flight", _ENGINE_SLOTS * workers)
        self.worker = 0

    def act_as(self, worker: int) -> None:
        """Take over a worker's counters, clearing whatever its predecessor left in them."""
        self.worker = worker
        for index in range(worker, len(self._counts), self.workers):
            self._counts[index] = 0

    def add(self, serial: int, change: int) -> None:
        self._counts[serial % _ENGINE_SLOTS * self.workers + self.worker] += change

    def count(self, serial: int) -> int:
        start = serial % _ENGINE_SLOTS * self.workers
        return sum(self._counts[start : start + self.workers])
