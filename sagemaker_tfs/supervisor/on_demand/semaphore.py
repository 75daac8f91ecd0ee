"""A semaphore that serves in order, and that a waiter may leave."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

CHECK_SECONDS = 0.25


class FairSemaphore:
    def __init__(self, width: int = 1) -> None:
        self._width = width
        self._lock = threading.Lock()
        self._turns: list[threading.Event] = []

    @contextmanager
    def turn(self, check: Callable[[], None]) -> Iterator[None]:
        """`check` raises if there is no reason to wait any longer."""
        own = threading.Event()
        try:
            self._change(self._turns.append, own)
            while not own.wait(CHECK_SECONDS):
                check()
            yield
        finally:
            self._change(self._turns.remove, own)

    def _change(self, change: Callable[[threading.Event], None], turn: threading.Event) -> None:
        with self._lock:
            change(turn)
            for first in self._turns[: self._width]:
                first.set()
