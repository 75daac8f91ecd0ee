"""Percentiles of any number of times, in bounded memory."""

import math
from collections import Counter

_STEP = math.log(1.01)


class Latencies:
    """Each time is rounded up by at most 1%, so a percentile is never too low."""

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self.count = 0
        self.total_seconds = 0.0

    def add(self, seconds: float) -> None:
        self._buckets[math.ceil(math.log(seconds or 1e-9) / _STEP)] += 1
        self.count += 1
        self.total_seconds += seconds

    def milliseconds(self, percentile: float) -> float | None:
        rank = math.ceil(self.count * percentile / 100)
        for bucket in sorted(self._buckets):
            if (rank := rank - self._buckets[bucket]) <= 0:
                return round(1000 * math.exp(bucket * _STEP), 3)
        return None
