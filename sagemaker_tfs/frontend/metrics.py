"""Prometheus metrics, summed over the workers through PROMETHEUS_MULTIPROC_DIR."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from sagemaker_tfs.backend.interface import STAGES, Trace
from sagemaker_tfs.backend.table import Table

_SECONDS = (0.0005, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


class Metrics(Collector):
    def __init__(self, table: Callable[[], Table], worker_restarts: Callable[[], int]) -> None:
        self._table = table
        self._worker_restarts = worker_restarts
        common: dict[str, Any] = {"namespace": "sagemaker_tfs", "registry": None}
        labels = ("model", "version", "protocol", "status")
        self._requests = Counter("requests", "Requests answered.", labels, **common)
        self._seconds = Histogram(
            "request_seconds", "Time to answer.", ["model"], buckets=_SECONDS, **common
        )
        self._stages = Histogram(
            "stage_seconds", "Time in each stage.", ["model", "stage"], buckets=_SECONDS, **common
        )
        self._batches = Histogram(
            "batch_size", "Rows in each batch.", ["model"], buckets=_ROWS, **common
        )
        self.in_flight = Gauge(
            "requests_in_flight",
            "Requests running or waiting.",
            multiprocess_mode="livesum",
            **common,
        )
        self._series: dict[tuple[str, str, str, int], tuple[Counter, list[Histogram]]] = {}

    def record(self, trace: Trace, protocol: str, status: int, seconds: float) -> None:
        key = (trace.model, trace.version, protocol, status)
        if (series := self._series.get(key)) is None:
            stages = [self._stages.labels(trace.model, stage) for stage in STAGES]
            times = [self._seconds.labels(trace.model), *stages]
            series = self._series[key] = self._requests.labels(*key), times
        series[0].inc()
        for histogram, value in zip(series[1], (seconds, *trace.seconds), strict=True):
            histogram.observe(value)

    def record_batch(self, model: str, rows: int) -> None:
        self._batches.labels(model).observe(rows)

    def render(self) -> bytes:
        registry = CollectorRegistry(auto_describe=False)
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        table = self._table()
        yield GaugeMetricFamily("sagemaker_tfs_loaded_models", "Models served.", len(table.models))
        yield GaugeMetricFamily("sagemaker_tfs_ready", "1 if ping passes.", table.problem is None)
        restarts = CounterMetricFamily(
            "sagemaker_tfs_restarts", "Processes replaced.", labels=["process"]
        )
        for process, count in (table.restarts | {"worker": self._worker_restarts()}).items():
            restarts.add_metric([process], count)
        yield restarts
