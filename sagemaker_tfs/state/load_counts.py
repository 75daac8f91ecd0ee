"""What the supervisor counts of on-demand loads and evictions, for the workers to report."""

import threading
from bisect import bisect_left
from pathlib import Path
from typing import Literal, get_args

from sagemaker_tfs.state.counters import shared_counters

Outcome = Literal["loaded", "failed"]
Reason = Literal["count", "memory", "idle", "fault"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
REASONS: tuple[Reason, ...] = get_args(Reason)
LOAD_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 5, 10, 30, 60, 300)
_EVENTS = (*OUTCOMES, *REASONS)


class LoadCounts:
    def __init__(self, folder: Path) -> None:
        self._cells = shared_counters(folder / "loads", len(_EVENTS) + len(LOAD_SECONDS) + 2)
        self.durations = self._cells[len(_EVENTS) :]  # the buckets, the overflow, the sum in ns
        self._lock = threading.Lock()

    def __getitem__(self, event: Outcome | Reason) -> int:
        return self._cells[_EVENTS.index(event)]

    def add(self, event: Outcome | Reason) -> None:
        with self._lock:
            self._cells[_EVENTS.index(event)] += 1

    def add_duration(self, seconds: float) -> None:
        with self._lock:
            self.durations[bisect_left(LOAD_SECONDS, seconds)] += 1
            self.durations[-1] += int(seconds * 1e9)
