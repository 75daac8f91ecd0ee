"""The one object that goes wherever a request does."""

from collections.abc import Callable
from time import monotonic

from sagemaker_tfs.budget import NO_BUDGET, Holding
from sagemaker_tfs.errors import Cancelled, Expired

STAGES = ("queue", "decode", "model", "encode")
QUEUE, DECODE, MODEL, ENCODE = range(len(STAGES))


class RequestContext:
    """A request's id, its deadline, the memory that it holds, and where its time went."""

    __slots__ = (
        "_afterwards",
        "_lingering",
        "_mark",
        "body_bytes",
        "deadline",
        "holding",
        "id",
        "is_abandoned",
        "model",
        "seconds",
        "started",
        "version",
    )

    def __init__(
        self,
        timeout: float,
        body_bytes: int = 0,
        started: float = 0.0,
        holding: Holding | None = None,
    ) -> None:
        self._mark = now = monotonic()
        self.id = ""  # as the reply and the log give it
        self.started = started or now  # when its first byte came
        self.deadline = now + timeout
        self.is_abandoned = False  # it has had its error, or its client has gone
        self.body_bytes = body_bytes
        self.holding = holding or Holding(NO_BUDGET)
        self.seconds = [0.0, 0.0, 0.0, 0.0]  # by stage
        self.model = self.version = ""  # set only to what is loaded, never to a client's text
        self._lingering = 0
        self._afterwards: tuple[Callable[[], object], ...] = ()

    def lap(self, stage: int, now: float | None = None) -> None:
        """Charge the time since the last lap to a stage."""
        now = now or monotonic()
        self.seconds[stage] += now - self._mark
        self._mark = now

    def remaining(self) -> float:
        return self.deadline - monotonic()

    def allow(self, seconds: float) -> None:
        """Start a new deadline, as each piece of a streamed reply does."""
        self.deadline = monotonic() + seconds

    def check(self) -> None:
        if monotonic() > self.deadline:
            raise Expired("the deadline has passed")
        if self.is_abandoned:
            raise Cancelled("the client has gone")

    def charge(self, size: int, what: str) -> None:
        self.holding.charge(size, what)

    def refund(self, size: int) -> None:
        self.holding.resize(self.holding.size - size)

    def linger(self) -> Callable[[], None]:
        """Say that work goes on which cannot be stopped. Call the result on the loop when it ends.

        Until then the request keeps its slot and its memory, even once it has been answered.
        """
        self._lingering += 1
        return self._settle

    def when_settled(self, action: Callable[[], object]) -> None:
        """Act as soon as no work lingers, which is nearly always at once."""
        if self._lingering:
            self._afterwards += (action,)
        else:
            action()

    def _settle(self) -> None:
        self._lingering -= 1
        if not self._lingering:
            actions, self._afterwards = self._afterwards, ()
            for action in actions:
                action()
