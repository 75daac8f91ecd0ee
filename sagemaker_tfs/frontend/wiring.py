"""Everything that one worker needs, built once after the fork."""

import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gevent
import psutil

from sagemaker_tfs import resources
from sagemaker_tfs.budget import CELLS_PER_ROW, Budget
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.table import memory_factor
from sagemaker_tfs.frontend import kserve, openai, page, sagemaker, tfs
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.protocol import Lane, Resources
from sagemaker_tfs.frontend.sagemaker.dispatch import TARGET_MODEL
from sagemaker_tfs.frontend.sagemaker.scripted import ATTRIBUTES
from sagemaker_tfs.frontend.telemetry import tracer_setup
from sagemaker_tfs.frontend.telemetry.access_log import AccessLog
from sagemaker_tfs.frontend.telemetry.capture import Capture
from sagemaker_tfs.frontend.telemetry.metrics import Metrics
from sagemaker_tfs.frontend.telemetry.recorder import Telemetry
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.batching import Batcher
from sagemaker_tfs.inference.engine_client.call_limits import CallLimits
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.engine_client.on_demand import OnDemandClient
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.scripts.client import ScriptClient
from sagemaker_tfs.settings import OVERCOMMIT, Settings
from sagemaker_tfs.state.control import ControlClient
from sagemaker_tfs.state.counters import InFlight, shared_counters
from sagemaker_tfs.state.load_counts import LoadCounts
from sagemaker_tfs.state.table import SharedTable
from sagemaker_tfs.transport.http_server import Server
from sagemaker_tfs.transport.loop_socket import LoopSocket
from sagemaker_tfs.transport.pacing import Pacer

PROTOCOLS = (sagemaker.PROTOCOL, tfs.PROTOCOL, kserve.PROTOCOL, openai.PROTOCOL, page.PROTOCOL)


class Wiring:
    def __init__(self, settings: Settings, folder: Path, slot: int) -> None:
        in_flight = InFlight(folder, settings.workers)
        in_flight.act_as(slot)
        engines, metrics = _engines_and_metrics(settings, folder, in_flight)
        metrics.supervisor = supervisor = psutil.Process(
            os.getppid()
        ).ppid()  # the arbiter's parent
        self.settings = settings
        self.folder, self.slot = folder, slot
        self.budget, self.budget_for_scripts = _budgets(settings, folder, slot, supervisor)
        tracer = tracer_setup.start(reports=slot == 0)
        capture = Capture(settings.capture, metrics.count_captures) if settings.capture else None
        by_model = not settings.loads_on_request
        access_log = AccessLog(settings.access_log, settings.endpoint_name, by_model)
        self.telemetry = Telemetry(metrics, access_log, tracer, capture)
        limits = settings.max_running, settings.max_waiting
        self.gates = {
            Lane.INFERENCE: Gate(*limits, "SAGEMAKER_TFS_TIMEOUT_SECONDS"),
            Lane.MANAGEMENT: Gate(32, 224, "SAGEMAKER_TFS_WAIT_TIME_SECONDS"),
        }
        batching = settings.batching
        calls = CallLimits(engines, settings)
        batcher = Batcher(calls, batching, metrics.record_batch) if batching else None
        inference = Inference(engines, settings.limits, calls, batcher)
        grace = settings.script.grace
        scripts = ScriptClient(slot, grace if grace < settings.timeout else None)
        self.resources = Resources(
            settings, engines.table, inference, engines, scripts, ControlClient(folder), capture
        )

    def http_server(
        self, app: Callable[..., Iterable[bytes]], pacer: Pacer | None = None
    ) -> Server:
        settings = self.settings
        return Server(
            app,
            settings.limits.body_bytes,
            LoopSocket,
            self.budget,
            pacer,
            memory_factor,
            settings.timeout,
            gevent.sleep,
            _addressee,
            settings.max_waiting,
        )

    def has_several_models(self) -> bool:
        return self.settings.shares_engines(len(self.resources.table().models))


def _addressee(environ: dict[str, Any]) -> Hashable:
    """Tell requests for different models apart, before they have been routed."""
    name = None
    with suppress(InvalidInput):  # It is for the route to refuse the header.
        name = tfs_uri.parse(environ.get(ATTRIBUTES, "")).model_name
    return environ["PATH_INFO"], environ.get(TARGET_MODEL), name


def _budgets(settings: Settings, folder: Path, slot: int, supervisor: int) -> tuple[Budget, Budget]:
    """Return the budget as clients' requests see it, and as the calls of their scripts do."""
    limit, workers = settings.request_memory, settings.workers
    cells = shared_counters(folder / "request-memory", 2 * workers * CELLS_PER_ROW)
    container = server = None
    if not settings.request_memory_is_fixed:
        container = resources.memory
        if settings.memory_limit:
            server = partial(resources.memory_of_family, supervisor, settings.memory_limit)
    return (
        Budget(limit, cells, slot, 0, container, server),
        Budget(limit, cells, workers + slot, workers, container, server),
    )


def _engines_and_metrics(
    settings: Settings, folder: Path, in_flight: InFlight
) -> tuple[EngineClient, Metrics]:
    slot, threads = in_flight.worker, 2 * OVERCOMMIT * settings.max_running + 8
    if not settings.on_demand:
        engines = EngineClient(SharedTable(folder), in_flight, threads)
        return engines, Metrics(folder, slot, settings.workers, engines.table)
    client = OnDemandClient(settings, folder, in_flight, threads)
    metrics = Metrics(folder, slot, settings.workers, client.table, LoadCounts(folder))
    client.on_waited = metrics.record_wait
    return client, metrics
