"""Remember why a model did not load, until its files change or it is time for another try."""

import threading
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.models import saved_model

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 600.0
_TRANSIENT_SECONDS = 1.0
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class _Failure:
    error: ServingError
    files: int
    pause: float  # the back-off after the last failure that the model itself caused, or 0
    until: float


def stamp(path: Path) -> int:
    return hash(saved_model.fingerprint(path))


class Failures:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[str, _Failure] = {}

    def check(self, name: str, path: Path) -> None:
        failure = self._failures.get(name)
        if failure and monotonic() < failure.until and failure.files == stamp(path):
            raise copy(failure.error)

    def remember(self, name: str, files: int, error: ServingError, is_own: bool) -> float:
        """`files` is the stamp from before the load. Return the pause until the next one."""
        with self._lock:
            before = self._failures.pop(name, None)
            own = before.pause if before and before.files == files else 0.0
            if is_own:
                own = min(2 * own or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            pause = own if is_own else _TRANSIENT_SECONDS
            self._failures[name] = _Failure(copy(error), files, own, monotonic() + pause)
            if len(self._failures) > _MOST_REMEMBERED:
                del self._failures[next(iter(self._failures))]
        return pause

    def forget(self, name: str) -> None:
        with self._lock:
            self._failures.pop(name, None)
