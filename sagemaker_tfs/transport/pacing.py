"""Keep clients that do not back off from spending the loop's time on their refusals."""

from collections.abc import Callable
from time import monotonic

_REFUSALS_A_SECOND = 200
_BURST = 400
_LONGEST_PAUSE = 1.0  # what Retry-After asks for, so a client that obeys it is not held
_LATE_SECONDS = 0.05
_MOST_PAUSES = 5


class Pacer:
    def __init__(
        self, sleep: Callable[[float], object], clock: Callable[[], float] = monotonic
    ) -> None:
        self._sleep = sleep
        self._clock = clock
        self._next_turn = float("-inf")

    def refuse(self, send: Callable[[], None], client_stays: bool) -> None:
        """Send a refusal, and hold its connection for a while if refusals come too fast.

        A client that reconnects for each request can be held only before it has its reply.
        """
        now = self._clock()
        turn = max(self._next_turn, now - _BURST / _REFUSALS_A_SECOND) + 1 / _REFUSALS_A_SECOND
        self._next_turn = min(turn, now + _LONGEST_PAUSE)
        pause = self._next_turn - now
        if pause > 0 and not client_stays:
            self._hold(pause)
        send()
        if pause > 0 and client_stays:
            self._hold(pause)

    def _hold(self, pause: float) -> None:
        """Waking late means that the loop cannot afford even this many refusals."""
        for _ in range(_MOST_PAUSES):
            due = self._clock() + pause
            self._sleep(pause)
            if self._clock() < due + _LATE_SECONDS:
                return
