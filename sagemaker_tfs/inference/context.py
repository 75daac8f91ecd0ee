"""The one object that goes wherever a request does."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from time import monotonic
from typing import Protocol, TypeVar

from sagemaker_tfs.budget import NO_BUDGET, TOO_SMALL_TO_COUNT, UNCOUNTED, Holding
from sagemaker_tfs.errors import Cancelled, Expired
from sagemaker_tfs.models.names import ModelRef

_REPLY_COPIES = 3  # of an engine's reply: its pieces, the whole, and what is read from that
STAGES = ("queue", "decode", "model", "encode")
QUEUE, DECODE, MODEL, ENCODE = range(len(STAGES))
_T = TypeVar("_T")


class Slots(Protocol):
    def aside(self, context: "RequestContext", wait: Callable[[], _T]) -> _T: ...


class RequestContext:
    """A request's id, its deadline, the memory that it holds, and where its time went."""

    id = ""  # as the reply and the log give it
    # These are set only to what is loaded, never to a client's text.
    model = version = tfs_method = ""
    reply_attributes = ""  # the reply's X-Amzn-SageMaker-Custom-Attributes, unless it has its own
    picked: tuple[ModelRef, int] | None = None  # the model that it named, and the version it got
    is_abandoned = False  # it has had its error, or its client has gone
    has_changed_state = False  # of a model, so it must not be told to try again
    slots: Slots | None = None  # once it holds one
    is_nested = False  # a script's call, on behalf of another request
    pins: Mapping[Hashable, Callable[[], None]] = {}  # on models, each with its release
    _lingering = 0
    _afterwards: tuple[Callable[[], object], ...] = ()

    def __init__(
        self,
        timeout: float,
        body_bytes: int = 0,
        started: float = 0.0,
        holding: Holding | None = None,
        client_has_gone: Callable[[], bool] = lambda: False,
    ) -> None:
        self.mark = now = monotonic()  # when the last stage ended
        self.started = started or now  # when its first byte came
        self.timeout = timeout
        self.deadline = now + timeout
        self.client_has_gone = client_has_gone
        self.body_bytes = body_bytes
        self.holding = holding or Holding(NO_BUDGET)
        self.seconds = [0.0, 0.0, 0.0, 0.0]  # by stage

    def lap(self, stage: int, now: float | None = None) -> None:
        """Charge the time since the last lap to a stage."""
        now = now or monotonic()
        self.seconds[stage] += now - self.mark
        self.mark = now

    def remaining(self) -> float:
        return self.deadline - monotonic()

    def allow(self, seconds: float) -> None:
        """Start a new deadline, as each piece of a streamed reply does."""
        self.deadline = monotonic() + seconds

    def check(self) -> None:
        if monotonic() > self.deadline:
            raise Expired
        if self.is_abandoned:
            raise Cancelled

    def charge(self, size: int, what: str) -> None:
        if self.has_changed_state:
            self.holding.check_could_fit(size, what)
            self.holding.resize(self.holding.size + size)
        else:
            self.holding.charge(size, what)

    def admit_reply(self, size: int) -> None:
        if size > TOO_SMALL_TO_COUNT:
            self.charge(_REPLY_COPIES * size, "the model's output")

    def refund(self, size: int) -> None:
        self.holding.resize(self.holding.size - size)

    def aside(self, wait: Callable[[], _T]) -> _T:
        """Hold no slot during a wait for something other than a model."""
        return self.slots.aside(self, wait) if self.slots else wait()

    def linger(self) -> Callable[[], None]:
        """Say that work goes on which cannot be stopped. Call the result on the loop when it ends.

        Until then the request keeps its slot and its memory, even once it has been answered.
        """
        self._lingering += 1
        return self._settle

    def when_settled(self, action: Callable[..., object], *arguments: object) -> None:
        """Act as soon as no work lingers, which is nearly always at once."""
        if self._lingering:
            self._afterwards += (partial(action, *arguments),)
        else:
            action(*arguments)

    def end(self) -> None:
        """Give its memory and its models back. Whoever sends the reply counts that."""
        if self._lingering or self.holding.size > UNCOUNTED:
            self.when_settled(self.holding.release)
        if self.pins:
            releases, self.pins = self.pins.values(), {}
            for release in releases:
                self.when_settled(release)

    def _settle(self) -> None:
        self._lingering -= 1
        if not self._lingering:
            actions, self._afterwards = self._afterwards, ()
            for action in actions:
                action()
