"""One budget for the memory that requests hold, on every protocol and in every worker.

A request reserves once, before its body is read: the body's size times its format's factor. It
needs more only where its data expands. Requests get room in the order in which they asked for it.

Requests that hold memory may all be waiting for more, so one of them may overdraw the budget while
no other is at work. The others have then used little of their reservations.

A modest request need not wait behind large or slow ones. Each worker has a small reserve beside the
budget, of which one owner, such as a model, may take half of what the others have left.
"""

import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, MutableSequence
from contextlib import contextmanager
from time import monotonic, monotonic_ns
from typing import Protocol

from sagemaker_tfs.errors import Expired, Overloaded, TooLarge
from sagemaker_tfs.resources import Memory

_MEGABYTE = 1024 * 1024
# A tensor is held this many times at once: in the body, in the call to the engine, in the engine,
# and in a reply of the same size.
COPIES = 8
# A reservation up to this size is not counted, since the limit on requests bounds the total. Small
# requests are thus still served when large ones have used up the budget.
UNCOUNTED = 512 * 1024
TOO_SMALL_TO_COUNT = 4096  # a step that takes no more than this need not charge for it
CELLS_PER_ROW = 3
_HELD, _IDLE, _FIRST_TICKET = range(CELLS_PER_ROW)
_VARIABLE = "SAGEMAKER_TFS_REQUEST_MEMORY_MB"
# Requests always get this share of the budget. A multi-model endpoint keeps it free of models.
_LEAST_SHARE = 0.2
_RESERVE_SHARE = 0.25  # for all rows together, half of which are for the calls of scripts
_READING_SECONDS = 0.1
_POLL_SECONDS, _LONGEST_POLL = 0.002, 0.1


class OverBudget(TooLarge):
    """The request would not fit even if it were alone."""


class NoMemoryLeft(OverBudget, MemoryError):
    """The request would fit if the models took less, so a multi-model endpoint answers 507."""


class MustWait(Overloaded):
    """A charge does not fit yet. Its step is run again once `size` bytes have been reserved."""

    def __init__(self, size: int, what: str) -> None:
        super().__init__(f"there is no room for {what} yet ({_VARIABLE}); try again")
        self.size, self.what = size, what


class Meter(Protocol):
    """Tracks a request's memory and cancellation. Its context is one. Any thread may call it."""

    def charge(self, size: int, what: str) -> None:
        """Call this before data expands by `size` bytes. It raises if they cannot be had."""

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
    """Each worker writes only its own row of cells, so a dead one can leave no lock held."""

    def __init__(
        self,
        limit: int,
        cells: MutableSequence[int] | memoryview | None = None,
        row: int = 0,
        first_peer: int = 0,
        read_container: Callable[[], Memory] | None = None,
        read_server: Callable[[], Memory] | None = None,
    ) -> None:
        """Requests never wait for those in the rows before `first_peer`, which may wait for them.

        The budget shrinks below its limit as the container, or the server's own limit, fills.
        """
        self.limit = limit
        self.lock = threading.Lock()
        self.freed = 0  # bytes that this worker has freed and not yet returned to the system
        self.tickets: list[int] = []  # of the requests that wait in this row, in order
        self._cells = [0] * CELLS_PER_ROW if cells is None else cells
        self.reserve = int(limit * _RESERVE_SHARE) * CELLS_PER_ROW // len(self._cells)
        self._lent: dict[Hashable, int] = {}  # from the reserve, by owner
        self._own, self._peers = row * CELLS_PER_ROW, first_peer * CELLS_PER_ROW
        self._read_container = read_container
        self._readers = [read for read in (read_container, read_server) if read]
        self._room, self._read_at = limit, -math.inf
        for column in range(CELLS_PER_ROW):  # A worker that died may have left its counts here.
            self._cells[self._own + column] = 0

    @property
    def used(self) -> int:
        return sum(self._cells[_HELD::CELLS_PER_ROW])

    @property
    def has_waiters(self) -> bool:
        return any(self._cells[_FIRST_TICKET::CELLS_PER_ROW])

    def of_peers(self, column: int) -> MutableSequence[int] | memoryview:
        return self._cells[self._peers + column :: CELLS_PER_ROW]

    def add(self, column: int, size: int) -> None:
        self._cells[self._own + column] += size

    def lend(self, owner: Hashable, size: int) -> bool:
        """Take more from the reserve, if the owner's share allows it. A negative size repays."""
        own = self._lent.pop(owner, 0)
        if is_granted := size <= 0 or 2 * (own + size) + sum(self._lent.values()) <= self.reserve:
            own += size
        if own:
            self._lent[owner] = own
        return is_granted

    def publish_tickets(self) -> None:
        self._cells[self._own + _FIRST_TICKET] = self.tickets[0] if self.tickets else 0

    def has_room_for(self, total: int) -> bool:
        """Nothing shows how much of what requests hold is allocated, so it must all be free."""
        if total <= self.limit * _LEAST_SHARE:
            return True
        if self._readers and monotonic() > self._read_at + _READING_SECONDS:
            readings = [read() for read in self._readers]
            self._room = min(memory.limit - memory.used for memory in readings)
            self._read_at = monotonic()
        return total <= self.limit and (not self._readers or total <= self._room)

    def check_limit(self, size: int, what: str) -> None:
        if size > self.limit:
            raise OverBudget(
                f"with {what}, this request needs about {_megabytes(size)} of memory, "
                f"and all requests together may use {_megabytes(self.limit)} ({_VARIABLE})"
            )

    def check_container(self, size: int, what: str) -> None:
        if self._read_container:
            used, limit = self._read_container()
            if size > (room := max(limit - used, int(self.limit * _LEAST_SHARE))):
                raise NoMemoryLeft(
                    f"with {what}, this request needs about {_megabytes(size)} of memory, and the "
                    f"container is so full that requests may use only {_megabytes(room)} "
                    f"({_VARIABLE})"
                )


NO_BUDGET = Budget(sys.maxsize)


class Reservation:
    """What one request holds of a budget. It only grows, until it is released."""

    __slots__ = (
        "_is_idle",
        "_lent",
        "_overdrew",
        "_ticket",
        "budget",
        "charged",
        "owner",
        "size",
        "waited",
    )

    def __init__(self, budget: Budget, size: int = 0, owner: Hashable = None) -> None:
        """A `size` is taken at once, so it is for a small request, or for memory that exists."""
        self.budget = budget
        self.charged = size  # how much of the reservation is spoken for
        self.waited = 0.0  # seconds
        self.owner = owner
        self.size = self._ticket = self._lent = 0
        self._is_idle = self._overdrew = False
        if size:
            self.force(size)

    def wait_for(
        self, size: int, what: str, pause: Callable[[float], object], has_slot: bool = False
    ) -> None:
        """Grow to `size` when there is room. `pause` sleeps, and raises to end the wait.

        Only a request that has a slot may overdraw, since one that has none may go on to wait.
        """
        if self._try_grow(size, what, has_slot):
            return
        budget, since = self.budget, monotonic()
        with budget.lock:
            budget.tickets.append(self._ticket)
            budget.tickets.sort()
            budget.publish_tickets()
            self._set(self.size, is_idle=True)
        try:
            # Workers cannot wake each other, so they poll. The first in line polls most often.
            while not self._try_grow(size, what, has_slot):
                place = budget.tickets.index(self._ticket) + 1
                pause(min(place * _POLL_SECONDS, _LONGEST_POLL))
        finally:
            self.waited += monotonic() - since
            with budget.lock:
                budget.tickets.remove(self._ticket)
                budget.publish_tickets()
                self._set(self.size, is_idle=False)

    def charge(self, size: int, what: str) -> None:
        """This never waits, since it runs in a thread that the holders of memory may need."""
        if not self._try_grow(total := self.charged + size, what, has_slot=True):
            raise MustWait(total, what)
        self.charged = total

    def force(self, size: int) -> None:
        """Grow to `size` whether there is room or not."""
        if size > UNCOUNTED:
            with self.budget.lock:
                self._set(max(size, self.size), self._is_idle)
        elif size > self.size:
            self.size = size

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Wait for something that a request may hold which is itself waiting for memory."""
        if self.size <= UNCOUNTED:
            yield
            return
        with self.budget.lock:  # Overdrafts would pile up if each let the next one in.
            self._set(self.size, is_idle=not self._overdrew)
        try:
            yield
        finally:
            with self.budget.lock:
                self._set(self.size, is_idle=False)

    def release(self) -> None:
        if self.size > UNCOUNTED:
            with self.budget.lock:
                self.budget.freed += self.size
                self._set(0, is_idle=False)
                self.budget.lend(self.owner, -self._lent)
                self._lent = 0

    def _try_grow(self, size: int, what: str, has_slot: bool) -> bool:
        budget = self.budget
        if size <= self.size:
            return True
        if size <= UNCOUNTED:
            self.size = size
            return True
        budget.check_limit(size, what)
        with budget.lock:
            ticket = self._ticket = self._ticket or monotonic_ns()
            before, is_granted = (self.size, self._is_idle), False
            # Counting comes before checking, so that two workers cannot both take the last room.
            self._set(size, is_idle=False)
            try:
                is_first = not any(0 < other < ticket for other in budget.of_peers(_FIRST_TICKET))
                others = sum(budget.of_peers(_HELD)) - size
                if has_slot:
                    is_alone = others == sum(budget.of_peers(_IDLE))
                else:
                    is_alone = is_first and not others
                if is_first and budget.has_room_for(budget.used):
                    is_granted = True
                elif is_alone:
                    budget.check_container(size, what)
                    is_granted, self._overdrew = True, others > 0
            finally:
                if not is_granted:
                    self._set(*before)
            if not is_granted and (is_granted := budget.lend(self.owner, size - self._lent)):
                self._set(0, is_idle=False)
                self.size = self._lent = size
            return is_granted

    def _set(self, size: int, is_idle: bool) -> None:
        free = max(self._lent, UNCOUNTED)
        old, new = (each if each > free else 0 for each in (self.size, size))
        self.budget.add(_IDLE, (new if is_idle else 0) - (old if self._is_idle else 0))
        self.budget.add(_HELD, new - old)
        self.size, self._is_idle = size, is_idle


def no_room_in_time(timeout: float) -> Expired:
    return Expired(
        f"other requests left no memory for this one ({_VARIABLE}) within the deadline of "
        f"{timeout:g} s (SAGEMAKER_TFS_TIMEOUT_SECONDS)"
    )


def _megabytes(size: int) -> str:
    return f"{size / _MEGABYTE:,.1f} MB"
