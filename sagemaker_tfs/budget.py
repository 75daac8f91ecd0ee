"""One budget for the memory that requests hold, on every protocol and in every worker."""

import sys
import threading
from collections.abc import MutableSequence
from typing import Protocol

from sagemaker_tfs.errors import Overloaded, TooLarge

_MEGABYTE = 1024 * 1024
# What a request holds up to here is not counted: the limit on requests already bounds it, and
# so small requests go on being served while large ones have used the budget up.
UNCOUNTED = 128 * 1024
_VARIABLE = "SAGEMAKER_TFS_REQUEST_MEMORY_MB"


class Meter(Protocol):
    """What long or large work reports to. A request's context is one. Any thread may call it."""

    def charge(self, size: int, what: str) -> None:
        """Call this before allocating `size` bytes. It raises if they cannot be had."""

    def refund(self, size: int) -> None:
        """Call this after freeing what was charged, if the request will go on for a while."""

    def check(self) -> None:
        """Raise if nobody waits for the work any more."""


class _Unmetered:
    def charge(self, size: int, what: str) -> None: ...

    def refund(self, size: int) -> None: ...

    def check(self) -> None: ...


UNMETERED: Meter = _Unmetered()


class Scratch:
    """A meter for the memory of one step, all of which is given back when the step ends."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._size = meter, 0

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def charge(self, size: int, what: str) -> None:
        self._meter.charge(size, what)
        self._size += size

    def refund(self, size: int) -> None:
        self._meter.refund(size)
        self._size -= size

    def check(self) -> None:
        self._meter.check()

    def release(self) -> None:
        if self._size:
            self.refund(self._size)


class Budget:
    """Each worker writes only its own cell, so there is no lock for a dying one to hold."""

    def __init__(
        self, limit: int, cells: MutableSequence[int] | memoryview | None = None, slot: int = 0
    ) -> None:
        self.limit = limit
        self.lock = threading.Lock()
        self._cells = [0] if cells is None else cells
        self._slot = slot
        self._cells[slot] = 0  # of whatever a predecessor held

    @property
    def used(self) -> int:
        return sum(self._cells)

    def add(self, size: int) -> None:
        self._cells[self._slot] += size


NO_BUDGET = Budget(sys.maxsize)


class Holding:
    """What one request holds of a budget, from its first byte until its reply has left."""

    __slots__ = ("_counted", "budget", "size")

    def __init__(self, budget: Budget, size: int = 0) -> None:
        self.budget, self.size, self._counted = budget, size, 0
        if size > UNCOUNTED:
            self.resize(size)

    def charge(self, size: int, what: str) -> None:
        if self.size + size <= UNCOUNTED:
            self.size += size
            return
        budget = self.budget
        self.check_could_fit(size, what)
        with budget.lock:
            self._count(self.size + size)  # first, so that two workers cannot both take the rest
            if budget.used > budget.limit:
                self._count(self.size - size)
                raise Overloaded(
                    f"{what} needs about {_megabytes(size)} of memory, and other requests hold "
                    f"{_megabytes(budget.used - self._counted)} of the {_megabytes(budget.limit)} "
                    f"that requests may use ({_VARIABLE}); try again"
                )

    def check_could_fit(self, size: int, what: str) -> None:
        if self.size + size > self.budget.limit:
            raise TooLarge(
                f"with {what}, this request needs about {_megabytes(self.size + size)} of memory, "
                f"and all requests together may use {_megabytes(self.budget.limit)} ({_VARIABLE})"
            )

    def resize(self, size: int) -> None:
        """Say what is held now. This never refuses, so it is for memory that already exists."""
        if size <= UNCOUNTED and not self._counted:
            self.size = max(size, 0)
        else:
            with self.budget.lock:
                self._count(max(size, 0))

    def release(self) -> None:
        self.resize(0)

    def _count(self, size: int) -> None:
        counted = size if size > UNCOUNTED else 0
        self.budget.add(counted - self._counted)
        self.size, self._counted = size, counted


def _megabytes(size: int) -> str:
    return f"{size / _MEGABYTE:,.1f} MB"
