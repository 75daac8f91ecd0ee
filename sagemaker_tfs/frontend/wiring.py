"""Everything that one worker needs, built once after the fork."""

from pathlib import Path

from sagemaker_tfs import resources
from sagemaker_tfs.budget import Budget
from sagemaker_tfs.frontend import kserve, sagemaker, tfs
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.protocol import Lane, Resources
from sagemaker_tfs.frontend.telemetry import tracer_setup
from sagemaker_tfs.frontend.telemetry.access_log import AccessLog
from sagemaker_tfs.frontend.telemetry.metrics import Metrics
from sagemaker_tfs.frontend.telemetry.recorder import Telemetry
from sagemaker_tfs.inference.batching import Batcher
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.engine_client.on_demand import OnDemandClient
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.scripts.client import ScriptClient
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.control import ControlClient
from sagemaker_tfs.state.counters import InFlight, shared_counters
from sagemaker_tfs.state.load_counts import LoadCounts
from sagemaker_tfs.state.table import SharedTable

PROTOCOLS = (sagemaker.PROTOCOL, tfs.PROTOCOL, kserve.PROTOCOL)


class Wiring:
    def __init__(self, settings: Settings, folder: Path, slot: int) -> None:
        in_flight = InFlight(folder, settings.workers)
        in_flight.act_as(slot)
        engines, metrics = _engines_and_metrics(settings, folder, in_flight)
        self.settings = settings
        self.folder, self.slot = folder, slot
        cells = shared_counters(folder / "request-memory", settings.workers)
        read_memory = None if settings.request_memory_is_fixed else resources.memory
        self.budget = Budget(settings.request_memory, cells, slot, read_memory)
        tracer = tracer_setup.start(reports=slot == 0)
        self.telemetry = Telemetry(metrics, AccessLog(settings.access_log), tracer)
        limits = settings.max_running, settings.max_waiting
        self.gates = {
            Lane.INFERENCE: Gate(*limits, "SAGEMAKER_TFS_TIMEOUT_SECONDS"),
            Lane.MANAGEMENT: Gate(32, 224, "SAGEMAKER_TFS_WAIT_TIME_SECONDS"),
        }
        batching = settings.batching
        batcher = Batcher(engines, batching, metrics.record_batch) if batching else None
        inference = Inference(engines, settings.limits, batcher)
        grace = settings.script.grace
        scripts = ScriptClient(slot, grace if grace < settings.timeout else None)
        self.resources = Resources(
            settings, engines.table, inference, engines, scripts, ControlClient(folder)
        )


def _engines_and_metrics(
    settings: Settings, folder: Path, in_flight: InFlight
) -> tuple[EngineClient, Metrics]:
    slot, threads = in_flight.worker, settings.max_running + 8
    if not settings.on_demand:
        engines = EngineClient(SharedTable(folder), in_flight, threads)
        return engines, Metrics(folder, slot, settings.workers, engines.table)
    client = OnDemandClient(settings, folder, in_flight, threads)
    metrics = Metrics(folder, slot, settings.workers, client.table, LoadCounts(folder))
    client.on_waited = metrics.record_wait
    return client, metrics
