"""One budget for the memory that requests hold, on every protocol and in every worker."""

import math
import sys
import threading
from collections.abc import Callable, MutableSequence
from time import monotonic
from typing import Protocol

from sagemaker_tfs.errors import Overloaded, TooLarge
from sagemaker_tfs.resources import Memory

_MEGABYTE = 1024 * 1024
# A request that holds no more than this is not counted, since the limit on requests bounds the
# total. Small requests are thus still served when large ones have used up the budget.
UNCOUNTED = 128 * 1024
TOO_SMALL_TO_COUNT = 4096  # a step that takes no more than this need not charge for it
_VARIABLE = "SAGEMAKER_TFS_REQUEST_MEMORY_MB"
# Requests always get this share of the container's limit. A multi-model endpoint leaves it free.
_RESERVED_SHARE = 0.1
_READING_SECONDS = 0.1


class OverBudget(TooLarge):
    """The request would not fit even if it were alone."""


class NoMemoryLeft(OverBudget, MemoryError):
    """The request would fit if the models took less, so a multi-model endpoint answers 507."""


class Meter(Protocol):
    """Tracks a request's memory and cancellation. Its context is one. Any thread may call it."""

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
    """Each worker writes only its own cell, so no shared lock can be left held by a dead one."""

    def __init__(
        self,
        limit: int,
        cells: MutableSequence[int] | memoryview | None = None,
        slot: int = 0,
        read_memory: Callable[[], Memory] | None = None,
    ) -> None:
        """Given `read_memory`, the budget shrinks below its limit as the container fills."""
        self.limit = limit
        self._read_memory = read_memory
        self._least = int(read_memory().limit * _RESERVED_SHARE) if read_memory else limit
        self._room, self._read_at = limit, -math.inf
        self.lock = threading.Lock()
        self._cells = [0] if cells is None else cells
        self._slot = slot
        self.freed = 0  # bytes that this worker has freed and not yet returned to the system
        self._cells[slot] = 0  # a worker that died may have left its count here

    @property
    def used(self) -> int:
        return sum(self._cells)

    def add(self, size: int) -> None:
        self._cells[self._slot] += size
        if size < 0:
            self.freed -= size

    def room(self, wanted: int) -> int:
        """Say how much requests may hold now.

        Nothing shows how much of what they hold is allocated yet, so all of it must fit in what
        is free. Once it is allocated, that comes to half of what the models leave.
        """
        if wanted <= self._least or not self._read_memory:
            return self.limit
        if wanted > self._room or monotonic() > self._read_at + _READING_SECONDS:
            used, limit = self._read_memory()
            self._room, self._read_at = max(limit - used, self._least), monotonic()
        return min(self._room, self.limit)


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
            # Count before checking, so that two workers cannot both take the last of the budget.
            self._count(self.size + size)
            if (wanted := budget.used) <= (room := budget.room(wanted)):
                return
            others = wanted - self._counted
            self._count(self.size - size)
        if others:
            raise Overloaded(
                f"{what} needs about {_megabytes(size)} of memory, and other requests hold "
                f"{_megabytes(others)} of the {_megabytes(room)} "
                f"that requests may use ({_VARIABLE}); try again"
            )
        raise NoMemoryLeft(
            f"with {what}, this request needs about {_megabytes(wanted)} of memory, and the "
            f"container is so full that requests may use only {_megabytes(room)} ({_VARIABLE})"
        )

    def check_could_fit(self, size: int, what: str) -> None:
        if self.size + size > self.budget.limit:
            raise OverBudget(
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
