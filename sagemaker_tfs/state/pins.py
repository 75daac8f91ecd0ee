"""Which models have requests in flight, and when each was last used, across all processes.

Each model that is loaded on demand has a slot. A worker counts itself in and then checks that the
slot is open. The supervisor closes the slot and then checks that nobody is in. So one of the two
always sees the other, and there is no lock for a dying worker to hold.
"""

import threading
from collections import Counter
from pathlib import Path
from time import monotonic_ns
from typing import NamedTuple

from sagemaker_tfs.state.counters import shared_counters

_CLOSED = 0  # an open slot holds its serial, and a draining one the negative of that


class CacheSlot(NamedTuple):
    number: int
    serial: int  # of one load, since the number is used again


class Pins:
    """A row for each slot: its door, each worker's count, and each worker's time of last use."""

    def __init__(self, folder: Path, workers: int, slots: int) -> None:
        self._workers = workers
        self._row = 1 + 2 * workers
        self._cells = shared_counters(folder / "pins", slots * self._row)
        # Only a memory barrier: a processor may otherwise read before its write can be seen.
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
            door = self._cells[slot.number * self._row]
        if (abs(door) if even_if_draining else door) == slot.serial:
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
        door = self._cells[slot.number * self._row]
        with self._barrier:
            self.close(slot)
        with self._barrier:
            if not self._is_in_use(slot):
                return True
        self._cells[slot.number * self._row] = door
        return False

    def last_used(self, slot: CacheSlot) -> float:
        """When a request last ended, by `time.monotonic`."""
        end = (slot.number + 1) * self._row
        return max(self._cells[end - self._workers : end]) / 1e9

    def _is_in_use(self, slot: CacheSlot) -> bool:
        start = slot.number * self._row + 1
        return any(self._cells[start : start + self._workers])

    def _add(self, slot: CacheSlot, change: int) -> None:
        # From a count of our own, so that a predecessor's last writes do no lasting harm.
        self._own[slot.number] = count = self._own[slot.number] + change
        self._cells[slot.number * self._row + self._column] = count
