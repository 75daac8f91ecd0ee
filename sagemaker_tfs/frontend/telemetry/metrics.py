"""Prometheus metrics, summed over the workers.

Each worker adds to its own shared rows of counters, and its successor goes on in the same ones.
prometheus-client's multi-process mode does the same, but was the largest cost in a request's
profile.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from math import floor
from pathlib import Path

import numpy as np
from gevent.lock import Semaphore

from sagemaker_tfs.frontend.telemetry import processes
from sagemaker_tfs.frontend.telemetry.exposition import Labels, Page, let_others_run
from sagemaker_tfs.inference.context import STAGES, RequestContext
from sagemaker_tfs.state.counters import shared_counters
from sagemaker_tfs.state.load_counts import LOAD_SECONDS, OUTCOMES, REASONS, LoadCounts
from sagemaker_tfs.state.table import ModelTable
from sagemaker_tfs.tensors.dtypes import Array

_SECONDS = (0.0005, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
# The whole request has finer buckets, so that a p99 can be told from its objective.
_BETWEEN = (0.001, 0.003, 0.0075, 0.015, 0.02, 0.035, 0.075, 0.15, 0.2, 0.35, 0.75, 1.5, 2, 5, 30)
_WHOLE_SECONDS = tuple(sorted(_SECONDS + _BETWEEN))
_SHORTEST = _SECONDS[0]
_BATCH_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_HISTOGRAM = len(_SECONDS) + 2  # the buckets, the overflow bucket and the sum (of times, in ns)
_WHOLE = len(_WHOLE_SECONDS) + 2
_ROW = _WHOLE + _HISTOGRAM * len(STAGES)  # the whole request, then each stage
# A series never goes away, and a multi-model endpoint may load new names for ever.
_NAMED_ROWS, _MOST_ROWS = 2000, 6000
_UNREAD_ROW = _MOST_ROWS - 1
_ROWS_AT_ONCE = 500
_BATCHES = "batches"
_IN_FLIGHT = 0
_DROPPED_LINES = {"stdout": 1, "stderr": 2}
_WAITS = slice(3, 3 + len(LOAD_SECONDS) + 2)  # a histogram
_CAPTURES = {"written": _WAITS.stop, "dropped": _WAITS.stop + 1}
_Key = tuple[str, str, str, int]  # model, version, protocol, status


class _Rows:
    """One worker's counters. Row 0 holds the single ones; a file lists the others' keys."""

    def __init__(self, folder: Path, slot: int) -> None:
        self.cells = shared_counters(folder / f"metrics-{slot}", _MOST_ROWS * _ROW)
        self._keys = folder / f"metrics-{slot}.keys"
        self._keys.touch()
        lines = self._keys.read_text().split("\n")[:-1]
        self._keys_size = sum(map(len, lines)) + len(lines)
        self.starts: dict[_Key, int] = {
            tuple(key): row * _ROW for row, key in enumerate(json.loads(f"[{','.join(lines)}]"), 1)
        }

    def start_of(self, key: _Key) -> int:
        if key not in self.starts and len(self.starts) >= _NAMED_ROWS:
            key = ("(other)", "", *key[2:])
        if key not in self.starts:
            line = json.dumps(key).encode() + b"\n"
            try:
                with self._keys.open("r+b") as file:
                    file.seek(self._keys_size)  # over what a failed write has left
                    file.write(line)
            except OSError:  # a full disk or no descriptor costs a count, and not the reply
                return _UNREAD_ROW * _ROW
            self._keys_size += len(line)
            self.starts[key] = (len(self.starts) + 1) * _ROW
        return self.starts[key]


class Metrics:
    def __init__(
        self,
        folder: Path,
        slot: int,
        workers: int,
        table: Callable[[], ModelTable],
        loads: LoadCounts | None = None,
    ) -> None:
        self.supervisor: int | None = None  # the process whose family is measured
        self._loads = loads
        self._folder = folder
        self._workers = workers
        self._table = table
        self._rows = _Rows(folder, slot)
        self._cells = self._rows.cells
        self._cells[_IN_FLIGHT] = 0
        self._dropped_before = {name: self._cells[at] for name, at in _DROPPED_LINES.items()}
        self._rendering = Semaphore()  # scrapes at once would each take a share of the loop

    def begin(self) -> None:
        self._cells[_IN_FLIGHT] += 1

    def record(self, context: RequestContext, protocol: str, status: int, seconds: float) -> None:
        cells, key = self._cells, (context.model, context.version, protocol, status)
        start = self._rows.starts.get(key) or self._rows.start_of(key)
        cells[_IN_FLIGHT] -= 1
        cells[start + bisect_left(_WHOLE_SECONDS, seconds)] += 1
        start += _WHOLE - 1
        cells[start] += floor(seconds * 1e9)
        for value in context.seconds:
            # Most stages fall in the first bucket, whose count is worked out at a scrape.
            if value > _SHORTEST:
                cells[start + 1 + bisect_left(_SECONDS, value)] += 1
            start += _HISTOGRAM
            cells[start] += floor(value * 1e9)

    def set_dropped_lines(self, stream: str, count: int) -> None:
        self._cells[_DROPPED_LINES[stream]] = self._dropped_before[stream] + count

    def record_batch(self, model: str, rows: int) -> None:
        start = self._rows.start_of((model, "", _BATCHES, 0))
        self._cells[start + bisect_left(_BATCH_ROWS, rows)] += 1
        self._cells[start + _HISTOGRAM - 1] += rows

    def count_captures(self, outcome: str, count: int) -> None:
        self._cells[_CAPTURES[outcome]] += count

    def record_wait(self, seconds: float) -> None:
        cells = self._cells[_WAITS]
        cells[bisect_left(LOAD_SECONDS, seconds)] += 1
        cells[-1] += floor(seconds * 1e9)

    def render(self, model: str | None = None) -> bytes:
        """Other requests run meanwhile. Given a model, this gives only its requests."""
        with self._rendering:
            singles, totals = self._summed()
            page, table = Page("sagemaker_tfs_"), self._table()
            _add_requests(page, {k: row for k, row in totals.items() if model in (None, k[0])})
            if model is not None:
                return page.finish()
            page.gauge("requests_in_flight", "Requests running or waiting.", singles[_IN_FLIGHT])
            page.gauge("loaded_models", "Models being served.", len(table.models))
            page.gauge("ready", "1 if ping passes.", table.problem is None)
            restarts = table.restarts | {"worker": worker_restarts(self._folder)[0]}
            page.counter(
                "restarts",
                "Processes replaced.",
                (({"process": process}, count) for process, count in restarts.items()),
            )
            page.counter(
                "dropped_log_lines",
                "The workers' lines that were dropped, since nothing read them.",
                (({"stream": name}, singles[at]) for name, at in _DROPPED_LINES.items()),
            )
            page.counter(
                "captures",
                "Invocations chosen for --capture.",
                (({"outcome": name}, singles[at]) for name, at in _CAPTURES.items()),
            )
            page.labelled("traffic_share", "Of requests that name no version.", _shares(table))
            if self.supervisor:
                processes.add(page, self.supervisor)
            if self._loads:
                _add_loads(page, self._loads, singles[_WAITS])
            return page.finish()

    def _summed(self) -> tuple[Array, dict[_Key, Array]]:
        singles = _empty_row()
        totals: dict[_Key, Array] = defaultdict(_empty_row)
        for slot in range(self._workers):
            rows = _Rows(self._folder, slot)
            # A copy, so that the numbers of one worker are all of one moment.
            cells = np.array(rows.cells[: (len(rows.starts) + 1) * _ROW])
            singles += cells[:_ROW]
            for number, (key, start) in enumerate(rows.starts.items(), 1):
                totals[key] += cells[start : start + _ROW]
                if not number % _ROWS_AT_ONCE:
                    let_others_run()
        return singles, totals


def worker_restarts(folder: Path) -> memoryview:
    return shared_counters(folder / "worker-restarts", 1)


def _empty_row() -> Array:
    return np.zeros(_ROW, np.int64)


def _add_loads(page: Page, loads: LoadCounts, waits: Array) -> None:
    outcomes = (({"outcome": outcome}, loads[outcome]) for outcome in OUTCOMES)
    page.counter("model_loads", "Loads that were tried.", outcomes)
    reasons = (({"reason": reason}, loads[reason]) for reason in REASONS)
    page.counter("model_evictions", "Models that were unloaded.", reasons)
    for name, text, cells in (
        ("model_load_seconds", "Time to make room and load.", np.array(loads.durations)),
        ("load_wait_seconds", "Time that requests waited for a load.", waits),
    ):
        page.histogram(name, text, LOAD_SECONDS, 1e9, [({}, cells)])


def _shares(table: ModelTable) -> Iterator[tuple[Labels, float]]:
    for entry in list(table.models.values()):
        weights = entry.weights or {max(entry.versions, default=0): 1.0}
        for version in entry.versions:
            share = weights.get(version, 0) / sum(weights.values())
            yield {"model": entry.name, "version": version}, share


def _add_requests(page: Page, totals: dict[_Key, Array]) -> None:
    keys = sorted(totals)
    by_version: dict[tuple[str, str], Array] = defaultdict(_empty_row)

    def counts() -> Iterator[tuple[Labels, int]]:
        for key in keys:
            model, version, protocol, status = key
            if protocol != _BATCHES:
                by_version[model, version] += totals[key]
                labels = {"model": model, "protocol": protocol, "status": status}
                yield labels | {"version": version}, totals[key][: _WHOLE - 1].sum()

    def stages() -> Iterator[tuple[Labels, Array]]:
        for (model, version), row in by_version.items():
            histograms = row[_WHOLE:].reshape(-1, _HISTOGRAM)
            histograms[:, 0] = row[: _WHOLE - 1].sum() - histograms[:, 1:-1].sum(axis=1)
            for stage, cells in zip(STAGES, histograms, strict=True):
                yield {"model": model, "stage": stage, "version": version}, cells

    page.counter("requests", "Requests answered.", counts())
    wholes = (({"model": m, "version": v}, row[:_WHOLE]) for (m, v), row in by_version.items())
    page.histogram("request_seconds", "Time to answer.", _WHOLE_SECONDS, 1e9, wholes)
    page.histogram("stage_seconds", "Time in each stage.", _SECONDS, 1e9, stages())
    batches = (({"model": key[0]}, totals[key][:_HISTOGRAM]) for key in keys if key[2] == _BATCHES)
    page.histogram("batch_size", "Rows in each batch.", _BATCH_ROWS, 1, batches)
