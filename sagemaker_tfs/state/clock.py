"""A clock that stands still while this process is paused.

A whole server may be paused, as a serverless endpoint is between requests. Whatever waits for
another process uses this clock, or it would afterwards take that process for hung.
"""

import threading
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from time import monotonic

_MOST_PAUSES = 1024


class RunningClock:
    """A gap between two readings counts as a pause if it is longer than `longest_gap`."""

    def __init__(self, longest_gap: float, source: Callable[[], float] = monotonic) -> None:
        self._longest_gap = longest_gap
        self._source = source
        self._lock = threading.RLock()
        self._read_at = source()
        self._paused = 0.0
        self._pauses: deque[tuple[float, float]] = deque(maxlen=_MOST_PAUSES)  # start and end

    def now(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, self._source()
            if self._read_at - before > self._longest_gap:
                self._pauses.appendleft((before, self._read_at))
                self._paused += self._read_at - before
            return self._read_at - self._paused

    def paused_since(self, moment: float) -> float:
        """Return the seconds of pause since any process's reading of `time.monotonic`."""
        with self._lock:
            self.now()
            later = takewhile(lambda pause: pause[1] > moment, self._pauses)
            return sum(end - max(start, moment) for start, end in later)

    def since(self, moment: float) -> float:
        """Return the seconds of running since any process's reading of `time.monotonic`."""
        with self._lock:
            paused = self.paused_since(moment)
            return self._read_at - moment - paused


# This is the supervisor's clock. Its main thread reads it ten times a second.
clock = RunningClock(longest_gap=0.5)
