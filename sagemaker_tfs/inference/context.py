"""The one object that goes wherever a request does."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from time import monotonic
from typing import Protocol, TypeVar

import gevent

from sagemaker_tfs.budget import NO_BUDGET, UNCOUNTED, Reservation
from sagemaker_tfs.errors import Cancelled, Expired
from sagemaker_tfs.models.names import ModelRef

_REPLY_COPIES = 4  # of an engine's reply: the engine's, its pieces, the whole, and the arrays
STAGES = ("queue", "decode", "model", "encode")
QUEUE, DECODE, MODEL, ENCODE = range(len(STAGES))
_T = TypeVar("_T")


class Slots(Protocol):
    def without_slot(self, context: "RequestContext", wait: Callable[[], _T]) -> _T: ...


class RequestContext:
    """A request's id, its deadline, the memory that it holds, and where its time went."""

    id = ""  # as the reply and the log give it
    # These are set only to what is loaded, never to a client's text.
    model = version = tfs_method = ""
    reply_attributes = ""  # the reply's X-Amzn-SageMaker-Custom-Attributes, unless it has its own
    picked: tuple[ModelRef, int] | None = None  # the model that it named, and the version it got
    is_abandoned = False  # it has had its error, or its client has gone
    # A request in a script takes memory without waiting, since holders may need that script.
    is_in_script = False
    slots: Slots | None = None  # once it holds one
    queue = ""  # the model whose share of the slots it counts towards
    is_use = True  # Merely describing a model must not keep it loaded.
    is_nested = False  # a script's call, on behalf of another request
    pins: Mapping[Hashable, Callable[[], None]] = {}  # on models, each with its release
    _references = 0
    _afterwards: tuple[Callable[[], object], ...] = ()

    def __init__(
        self,
        timeout: float,
        body_bytes: int = 0,
        started: float = 0.0,
        memory: Reservation | None = None,
        client_has_gone: Callable[[], bool] = lambda: False,
    ) -> None:
        self.mark = now = monotonic()  # when the last stage ended
        self.started = started or now  # when its first byte came
        self.timeout = timeout
        self.memory = memory = memory or Reservation(NO_BUDGET)
        self.deadline = now + timeout - memory.waited
        self.client_has_gone = client_has_gone
        self.body_bytes = body_bytes
        self.seconds = [memory.waited, 0.0, 0.0, 0.0]  # by stage

    def lap(self, stage: int) -> None:
        """Add the time since the last lap to a stage."""
        self.seconds[stage] += (now := monotonic()) - self.mark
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
        if self.is_in_script:
            self.reserve(self.memory.charged + size, what)
        self.memory.charge(size, what)

    def refund(self, size: int) -> None:
        self.memory.charged -= size

    def reserve(self, size: int, what: str) -> None:
        """Make the reservation at least `size`. Outside a script, only the loop may call this."""
        memory = self.memory
        if size <= memory.size:
            return
        if self.is_in_script:
            memory.budget.check_limit(size, what)
            memory.force(size)
            return
        before = memory.waited
        try:
            memory.wait_for(size, what, gevent.sleep, has_slot=True)
        finally:
            self.seconds[QUEUE] += memory.waited - before
            self.mark += memory.waited - before

    def expect_reply(self, size: int) -> None:
        """Make room before the model runs. The size is a guess, so it never causes a refusal."""
        self.reserve(min(_REPLY_COPIES * size, self.memory.budget.limit), "the model's output")

    def admit_reply(self, size: int) -> None:
        """The engine has made the reply already, so waiting for room would save no memory."""
        if (size := _REPLY_COPIES * size) > UNCOUNTED:
            self.memory.budget.check_limit(size, "the model's output")
            self.memory.force(size)

    def without_slot(self, wait: Callable[[], _T]) -> _T:
        """Hold no slot during a wait for something other than a model."""
        return self.slots.without_slot(self, wait) if self.slots else wait()

    def retain(self) -> Callable[[], None]:
        """Say that work goes on which cannot be stopped. Call the result on the loop when it ends.

        Until then the request keeps its slot and its memory, even once it has been answered.
        """
        self._references += 1
        return self._settle

    def when_settled(self, action: Callable[..., object], *arguments: object) -> None:
        """Act as soon as no work retains the request, which is nearly always at once."""
        if self._references:
            self._afterwards += (partial(action, *arguments),)
        else:
            action(*arguments)

    def end(self) -> None:
        """Give its memory and its models back. Whoever sends the reply counts that."""
        if self._references or self.memory.size > UNCOUNTED:
            self.when_settled(self.memory.release)
        if self.pins:
            releases, self.pins = self.pins.values(), {}
            for release in releases:
                self.when_settled(release)

    def _settle(self) -> None:
        self._references -= 1
        if not self._references:
            actions, self._afterwards = self._afterwards, ()
            for action in actions:
                action()
