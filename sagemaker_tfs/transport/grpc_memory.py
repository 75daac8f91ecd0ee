"""Count gRPC messages in the memory budget, from their arrival until their replies have left.

grpcio shows a message's size only once it has read all of it, and small calls must not wait for
room. So only a few messages are read at a time, and one that has no room yet waits on disk.
"""

import threading
import time
from collections.abc import Callable, Iterator
from time import monotonic

import grpc
import psutil

from sagemaker_tfs.budget import COPIES, UNCOUNTED, Budget, Reservation, no_room_in_time
from sagemaker_tfs.errors import Cancelled
from sagemaker_tfs.transport.spool import Spool

_LIKELY_READ_BYTES = 32 << 20  # Unread messages have no reservation, so they must fit the reserve.
_STALL_SECONDS, _PROGRESS_BYTES = 0.25, 1 << 20


class Readers:
    """A semaphore that takes its permits back from reads whose clients send nothing."""

    def __init__(self, permits: int) -> None:
        self._permits = permits
        self._changed = threading.Condition(threading.Lock())
        self._holders: dict[object, bool] = {}  # each with whether it waits for its client
        self._seen: dict[object, bool] = {}
        self._resident, self._next_look = 0, 0.0

    def acquire(self, holder: object) -> None:
        with self._changed:
            while len(self._holders) >= self._permits:
                if not self._changed.wait(_STALL_SECONDS) and monotonic() >= self._next_look:
                    self._revoke_if_stalled()
            self._holders[holder] = True

    def has_read(self, holder: object) -> None:
        with self._changed:
            self._holders[holder] = False

    def release(self, holder: object) -> None:
        with self._changed:
            self._holders.pop(holder, None)
            self._changed.notify()

    def _revoke_if_stalled(self) -> None:
        """grpcio does not show a read's progress, but the process's memory does."""
        resident = psutil.Process().memory_info().rss
        if self._holders == self._seen and resident < self._resident + _PROGRESS_BYTES:
            self._holders = {holder: False for holder, waits in self._seen.items() if not waits}
            self._changed.notify(self._permits)
        self._seen, self._resident = self._holders.copy(), resident
        self._next_look = monotonic() + _STALL_SECONDS


class GrpcMemory:
    """grpcio's threads call this."""

    def __init__(self, budget: Budget, timeout: float) -> None:
        self.budget = budget
        self._timeout = timeout
        # A stream may rightly be silent, which must not hold up other calls.
        permits = max(budget.reserve // _LIKELY_READ_BYTES, 2)
        self.unary_readers, self.stream_readers = Readers(permits), Readers(permits)
        self._unsent_since: dict[grpc.ServicerContext, float] = {}

    def receive(
        self,
        requests: Iterator[bytes],
        call: grpc.ServicerContext,
        memory: Reservation,
        readers: Readers | None,
    ) -> bytes | None:
        """Return the call's next message once `memory` covers it, or None at the end."""
        data: bytes | None = None
        spool: Spool | None = None
        deadline = 0.0

        def pause(seconds: float) -> None:
            nonlocal data, spool, deadline
            if data is not None:
                deadline = monotonic() + self._timeout
                (spool := Spool()).write(data)
                data = None
                if readers:
                    readers.release(memory)
            if not call.is_active():
                raise Cancelled
            if monotonic() > deadline:
                raise no_room_in_time(self._timeout)
            time.sleep(seconds)

        if readers:
            readers.acquire(memory)
        try:
            if (data := next(requests, None)) is None:
                return None
            if len(data) * COPIES > UNCOUNTED:
                memory.owner = call.peer()  # Its model is not known until it has been parsed.
                if readers:
                    readers.has_read(memory)
            memory.wait_for(len(data) * COPIES, "the request", pause)
            memory.charged = memory.size
            return spool.read() if spool else data
        finally:
            if readers:
                readers.release(memory)
            if spool:
                spool.close()

    def until_sent(self, call: grpc.ServicerContext, reply: bytes) -> bytes:
        if len(reply) > UNCOUNTED and not call.add_callback(release := self._hold(call, reply)):
            release()
        return reply

    def each_until_sent(
        self, call: grpc.ServicerContext, replies: Iterator[bytes]
    ) -> Iterator[bytes]:
        for reply in replies:
            release = self._hold(call, reply)
            try:
                yield reply
            finally:
                release()

    def cut_off_after(self, seconds: float) -> None:
        """A client that never reads its reply would otherwise keep its share for ever."""
        for call, since in self._unsent_since.copy().items():
            if monotonic() - since > seconds:
                call.cancel()

    def _hold(self, call: grpc.ServicerContext, reply: bytes) -> Callable[[], None]:
        memory = Reservation(self.budget, 2 * len(reply))  # grpcio keeps it, and a copy.
        self._unsent_since[call] = monotonic()

        def release() -> None:
            del self._unsent_since[call]
            memory.release()

        return release
