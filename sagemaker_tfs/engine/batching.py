"""TF Serving's batching of graph runs, with its refusals."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from sagemaker_tfs.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidInput,
    Overloaded,
    Unavailable,
)
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.dtypes import Array

Feeds = Mapping[str, Array]
Run = Callable[[Feeds, Sequence[str], float], list[Array]]
_DIFFERENT_SHAPES = "tensors have different shapes and padding is turned off"


@dataclass
class _Batch:
    members: list[Feeds] = field(default_factory=list)
    rows: int = 0
    deadline: float = 0.0
    is_spoiled: bool = False
    full: threading.Event = field(default_factory=threading.Event)
    outputs: Future[list[Array]] = field(default_factory=Future)


class Scheduler:
    """The first request of a batch waits for the others, and then runs it in its own thread."""

    def __init__(self, parameters: serving.BatchingParameters, cpus: int) -> None:
        def value(name: str, default: int) -> int:
            return int(getattr(parameters, name).value) if parameters.HasField(name) else default

        self._max_request = value("max_batch_size", 1000)
        self._max_rows = self._max_request
        if parameters.enable_large_batch_splitting.value:
            self._max_rows = value("max_execution_batch_size", self._max_request)
        self._wait = value("batch_timeout_micros", 0) / 1e6
        self._max_enqueued = value("max_enqueued_batches", 10)
        self._threads = threading.Semaphore(value("num_batch_threads", cpus))
        self._allowed = list(parameters.allowed_batch_sizes)
        self._pads = parameters.pad_variable_length_inputs
        self._lock = threading.Lock()
        self._queues: dict[Hashable, list[_Batch]] = {}
        self._stranded: set[Hashable] = set()  # the queues in which a request of no rows waits

    def wrap(self, run: Run) -> Run:
        if self._allowed and self._allowed[-1] != self._max_request:
            raise InvalidInput("the last entry in allowed_batch_sizes must equal max_batch_size")

        def batched(feeds: Feeds, fetches: Sequence[str], timeout: float) -> list[Array]:
            rows, deadline = self._rows(feeds), monotonic() + timeout
            parts = [
                self._join(
                    run, {n: a[i : i + self._max_rows] for n, a in feeds.items()}, fetches, deadline
                )
                for i in range(0, max(rows, 1), self._max_rows)
            ]
            return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

        return batched

    def _rows(self, feeds: Feeds) -> int:
        if not feeds:
            raise InvalidInput("batching needs at least one input tensor")
        if any(array.ndim == 0 for array in feeds.values()):
            raise InvalidInput("batching needs input tensors with at least one dimension")
        if len(sizes := {len(array) for array in feeds.values()}) > 1:
            raise InvalidInput("batching needs input tensors of equal 0th-dimension size")
        if (rows := sizes.pop()) > self._max_request:
            raise InvalidInput(
                f"task size {rows} is larger than maximum input batch size {self._max_request}"
            )
        return rows

    def _join(self, run: Run, feeds: Feeds, fetches: Sequence[str], deadline: float) -> list[Array]:
        key, rows = (run, frozenset(feeds), tuple(fetches)), self._rows(feeds)
        if not rows:  # TF Serving never runs it, and leaves it in the batch that the next one joins
            self._stranded.add(key)
            threading.Event().wait(min(deadline - monotonic(), threading.TIMEOUT_MAX))
            raise DeadlineExceeded("the run timed out")
        with self._lock:
            queue = self._queues.setdefault(key, [])
            if leads := not queue or queue[-1].rows + rows > self._max_rows:
                if len(queue) >= self._max_enqueued:
                    raise Unavailable("the batch scheduling queue of this model is full")
                if queue:
                    queue[-1].full.set()
                queue.append(_Batch())
            batch, start = queue[-1], queue[-1].rows
            batch.members.append(feeds)
            batch.rows += rows
            batch.is_spoiled |= key in self._stranded
            self._stranded.discard(key)
            batch.deadline = max(batch.deadline, deadline)
            if batch.rows >= self._max_rows:
                batch.full.set()
        if leads:
            batch.full.wait(self._wait)
            with self._threads:
                with self._lock:
                    queue[:] = [other for other in queue if other is not batch]
                    if not queue:
                        del self._queues[key]
                try:
                    batch.outputs.set_result(self._run(run, batch, fetches))
                except Exception as error:
                    batch.outputs.set_exception(error)
        return [output[start : start + rows] for output in batch.outputs.result()]

    def _run(self, run: Run, batch: _Batch, fetches: Sequence[str]) -> list[Array]:
        if (timeout := batch.deadline - monotonic()) <= 0:
            raise Overloaded("the run timed out while waiting in batching queue")
        if batch.is_spoiled:
            raise FailedPrecondition(_DIFFERENT_SHAPES)
        size = next((size for size in self._allowed if size >= batch.rows), batch.rows)
        merged = {}
        for name in batch.members[0]:
            arrays = self._same_shape([member[name] for member in batch.members])
            merged[name] = np.concatenate(arrays + [arrays[-1][:1]] * (size - batch.rows))
        outputs = run(merged, fetches, timeout)
        if any(output.ndim == 0 for output in outputs):
            raise FailedPrecondition("a batched output tensor has 0 dimensions")
        if any(len(output) != size for output in outputs):
            raise FailedPrecondition("a batched output's 0th dimension does not equal the inputs'")
        return outputs

    def _same_shape(self, arrays: list[Array]) -> list[Array]:
        shapes = {array.shape[1:] for array in arrays}
        if len(shapes) == 1:
            return arrays
        if not self._pads or len(set(map(len, shapes))) > 1:
            raise FailedPrecondition(_DIFFERENT_SHAPES)
        if not all(array.size for array in arrays):
            raise InvalidInput("an empty tensor cannot be padded")
        largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
        padded = [np.full((len(array), *largest), array.flat[0], array.dtype) for array in arrays]
        for target, array in zip(padded, arrays, strict=True):
            target[tuple(map(slice, array.shape))] = array
        return padded
