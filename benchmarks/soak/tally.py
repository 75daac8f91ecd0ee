"""What happened to one server: its counts, its measurements and its failures."""

import threading
import time
from collections import Counter

FAILURES = ("wrong", "hung", "unexplained", "over the cap", "leaked")
_MOST_PRINTED = 20


class Tally:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self.counts = Counter[str]()
        self.figures: dict[str, str] = {}

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def fail(self, kind: str, detail: str) -> None:
        assert kind in FAILURES
        self.count(kind)
        if self.counts[kind] <= _MOST_PRINTED:
            print(time.strftime("%X"), f"{self._name}, {kind}: {detail}", flush=True)

    @property
    def has_failed(self) -> bool:
        return any(self.counts[kind] for kind in FAILURES)

    def rows(self) -> dict[str, object]:
        return dict.fromkeys(FAILURES, 0) | dict(sorted(self.counts.items())) | self.figures
