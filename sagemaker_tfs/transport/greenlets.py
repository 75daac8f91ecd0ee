"""Run short jobs in greenlets that are kept, since each new one maps memory for its frames."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent.hub import Waiter


class Greenlets:
    """As many are kept as have ever run at once, which the caller must bound."""

    def __init__(self) -> None:
        self._idle: list[Any] = []

    def start(self, job: Callable[[], object]) -> None:
        """Only the loop may call this."""
        if self._idle:
            self._idle.pop().switch(job)
        else:
            gevent.spawn_raw(self._work, [job])

    def _work(self, first: list[Callable[[], object]]) -> None:
        first.pop()()  # so that nothing of a finished job is kept
        while True:
            self._idle.append(waiter := Waiter())
            waiter.get()()
