"""gunicorn's arbiter, which does not hold a pause of the whole server against its workers."""

from contextlib import suppress
from typing import Any

from gunicorn import arbiter

from sagemaker_tfs.state.clock import RunningClock

_LONGEST_GAP_SECONDS = 1.5  # The arbiter checks its workers every second.


class Arbiter(arbiter.Arbiter):  # type: ignore[misc]
    def __init__(self, application: Any) -> None:
        super().__init__(application)
        self._clock = RunningClock(_LONGEST_GAP_SECONDS)

    def murder_workers(self) -> None:
        pauses = [0.0]
        for worker in list(self.WORKERS.values()):
            with suppress(OSError, ValueError):  # The worker has just been reaped.
                pauses.append(self._clock.paused_since(worker.tmp.last_update()))
        self.timeout = self.cfg.timeout + max(pauses)
        super().murder_workers()
        self.timeout = self.cfg.timeout
