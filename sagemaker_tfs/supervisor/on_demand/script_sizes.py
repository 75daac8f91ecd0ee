"""How much memory a model's own script will take, which only starting it can show."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.supervisor.lifecycle.memory import SCRIPT_BYTES, MemoryGuard
from sagemaker_tfs.supervisor.on_demand.semaphore import FairSemaphore

_AMPLE_BYTES = 512 * MEGABYTE  # about what a process takes that imports TensorFlow
_RECENT = 16
_MOST_REMEMBERED = 20_000
_POLL_SECONDS = 0.05


class Size(NamedTuple):
    expected: int
    least: int  # the smallest reservation to try, if the expected size could never fit


class ScriptSizes:
    def __init__(self, guard: MemoryGuard, processes: int) -> None:
        self._guard = guard
        self._least, self._ample = SCRIPT_BYTES * processes, _AMPLE_BYTES * processes
        self._lock = threading.Lock()
        self._known: dict[str, tuple[int, Size]] = {}  # each with the stamp of the model's files
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._turns = FairSemaphore()
        self._unknown = 0  # how many scripts of unknown size are starting

    @contextmanager
    def starting(self, name: str, files: int, check: Callable[[], None]) -> Iterator[Size]:
        """Scripts of unknown size start one at a time, unless there is ample memory for all."""
        if (known := self._known.get(name)) and known[0] == files:
            yield known[1]
            return
        with self._turns.turn(check):
            while (others := self._unknown) and not self._is_ample_for(others + 1):
                check()
                time.sleep(_POLL_SECONDS)
            with self._lock:
                self._unknown += 1
        try:
            yield Size(self._guess(), self._least)
        finally:
            with self._lock:
                self._unknown -= 1

    def remember(self, name: str, files: int, size: int, has_fitted: bool) -> None:
        """A script that has fitted once, however narrowly, is not refused for its size later."""
        with self._lock:
            self._known.pop(name, None)
            self._known[name] = files, Size(size, min(size, self._least) if has_fitted else size)
            if len(self._known) > _MOST_REMEMBERED:
                del self._known[next(iter(self._known))]
            if has_fitted:
                self._recent.append(size)

    def _guess(self) -> int:
        """The models of one server tend to have similar scripts."""
        with self._lock:
            return max([self._least, *self._recent])

    def _is_ample_for(self, count: int) -> bool:
        return self._guard.would_fit(count * max(self._ample, self._guess()), 0)
