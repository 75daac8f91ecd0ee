"""Reference counts on models, across all processes.

Each model that can change has a slot, and each snapshot of it in the table has a higher serial than
the last. A request pins the snapshot that it was routed by. The supervisor frees what a snapshot
named, such as a version, an engine or a script, only when no request has it pinned.

A worker writes its pin and then checks that the slot admits it. The supervisor stops admitting and
then checks for pins. So one of the two always sees the other's write, and there is no lock for a
dying worker to hold.
"""

import math
import threading
from pathlib import Path
from time import monotonic_ns
from typing import NamedTuple

from sagemaker_tfs.state.counters import shared_counters

SLOTS = 16_384
# An open slot's state is the least serial that it admits, and a draining slot's is minus that.
_CLOSED = 0


class Slot(NamedTuple):
    number: int
    serial: int  # of one snapshot


class Pins:
    """A row for each slot: its state, and each worker's oldest pinned serial and last use."""

    def __init__(self, folder: Path, workers: int) -> None:
        self._workers = workers
        self._row = 1 + 2 * workers
        self._cells = shared_counters(folder / "pins", SLOTS * self._row)
        # This lock is only a memory barrier, so that a read is not reordered before a write.
        self._barrier = threading.Lock()
        self._column = 1
        self._counts: dict[int, dict[int, int]] = {}  # by slot number, and then by serial

    def act_as(self, worker: int) -> None:
        """Take over a worker's pins, clearing whatever its predecessor left in them."""
        self._column = 1 + worker
        for index in range(self._column, len(self._cells), self._row):
            self._cells[index] = 0

    def pin(self, slot: Slot, even_if_draining: bool = False) -> bool:
        with self._barrier:
            self._add(slot, 1)
        with self._barrier:
            state = self._cells[slot.number * self._row]
        if 0 < (abs(state) if even_if_draining else state) <= slot.serial:
            return True
        self._add(slot, -1)
        return False

    def unpin(self, slot: Slot, was_used: bool = True) -> None:
        if was_used:
            self._cells[slot.number * self._row + self._workers + self._column] = monotonic_ns()
        self._add(slot, -1)

    def open(self, slot: Slot) -> None:
        self._set_state(slot, slot.serial)

    def drain(self, slot: Slot) -> None:
        """Make new requests wait, so that those in flight can end."""
        self._set_state(slot, -slot.serial)

    def close(self, slot: Slot) -> None:
        self._set_state(slot, _CLOSED)

    def refuse_older(self, slot: Slot) -> None:
        is_draining = self._cells[slot.number * self._row] < 0
        self._set_state(slot, -slot.serial if is_draining else slot.serial)

    def close_if_unused(self, slot: Slot) -> bool:
        if self._oldest(slot) < math.inf:
            return False
        state = self._cells[slot.number * self._row]
        self.close(slot)
        if self._oldest(slot) == math.inf:
            return True
        self._set_state(slot, state)
        return False

    def has_older(self, slot: Slot) -> bool:
        """Say whether a request has pinned an earlier snapshot than this one."""
        return self._oldest(slot) < slot.serial

    def last_used(self, slot: Slot) -> float:
        """Return when a request last ended, by `time.monotonic`."""
        end = (slot.number + 1) * self._row
        return max(self._cells[end - self._workers : end]) / 1e9

    def _set_state(self, slot: Slot, state: int) -> None:
        with self._barrier:
            self._cells[slot.number * self._row] = state

    def _oldest(self, slot: Slot) -> float:
        start = slot.number * self._row + 1
        with self._barrier:
            return min(filter(None, self._cells[start : start + self._workers]), default=math.inf)

    def _add(self, slot: Slot, change: int) -> None:
        # The counts are private, so this write repairs any late one by a replaced worker.
        counts = self._counts.setdefault(slot.number, {})
        if count := counts.pop(slot.serial, 0) + change:
            counts[slot.serial] = count
        self._cells[slot.number * self._row + self._column] = min(counts, default=0)
