"""Tell from a model's own timings whether merging its calls is worth the wait."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

# Most of so quick a call is overhead, which merging always saves.
_QUICK_SECONDS = 0.005
_TRIALS = 8
_LEAST_GAIN = 1.25
_RETRY_SECONDS = 60.0


@dataclass(slots=True)
class Gain:
    """It keeps the best times, since other work only ever makes a call slower."""

    _is_quick: bool = False
    _alone: dict[int, float] = field(default_factory=dict)  # seconds, by the call's rows
    _best: float = 0.0  # how many times quicker a batch was than its calls alone
    _trials: int = 0
    _off_until: float = 0.0

    def is_none(self, now: float) -> bool:
        return now < self._off_until

    def record_alone(self, seconds: float, rows: int) -> None:
        if not self._is_quick:
            self._is_quick = seconds < _QUICK_SECONDS
            self._alone[rows] = min(self._alone.get(rows, math.inf), seconds)

    def record_merged(self, seconds: float, rows: Sequence[int], now: float) -> None:
        """`rows` has those of each call in the batch."""
        if self._is_quick or not self._alone.keys() >= set(rows):
            return
        self._best = max(self._best, sum(self._alone[count] for count in rows) / seconds)
        self._trials += 1
        if self._trials >= _TRIALS:
            if self._best < _LEAST_GAIN:
                self._off_until = now + _RETRY_SECONDS
            self._best, self._trials = 0.0, 0
