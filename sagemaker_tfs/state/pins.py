"""Which models have requests in flight, and when each was last used, across all processes.

Each model that is loaded on demand has a cache slot. A worker raises the slot's reference count and
then checks that the slot is open. The supervisor closes the slot and then checks that the count is
0. So one of the two always sees the other's write, and there is no lock for a dying worker to hold.
"""

import threading
from collections import Counter
from pathlib import Path
from time import monotonic_ns
from typing import NamedTuple

from sagemaker_tfs.state.counters import shared_counters

_CLOSED = 0  # The state of an open slot is its serial, and that of a draining one is -serial.


class CacheSlot(NamedTuple):
    number: int
    serial: int  # This identifies one load, since later loads reuse the number.


class Pins:
    """A row for each cache slot: its state, and each worker's reference count and last use."""

    def __init__(self, folder: Path, workers: int, slots: int) -> None:
        self._workers = workers
        self._row = 1 + 2 * workers
        self._cells = shared_counters(folder / "pins", slots * self._row)
        # This lock is only a memory barrier, so that a read is not reordered before a write.
        self._barrier = threading.Lock()
        self._column = 1
        self._own: Counter[int] = Counter()

    def act_as(self, worker: int) -> None:
        """Take over a worker's counts, clearing whatever its predecessor left in them."""
        self._column = 1 + worker
        for index in range(self._column, len(self._cells), self._row):
            self._cells[index] = 0

    def pin(self, slot: CacheSlot, even_if_draining: bool = False) -> bool:
        with self._barrier:
            self._add(slot, 1)
        with self._barrier:
            state = self._cells[slot.number * self._row]
        if (abs(state) if even_if_draining else state) == slot.serial:
            return True
        self._add(slot, -1)
        return False

    def unpin(self, slot: CacheSlot) -> None:
        self._cells[slot.number * self._row + self._workers + self._column] = monotonic_ns()
        self._add(slot, -1)

    def open(self, slot: CacheSlot) -> None:
        self._cells[slot.number * self._row] = slot.serial

    def drain(self, slot: CacheSlot) -> None:
        """Make new requests wait, so that those in flight can end."""
        self._cells[slot.number * self._row] = -slot.serial

    def close(self, slot: CacheSlot) -> None:
        self._cells[slot.number * self._row] = _CLOSED

    def close_if_unused(self, slot: CacheSlot) -> bool:
        if self._is_in_use(slot):
            return False
        state = self._cells[slot.number * self._row]
        with self._barrier:
            self.close(slot)
        with self._barrier:
            if not self._is_in_use(slot):
                return True
        self._cells[slot.number * self._row] = state
        return False

    def last_used(self, slot: CacheSlot) -> float:
        """Return when a request last ended, by `time.monotonic`."""
        end = (slot.number + 1) * self._row
        return max(self._cells[end - self._workers : end]) / 1e9

    def _is_in_use(self, slot: CacheSlot) -> bool:
        start = slot.number * self._row + 1
        return any(self._cells[start : start + self._workers])

    def _add(self, slot: CacheSlot, change: int) -> None:
        # The count is kept privately too, so this write repairs any late one by a replaced worker.
        self._own[slot.number] = count = self._own[slot.number] + change
        self._cells[slot.number * self._row + self._column] = count
