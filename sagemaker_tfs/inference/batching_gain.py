"""Tell from a model's own timings whether merging its calls is worth the wait."""

import math
from dataclasses import dataclass

# Most of so quick a call is overhead, which merging always saves.
_QUICK_SECONDS = 0.005
_TRIALS = 8
_LEAST_GAIN = 1.25
_RETRY_SECONDS = 60.0


@dataclass(slots=True)
class Gain:
    """It keeps the best times, since other work only ever makes a call slower."""

    _is_quick: bool = False
    _alone: float = math.inf  # seconds for each row
    _merged: float = math.inf
    _trials: int = 0
    _off_until: float = 0.0

    def is_none(self, now: float) -> bool:
        return now < self._off_until

    def record_alone(self, seconds: float, rows: int) -> None:
        if not self._is_quick:
            self._is_quick = seconds < _QUICK_SECONDS
            self._alone = min(self._alone, seconds / rows)

    def record_merged(self, seconds: float, rows: int, now: float) -> None:
        if self._is_quick:
            return
        self._merged = min(self._merged, seconds / rows)
        self._trials += 1
        if self._trials >= _TRIALS:
            if self._merged * _LEAST_GAIN > self._alone:
                self._off_until = now + _RETRY_SECONDS
            self._merged, self._trials = math.inf, 0
