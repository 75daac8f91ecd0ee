"""Bound how many requests run and wait, and end each one that nobody waits for any more.

Models share the limits. While one model holds them all, another still gets its fair share, which
is the limit divided among the models that have requests. So a slow model delays only its callers.
"""

import math
from collections import deque
from collections.abc import Callable
from copy import copy
from time import monotonic
from typing import Any, TypeVar

import gevent
from gevent.event import Event

from sagemaker_tfs.errors import (
    Cancelled,
    DeadlineExceeded,
    Expired,
    Overloaded,
    ServingError,
    Unavailable,
)
from sagemaker_tfs.inference.context import QUEUE, RequestContext
from sagemaker_tfs.settings import OVERCOMMIT

_A = TypeVar("_A")
_T = TypeVar("_T")
# One timer looks over all the requests, which costs a quick one nothing.
_SWEEP_SECONDS = 0.2
_SHORTEST_PAUSE = 0.01  # so that deadlines that are close together share a sweep
_EARLY_SECONDS = 0.01  # an engine rounds a deadline down


class _Interrupted(BaseException):
    """Thrown into a request. Not an Exception, so that nothing on the way treats it as its own."""

    def __init__(self, error: ServingError) -> None:
        self.error = error


class Gate:
    def __init__(self, max_running: int, max_waiting: int, deadline_variable: str) -> None:
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._variable = deadline_variable
        self.running = 0  # with the work that goes on for requests that have ended
        self._waiting_for_loads = self._streams = 0
        # These are by model, and have no empty entries.
        self._running: dict[str, int] = {}
        self._waiting: dict[str, deque[Event]] = {}
        self._returning: dict[str, deque[Event]] = {}  # after a load, ahead of those that wait
        self._inside: dict[Any, RequestContext] = {}  # by greenlet
        self._loop = gevent.get_hub().loop
        self._timer = self._loop.timer(0)
        self._next_sweep = math.inf
        self._clients_checked = 0.0
        self.closes_at = math.inf

    @property
    def is_idle(self) -> bool:
        """Abandoned work has no client, so a stop need not wait for it."""
        return not self._inside and not self._streams

    def run(self, context: RequestContext, work: Callable[[_A], _T], argument: _A) -> _T:
        """Do the work in a slot. It is interrupted at its deadline, or when its client has gone."""
        if context.started > self.closes_at:
            raise Unavailable("the server is shutting down")
        current = self._watch(context)
        try:
            if self._may_run(context.queue):
                self._enter(context.queue)
            else:
                self._check_may_wait(context.queue)
                self._wait_for_slot(context, self._waiting)
            try:
                context.slots = self
                context.lap(QUEUE)
                if context.deadline <= context.mark:
                    raise Expired
                return work(argument)
            finally:
                context.when_settled(self._leave, context.queue)
        except (_Interrupted, DeadlineExceeded) as cause:
            raise self._worded(cause, context) from None
        finally:
            del self._inside[current]

    def within(self, context: RequestContext, work: Callable[[], _T]) -> _T:
        """Like `run`, for a stream that already has its slot."""
        current = self._watch(context)
        try:
            return work()
        except (_Interrupted, DeadlineExceeded) as cause:
            raise self._worded(cause, context) from None
        finally:
            del self._inside[current]

    def without_slot(self, context: RequestContext, wait: Callable[[], _T]) -> _T:
        """Give up the slot while waiting for something other than a model, such as its load."""
        if self._waiting_for_loads >= (most := self._max_running + self._max_waiting):
            raise Overloaded(f"the server is busy: {most} requests wait for loads; try again")
        self._waiting_for_loads += 1
        self._leave(model := context.queue)
        try:
            with context.memory.idle():
                result = wait()
            if self._may_run(model):
                self._enter(model)
            else:
                self._wait_for_slot(context, self._returning)
        except BaseException:
            self._enter(model)  # `run` will give this slot back.
            raise
        finally:
            self._waiting_for_loads -= 1
            context.lap(QUEUE)
        return result

    def begin_stream(self, context: RequestContext) -> None:
        """Count a streamed reply as running until `end_stream`."""
        self._streams += 1
        self._enter(context.queue)

    def end_stream(self, context: RequestContext) -> None:
        self._streams -= 1
        context.when_settled(self._leave, context.queue)

    def interrupt(self) -> None:
        """Give every unfinished request an error, instead of a connection that just ends."""
        error = "the server had to shut down before this finished"
        self._loop.run_callback(self._interrupt_where, lambda _: Unavailable(error))

    def sweep(self, now: float) -> None:
        """Only the loop may call this."""
        checks_clients = now - self._clients_checked >= _SWEEP_SECONDS - _SHORTEST_PAUSE
        if checks_clients:
            self._clients_checked = now

        def reason(context: RequestContext) -> ServingError | None:
            if now >= context.deadline:
                return self._expired(context)
            is_slow = now - context.started >= _SWEEP_SECONDS
            return Cancelled() if checks_clients and is_slow and context.client_has_gone() else None

        self._interrupt_where(reason)

    def _on_timer(self) -> None:
        self._next_sweep = math.inf
        self.sweep(monotonic())
        if self._inside:
            self._sweep_by(min(context.deadline for context in self._inside.values()))

    def _sweep_by(self, deadline: float) -> None:
        now = monotonic()
        pause = min(max(deadline - now, _SHORTEST_PAUSE), _SWEEP_SECONDS)
        if now + pause < self._next_sweep:
            self._next_sweep = now + pause
            self._timer.close()
            self._timer = self._loop.timer(pause)
            self._timer.start(self._on_timer, update=True)

    def _interrupt_where(self, reason: Callable[[RequestContext], ServingError | None]) -> None:
        # The latest first, so that a slot does not pass to a request that is about to end too.
        for greenlet in reversed(list(self._inside)):
            if greenlet in self._inside and (error := reason(context := self._inside[greenlet])):
                context.is_abandoned = True
                greenlet.throw(_Interrupted(error))

    def _expired(self, context: RequestContext) -> Expired:
        seconds = round(context.timeout, 1)
        return Expired(f"no answer within the deadline of {seconds:g} s ({self._variable})")

    def _watch(self, context: RequestContext) -> object:
        self._inside[current := gevent.getcurrent()] = context
        if context.deadline <= self._next_sweep:
            self._sweep_by(context.deadline)
        return current

    def _worded(
        self, cause: _Interrupted | DeadlineExceeded, context: RequestContext
    ) -> ServingError:
        if isinstance(cause, _Interrupted):
            return copy(cause.error)
        is_a_steps_own = context.remaining() > _EARLY_SECONDS  # such as a load's limit
        return copy(cause) if is_a_steps_own else self._expired(context)

    def _has_room(self, model: str, own: int, total: int, limit: int) -> bool:
        models = len(self._running) + (0 if model in self._running else 1)
        return total < limit or (own * models < limit and total < OVERCOMMIT * limit)

    def _may_run(self, model: str) -> bool:
        if self.running < self._max_running:
            return True
        return self._has_room(model, self._running.get(model, 0), self.running, self._max_running)

    def _check_may_wait(self, model: str) -> None:
        own, total = len(self._waiting.get(model, ())), sum(map(len, self._waiting.values()))
        if not self._has_room(model, own, total, self._max_waiting):
            raise Overloaded(
                f"the server is busy: {self.running} requests are running and "
                f"{total} are waiting (SAGEMAKER_TFS_MAX_WAITING_REQUESTS); try again"
            )

    def _enter(self, model: str) -> None:
        self.running += 1
        self._running[model] = self._running.get(model, 0) + 1

    def _leave(self, model: str) -> None:
        self.running -= 1
        if left := self._running.pop(model) - 1:
            self._running[model] = left
        while self._waiting or self._returning:
            # The slot passes to the model that has the fewest, and there to the first in line.
            model = min([*self._returning, *self._waiting], key=lambda m: self._running.get(m, 0))
            if not self._may_run(model):
                return
            queues = self._returning if model in self._returning else self._waiting
            turn = queues[model][0]
            _remove(queues, model, turn)
            self._enter(model)
            turn.set()

    def _wait_for_slot(self, context: RequestContext, queues: dict[str, deque[Event]]) -> None:
        model, turn = context.queue, Event()
        queues.setdefault(model, deque()).append(turn)
        try:
            with context.memory.idle():
                turn.wait()
        except BaseException:
            if turn.is_set():
                self._leave(model)
            else:
                _remove(queues, model, turn)
            raise
        finally:
            context.lap(QUEUE)


def _remove(queues: dict[str, deque[Event]], model: str, turn: Event) -> None:
    queues[model].remove(turn)
    if not queues[model]:
        del queues[model]
