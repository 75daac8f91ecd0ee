"""Merge waiting predict calls into one, without changing any caller's answer."""

from collections import deque
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import gevent
import numpy as np
from gevent.hub import Waiter

from sagemaker_tfs.budget import Reservation
from sagemaker_tfs.errors import DeadlineExceeded, Expired, Overloaded, Unavailable
from sagemaker_tfs.inference.context import MODEL, QUEUE, RequestContext
from sagemaker_tfs.inference.engine_client.call_limits import CallLimits
from sagemaker_tfs.inference.target import PredictCall, Prediction
from sagemaker_tfs.settings import Batching
from sagemaker_tfs.transport.greenlets import Greenlets
from sagemaker_tfs.transport.replies import as_serving_error

_Outcome = Prediction | Exception | None  # None: run this call on its own


@dataclass(slots=True, eq=False)
class _Waiting:
    call: PredictCall
    context: RequestContext
    rows: int
    since: float
    on_done: Callable[[_Outcome], object]  # which only the loop may call
    is_taken: bool = False


@dataclass(slots=True)
class _Queue:
    key: Hashable
    engines: int
    waiting: deque[_Waiting] = field(default_factory=deque)
    rows: int = 0
    running: int = 0
    timer: Any = None
    is_due: bool = False


class Batcher:
    def __init__(self, client: CallLimits, settings: Batching, observe: Callable[[str, int], None]):
        self._client = client
        self._settings = settings
        self._observe = observe
        self._loop = gevent.get_hub().loop
        self._greenlets = Greenlets()
        self._queues: dict[Hashable, _Queue] = {}

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction:
        key, rows = _kind(call)
        if not 0 < rows <= self._settings.max_rows:
            return self._client.predict(call, context)
        if (queue := self._queues.get(key)) is None:
            engines = self._client.table().find(call.target.uri.model).engines
            queue = self._queues[key] = _Queue(key, max(len(engines), 1))
        if queue.rows + rows > self._settings.max_enqueued * self._settings.max_rows:
            raise Overloaded("the batch queue is full (SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES)")
        waiter = Waiter()
        waiting = _Waiting(call, context, rows, monotonic(), waiter.switch)
        queue.waiting.append(waiting)
        queue.rows += rows
        if not queue.is_due:  # Waiting for the loop's turn to end lets this turn's requests merge.
            queue.is_due = True
            self._loop.run_callback(self._dispatch, queue)
        try:
            outcome: _Outcome = waiter.get()
        except BaseException:
            self._withdraw(queue, waiting)
            raise
        context.lap(MODEL)
        if isinstance(outcome, Exception):
            raise copy(outcome)  # One shared error would gather every member's frames.
        return outcome or self._client.predict(call, context)

    def _withdraw(self, queue: _Queue, waiting: _Waiting) -> None:
        if waiting.is_taken:  # the others still need its batch
            settle = waiting.context.retain()
            waiting.on_done = lambda _: settle()
        else:
            queue.waiting.remove(waiting)
            queue.rows -= waiting.rows
        waiting.context.lap(MODEL if waiting.is_taken else QUEUE)

    def _dispatch(self, queue: _Queue) -> None:
        settings, queue.is_due = self._settings, False
        while queue.waiting and queue.running < settings.threads * queue.engines:
            wait = queue.waiting[0].since + settings.timeout_micros / 1e6 - monotonic()
            if queue.running >= queue.engines and queue.rows < settings.max_rows and wait > 0:
                queue.timer = queue.timer or gevent.spawn_later(wait, self._on_timer, queue)
                return
            if batch := self._take(queue):
                queue.running += 1
                self._loop.run_callback(self._greenlets.start, partial(self._run, queue, batch))
        if not queue.waiting and not queue.running and self._queues.get(queue.key) is queue:
            del self._queues[queue.key]

    def _on_timer(self, queue: _Queue) -> None:
        queue.timer = None
        self._dispatch(queue)

    def _take(self, queue: _Queue) -> list[_Waiting]:
        batch: list[_Waiting] = []
        room, now = self._settings.max_rows, monotonic()
        while queue.waiting and queue.waiting[0].rows <= room:
            waiting = queue.waiting.popleft()
            waiting.is_taken = True
            waiting.context.lap(QUEUE, now)
            queue.rows -= waiting.rows
            if waiting.context.deadline <= now:
                self._loop.run_callback(_deliver, [waiting], [Expired()])
            else:
                room -= waiting.rows
                batch.append(waiting)
        return batch

    def _run(self, queue: _Queue, batch: list[_Waiting]) -> None:
        timeout = max([waiting.context.deadline for waiting in batch]) - monotonic()
        context = RequestContext(timeout, memory=Reservation(batch[0].context.memory.budget))
        outcomes: list[_Outcome]
        try:
            outcomes = self._merged(batch, context)
        except Exception as error:
            # Unless the engine is at fault, one member may be: each then finds out alone.
            is_shared = len(batch) == 1 or isinstance(error, Unavailable | DeadlineExceeded)
            # The error is copied, since its traceback would keep this frame and the inputs.
            outcomes = [copy(as_serving_error(error)) if is_shared else None] * len(batch)
        context.memory.release()
        queue.running -= 1
        self._dispatch(queue)
        # Replies are delivered after the next batch is sent, so that the engine is kept busy.
        self._loop.run_callback(self._loop.run_callback, _deliver, batch, outcomes)

    def _merged(self, batch: list[_Waiting], context: RequestContext) -> list[_Outcome]:
        call = batch[0].call
        rows = sum([waiting.rows for waiting in batch])
        self._observe(call.target.model.name, rows)
        if len(batch) == 1:
            context.id = batch[0].context.id  # [traffic] replaces a retired version by this id.
            alone = self._client.predict(call, context)
            batch[0].context.version = context.version or batch[0].context.version
            return [alone]
        inputs = {
            name: np.concatenate([w.call.inputs[name] for w in batch]) for name in call.inputs
        }
        # The version is named, so that members who asked for it by number get no other.
        target = call.target._replace(uri=call.target.uri.at(call.target.model.version))
        merged = self._client.predict(PredictCall(target, inputs, call.outputs), context)
        outputs = merged.outputs.items()
        if any(array.shape[:1] != (rows,) for _, array in outputs):
            return [None] * len(batch)
        parts: list[_Outcome] = []
        end = 0
        for waiting in batch:
            own = slice(end, end := end + waiting.rows)
            parts.append(Prediction({name: array[own] for name, array in outputs}, merged.version))
        return parts


def _kind(call: PredictCall) -> tuple[Hashable, int]:
    """Return what a call must share with others to merge, and its rows: 0 if it cannot merge."""
    _, model, signature = call.target
    if (
        not signature.has_batch_dimension
        or signature.name in model.stateful  # a failed batch is run again in parts
        or model.engine_batches  # the request would wait a second time
        or call.unknown_fields
    ):
        return None, 0
    key: tuple[Hashable, ...] = (signature, call.outputs)
    rows = None
    for name, spec in signature.inputs.items():
        if (array := call.inputs.get(name)) is not None:
            shape = array.shape
            # With a lower rank than the declared one, the first dimension may not be the batch.
            if len(shape) < len(spec.shape or (-1,)) or rows not in (None, shape[0]):
                return None, 0
            key, rows = (*key, name, array.dtype, shape[1:]), shape[0]
    return key, rows or 0


def _deliver(batch: list[_Waiting], outcomes: list[_Outcome]) -> None:
    for waiting, outcome in zip(batch, outcomes, strict=True):
        waiting.on_done(outcome)
