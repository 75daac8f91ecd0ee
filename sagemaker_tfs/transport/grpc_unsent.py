"""Count gRPC replies in the memory budget until their clients have taken them."""

from collections.abc import Callable, Iterator
from time import monotonic

import grpc

from sagemaker_tfs.budget import UNCOUNTED, Budget, Holding


class UnsentReplies:
    """grpcio's threads call this."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._since: dict[grpc.ServicerContext, float] = {}

    def until_the_end(self, call: grpc.ServicerContext, reply: bytes) -> bytes:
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
        """Or a client that never reads would keep its share for ever."""
        for call, since in self._since.copy().items():
            if monotonic() - since > seconds:
                call.cancel()

    def _hold(self, call: grpc.ServicerContext, reply: bytes) -> Callable[[], None]:
        holding = Holding(self._budget)
        holding.resize(2 * len(reply))  # grpcio keeps it, and a copy
        self._since[call] = monotonic()

        def release() -> None:
            del self._since[call]
            holding.release()

        return release
