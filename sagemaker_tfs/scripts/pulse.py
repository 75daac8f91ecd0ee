"""How the supervisor tells a script that is blocked from one that is only busy.

A busy process may not answer a question for a long time, so it writes to shared memory instead.
"""

import mmap
from pathlib import Path
from time import monotonic


class Pulse:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(16)
            self._times = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def beat(self) -> None:
        """Say that no one handler has held the process up to now."""
        self._times[0] = monotonic()

    def stuck_since(self, time: float | None) -> None:
        """Say since when handlers that nobody waits for have left no room for others."""
        self._times[1] = time or 0.0

    def seconds_blocked(self) -> float:
        now = monotonic()
        return now - min(time or now for time in self._times)
