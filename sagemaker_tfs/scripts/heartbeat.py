"""How the supervisor tells a script that is blocked from one that is only busy.

A busy process may not answer a question for a long time, so all of this is in shared memory.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

_BEAT, _STUCK, _RESUMED, _HAS_TERMINAL, _FIRST_WORKER = range(5)
_MOST_WORKERS = 128
_MARGIN_SECONDS = 2.0


def file_beside(socket: str) -> Path:
    return Path(f"{socket}.heartbeat")


class Heartbeat:
    def __init__(self, socket: str, create: bool = False) -> None:
        with file_beside(socket).open("w+b" if create else "r+b") as file:
            file.truncate(8 * (_FIRST_WORKER + _MOST_WORKERS))
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def beat(self) -> None:
        """Say that no one handler has held the process up to now."""
        self._cells[_BEAT] = monotonic()

    @property
    def last_beat(self) -> float:
        return self._cells[_BEAT]

    def stuck_since(self, time: float | None) -> None:
        """Say since when handlers that nobody waits for have left no room for others."""
        self._cells[_STUCK] = time or 0.0

    def wanted_until(self, worker: int, time: float) -> None:
        """Say until when this worker's requests may hold the process; 0 if none can be doing so."""
        self._cells[_FIRST_WORKER + worker] = time

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time at a debugger's prompt does not count, and nor does what came before it."""
        self._cells[_RESUMED] = math.inf
        try:
            yield
        finally:
            self._cells[_RESUMED] = monotonic()

    @property
    def is_paused(self) -> bool:
        return self._cells[_RESUMED] == math.inf

    @property
    def has_terminal(self) -> bool:
        return bool(self._cells[_HAS_TERMINAL])

    def offer_terminal(self, is_ours: bool) -> None:
        self._cells[_HAS_TERMINAL] = float(is_ours)

    def blocked_for(
        self,
        deadline: float,
        grace: float,
        since: Callable[[float], float] = lambda moment: monotonic() - moment,
    ) -> float | None:
        """Return the limit, in seconds, that the process has been blocked for, if there is one.

        `since` gives the time that counts since a moment.
        """
        cells, now = self._cells, monotonic()
        held, stuck = (since(max(cells[cell] or now, cells[_RESUMED])) for cell in (_BEAT, _STUCK))
        if held >= deadline + _MARGIN_SECONDS:
            return deadline + _MARGIN_SECONDS
        # Only a client tells a blocked handler from one that rightly computes: by leaving.
        is_unwanted = 0 < max(cells[_FIRST_WORKER:]) <= now - _MARGIN_SECONDS
        limit = min(grace, deadline) + _MARGIN_SECONDS
        return limit if stuck >= limit or (held >= limit and is_unwanted) else None
