"""What a replay has found so far. Its size does not grow with the capture."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import Any

from sagemaker_tfs.tools.harness.client import Response
from sagemaker_tfs.tools.harness.latencies import Latencies
from sagemaker_tfs.tools.replay.captures import Record, Unusable
from sagemaker_tfs.tools.replay.comparison import Difference, Outcome, Tolerance

Report = dict[str, Any]
_SHOWN = 10


class Tally:
    def __init__(self, expected_from: str, got_from: str, tolerance: Tolerance) -> None:
        self._names = {"expected": expected_from, "got": got_from}
        self._latencies = {side: Latencies() for side in self._names}
        self._tolerance = tolerance
        self._counts = Counter(agreed=0, differed=0, failed=0, unusable=0)
        self._unusable: dict[str, Report] = {}
        self._largest: list[tuple[float, Report]] = []
        self._failures: list[Report] = []
        self._tolerated: Report | None = None
        self._shared_nans = self._as_bytes = 0
        self._distances: Counter[float] = Counter()  # Three digits keep the keys few.
        self._mean_distance = 0.0
        self._class_changes: Counter[bool] = Counter()

    @property
    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def unusable(self, item: Unusable) -> None:
        self._counts["unusable"] += 1
        first = {"reason": item.reason, "count": 0, "first": item.place, "detail": item.detail}
        self._unusable.setdefault(item.reason, first)["count"] += 1

    def timed(self, expected: Response, got: Response) -> None:
        for side, response in (("expected", expected), ("got", got)):
            if response.ok and response.seconds is not None:
                self._latencies[side].add(response.seconds)

    def failed(self, record: Record, difference: Difference) -> None:
        self._counts["failed"] += 1
        if len(self._failures) < _SHOWN:
            self._failures.append(_entry(record, difference))

    def compared(self, record: Record, outcome: Outcome) -> None:
        self._counts["differed" if outcome.worst else "agreed"] += 1
        self._shared_nans += outcome.shared_nans
        self._as_bytes += outcome.as_bytes
        if (distance := outcome.distance) is not None:
            self._distances[float(f"{distance:.3g}")] += 1
            self._mean_distance += (distance - self._mean_distance) / self._distances.total()
        if outcome.changes_class is not None:
            self._class_changes[outcome.changes_class] += 1
        if worst := outcome.worst:
            entry = _entry(record, worst) | {"differing_values": outcome.differing_values}
            self._largest.append((worst.size, entry))
            self._largest.sort(key=lambda pair: -pair[0])
            del self._largest[_SHOWN:]
        slight = outcome.tolerated
        if slight and (not self._tolerated or slight.size > self._tolerated["difference"]):
            self._tolerated = _entry(record, slight)

    def report(self, error: str | None, is_strict: bool) -> Report:
        """`error` is why the replay ended early."""
        counts = self._counts
        compared, unusable = counts.total() - counts["unusable"], counts["unusable"]
        differs = counts["agreed"] < compared
        if not error and not compared:
            reasons = sorted(self._unusable.values(), key=lambda entry: -entry["count"])
            error = "nothing was compared: " + (reasons[0]["reason"] if reasons else "no records")
            if "no endpointOutput" in error:
                error += "; capture replies too, or compare two servers with --against"
        if not error and is_strict and unusable and not differs:
            error = f"{unusable:,} of {counts.total():,} records could not be used"
            error += "; --no-strict allows that"
        return {
            "result": "error" if error else "differed" if differs else "agreed",
            "error": error,
            "records": counts.total(),
            "compared": compared,
            **counts,
            **self._tolerance._asdict(),
            "compared_as_bytes": self._as_bytes,
            "nan_on_both_sides": self._shared_nans,
            "difference": self._difference(),
            "top_class": self._top_class(),
            "differences": [entry for _, entry in self._largest],
            "failures": self._failures,
            "largest_tolerated": self._tolerated,
            "unusable_reasons": list(self._unusable.values()),
            "sides": {
                side: {
                    "name": self._names[side],
                    "p50_ms": times.milliseconds(50),
                    "p99_ms": times.milliseconds(99),
                }
                for side, times in self._latencies.items()
            },
        }

    def _difference(self) -> Report | None:
        if not (records := self._distances.total()):
            return None
        sizes = sorted(self._distances)
        ranks = list(accumulate(self._distances[size] for size in sizes))
        p95 = sizes[bisect_left(ranks, math.ceil(records * 95 / 100))]
        return {"records": records, "mean": self._mean_distance, "p95": p95}

    def _top_class(self) -> Report | None:
        if not (records := self._class_changes.total()):
            return None
        changed = self._class_changes[True]
        return {"records": records, "changed": changed, "share": changed / records}


def _entry(record: Record, difference: Difference) -> Report:
    return {
        "event": record.event,
        "place": record.place,
        "position": difference.position,
        "expected": difference.expected,
        "got": difference.got,
        "difference": difference.size if math.isfinite(difference.size) else None,
    }
