"""Merge waiting predict calls into one, without changing any caller's answer."""

import math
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
from sagemaker_tfs.inference.batching_gain import Gain
from sagemaker_tfs.inference.context import MODEL, QUEUE, RequestContext
from sagemaker_tfs.inference.engine_client.call_limits import CallLimits
from sagemaker_tfs.inference.target import PredictCall, Prediction
from sagemaker_tfs.settings import Batching
from sagemaker_tfs.transport.greenlets import Greenlets
from sagemaker_tfs.transport.replies import as_serving_error

_Outcome = Prediction | Exception | None  # None: run this call on its own
_SMALL_BATCH_BYTES = 96 * 1024  # A call of this size is still sent from the loop.
_MOST_QUEUES = 1024  # Clients choose the shapes, so idle queues are dropped beyond this many.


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
    """The calls of one signature whose rows have the same shapes."""

    model: str
    max_rows: int  # 0 if they cannot be merged
    waiting: deque[_Waiting] = field(default_factory=deque)
    gain: Gain = field(default_factory=Gain)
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
        signature, is_auto = call.target.signature, self._settings.is_auto
        if (is_auto and signature.batching_obstacle) or call.unknown_fields:
            return self._client.predict(call, context)
        key, rows = _kind(call)
        queue = self._queues.get(key) or self._open(key, call)
        if not 0 < rows <= queue.max_rows or (is_auto and queue.gain.is_none(context.mark)):
            return self._client.predict(call, context)
        if not queue.running and not queue.waiting:
            return self._alone(queue, call, context, rows)
        if queue.rows + rows > self._settings.max_enqueued * queue.max_rows:
            raise Overloaded("the batch queue is full (SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES)")
        waiter = Waiter()
        waiting = _Waiting(call, context, rows, context.mark, waiter.switch)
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

    def may_merge(self, model: str) -> bool:
        """Say whether a call that came now would be likely to share a batch."""
        if not self._settings.is_auto:
            return True
        queues, now = [q for q in self._queues.values() if q.model == model], monotonic()
        return any(q.running for q in queues) and not any(q.gain.is_none(now) for q in queues)

    def _open(self, key: Hashable, call: PredictCall) -> _Queue:
        if len(self._queues) >= _MOST_QUEUES:
            self._queues = {k: q for k, q in self._queues.items() if q.running or q.waiting}
        queue = self._queues[key] = _Queue(call.target.model.name, _max_rows(call, self._settings))
        return queue

    def _alone(
        self, queue: _Queue, call: PredictCall, context: RequestContext, rows: int
    ) -> Prediction:
        """A call that finds its model idle waits for nothing."""
        self._observe(queue.model, rows)
        queue.running, since = 1, context.mark
        try:
            prediction = self._client.predict(call, context)
        finally:
            context.when_settled(self._finish, queue)
        queue.gain.record_alone(context.mark - since, rows)
        return prediction

    def _finish(self, queue: _Queue) -> None:
        queue.running -= 1
        if queue.waiting:
            self._dispatch(queue)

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
        entry = self._client.table().models.get(queue.model)
        engines = max(len(entry.engines), 1) if entry else 1
        while queue.waiting and queue.running < settings.threads * engines:
            wait = queue.waiting[0].since + settings.timeout_micros / 1e6 - monotonic()
            if queue.running >= engines and queue.rows < queue.max_rows and wait > 0:
                queue.timer = queue.timer or gevent.spawn_later(wait, self._on_timer, queue)
                return
            if batch := self._take(queue):
                queue.running += 1
                self._loop.run_callback(self._greenlets.start, partial(self._run, queue, batch))

    def _on_timer(self, queue: _Queue) -> None:
        queue.timer = None
        self._dispatch(queue)

    def _take(self, queue: _Queue) -> list[_Waiting]:
        batch: list[_Waiting] = []
        room, now = queue.max_rows, monotonic()
        while queue.waiting and queue.waiting[0].rows <= room:
            waiting = queue.waiting.popleft()
            waiting.is_taken = True
            waiting.context.lap(QUEUE)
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
            outcomes = self._merged(queue, batch, context)
        except Exception as error:
            # Unless the engine is at fault, one member may be: each then finds out alone.
            is_shared = len(batch) == 1 or isinstance(error, Unavailable | DeadlineExceeded)
            # The error is copied, since its traceback would keep this frame and the inputs.
            outcomes = [copy(as_serving_error(error)) if is_shared else None] * len(batch)
        context.memory.release()
        self._finish(queue)
        # Replies are delivered after the next batch is sent, so that the engine is kept busy.
        self._loop.run_callback(self._loop.run_callback, _deliver, batch, outcomes)

    def _merged(
        self, queue: _Queue, batch: list[_Waiting], context: RequestContext
    ) -> list[_Outcome]:
        call = batch[0].call
        rows = sum(counts := [waiting.rows for waiting in batch])
        self._observe(queue.model, rows)
        if len(batch) == 1:
            context.id = batch[0].context.id  # [traffic] replaces a retired version by this id.
            alone = self._client.predict(call, context)
            queue.gain.record_alone(context.mark - context.started, rows)
            batch[0].context.version = context.version or batch[0].context.version
            return [alone]
        inputs = {
            name: np.concatenate([w.call.inputs[name] for w in batch]) for name in call.inputs
        }
        # The version is named, so that members who asked for it by number get no other.
        target = call.target._replace(uri=call.target.uri.at(call.target.model.version))
        merged = self._client.predict(PredictCall(target, inputs, call.outputs), context)
        queue.gain.record_merged(context.mark - context.started, counts, context.mark)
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
    """Return what a call must share with others to merge, and its rows: 0 if it has none."""
    _, model, signature = call.target
    key: tuple[Hashable, ...] = (model.name, model.serial, signature.name, call.outputs)
    rows = None
    for name in signature.inputs:
        if (array := call.inputs.get(name)) is not None:
            if not (shape := array.shape) or rows not in (None, shape[0]):
                return None, 0
            key, rows = (*key, name, array.dtype, shape[1:]), shape[0]
    return key, rows or 0


def _max_rows(call: PredictCall, settings: Batching) -> int:
    """Return how many rows like this call's may run together."""
    _, model, signature = call.target
    if (
        not signature.has_batch_dimension
        or signature.name in model.stateful  # A failed batch is run again in parts.
        or model.engine_batches  # The request would wait a second time.
    ):
        return 0
    row_bytes = 1
    for name, spec in signature.inputs.items():
        array = call.inputs.get(name)
        # The proof is for the declared shapes.
        if settings.is_auto and (array is None or not spec.fits(array.shape)):
            return 0
        if array is not None:
            # With a lower rank than the declared one, the first dimension may not be the batch.
            if array.ndim < len(spec.shape or (-1,)):
                return 0
            row_bytes += array.itemsize * math.prod(array.shape[1:])
    return max(settings.max_rows, min(settings.max_small_rows, _SMALL_BATCH_BYTES // row_bytes))


def _deliver(batch: list[_Waiting], outcomes: list[_Outcome]) -> None:
    for waiting, outcome in zip(batch, outcomes, strict=True):
        waiting.on_done(outcome)
