"""Refuse a load with 507 before it can exhaust the memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from sagemaker_tfs import resources
from sagemaker_tfs.errors import OutOfResources
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.supervisor.processes.children import allocated_and_libraries

ENGINE_BYTES = {"tfs": 100 * MEGABYTE, "neuron": 200 * MEGABYTE, "embedded": 350 * MEGABYTE}
SCRIPT_BYTES = 50 * MEGABYTE
_USABLE = 0.9  # The rest is left for requests.


class NoRoom(OutOfResources):
    """The guard refused, and nothing was tried."""


def model_bytes(model: Model) -> int:
    """Estimate what one loaded copy holds."""
    files = (file for folder in model.versions.values() for file in saved_model.fingerprint(folder))
    return sum(file.size for file in files) + 2 * MEGABYTE


class MemoryGuard:
    """What a load keeps must fit in the usable share, and its peak within the limit itself.

    A load that keeps nothing new is not held to the share, since refusing it would free nothing.
    """

    def __init__(self, own_limit: int | None) -> None:
        self._own_limit = own_limit
        self._lock = threading.Lock()
        self._kept = self._transient = 0  # Loads in progress have reserved these bytes.

    @contextmanager
    def reserve(self, name: str, kept: int, transient: int = 0) -> Iterator[None]:
        with self._lock:
            if kept:
                self.check(name, self._kept + kept)
            self._check(name, self._kept + kept + self._transient + transient, 1)
            self._kept += kept
            self._transient += transient
        try:
            yield
        finally:
            with self._lock:
                self._kept -= kept
                self._transient -= transient

    @property
    def has_reservations(self) -> bool:
        return bool(self._kept or self._transient)

    def would_fit(self, kept: int, transient: int) -> bool:
        """Ignore other loads' reservations. `kept` is negative if more is to be freed first."""
        try:
            if kept or transient:
                self.check("", kept)
            self._check("", kept + transient, 1)
        except NoRoom:
            return False
        return True

    def check(self, name: str, kept: int = 0) -> None:
        self._check(name, kept, _USABLE)

    def _check(self, name: str, needed: int, share: float) -> None:
        readings = [resources.memory()]
        if self._own_limit:
            readings.append(resources.Memory(used_by(psutil.Process()), self._own_limit))
        for used, limit in readings:
            if used + needed > limit * share:
                raise NoRoom(
                    f"Memory exhausted: no room for model {name}. {used // MEGABYTE} MB of "
                    f"{limit // MEGABYTE} MB are in use, and about {needed // MEGABYTE} MB "
                    f"more would pass {share:.0%}"
                )


def used_by(supervisor: psutil.Process) -> int:
    """Count the libraries once. Their PSS would move as unrelated programs start and stop."""
    return sum(allocated_and_libraries(supervisor))
