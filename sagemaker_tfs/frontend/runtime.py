"""Everything that one worker needs, built once after the fork."""

from pathlib import Path
from time import monotonic

from sagemaker_tfs import errors
from sagemaker_tfs.api.inference import Inference, Relay
from sagemaker_tfs.api.kserve import KServe
from sagemaker_tfs.api.scripted import Scripts
from sagemaker_tfs.backend.balancing import Load
from sagemaker_tfs.backend.batching import Batcher
from sagemaker_tfs.backend.client import EngineClient
from sagemaker_tfs.backend.connections import Pool
from sagemaker_tfs.backend.interface import Backend, Trace
from sagemaker_tfs.backend.table import SharedTable
from sagemaker_tfs.backend.threads import Threads
from sagemaker_tfs.codecs.json_tensors import Rules
from sagemaker_tfs.frontend.access_log import AccessLog
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.metrics import Metrics
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.scripts.client import ScriptClient
from sagemaker_tfs.settings import Settings

PROBE = "probe"  # the protocol of health checks and scrapes, which are logged but not counted
# Codecs hold the GIL, so more threads would add memory and no speed. With several, one huge
# body does not hold up every image.
_CODEC_THREADS = 3


class Runtime:
    def __init__(self, settings: Settings, folder: Path, slot: int) -> None:
        load = Load(folder, settings.workers)
        load.act_as(slot)
        self.settings = settings
        self.client = EngineClient(SharedTable(folder), load, settings.max_running + 8)
        self.table = self.client.table
        self.metrics = Metrics(folder, slot, settings.workers, self.table)
        self.access_log = AccessLog(settings.access_log)
        limits = settings.max_running, settings.max_waiting
        self.gate = Gate(*limits, "SAGEMAKER_TFS_TIMEOUT_SECONDS")
        # Its own, so that slow loads take no slot from invocations.
        self.management_gate = Gate(32, 224, "SAGEMAKER_TFS_WAIT_TIME_SECONDS")
        backend: Backend = self.client
        relayed: tuple[str, ...] = ("predict", "classify", "regress")
        if settings.batching:
            backend = Batcher(self.client, settings.batching, self.metrics.record_batch)
            relayed = relayed[1:]
        # A body has fewer elements than bytes, so a relayed one is within that limit too.
        relay_bytes = min(settings.relay_bytes, settings.limits.tensor_elements)
        relay = Relay(self.client.relay, relay_bytes, relayed)
        self.inference = Inference(backend, Rules(settings.limits), Threads(_CODEC_THREADS), relay)
        self.kserve = KServe(self.inference, self.table)
        self.scripts = Scripts(ScriptClient(), load)
        self._supervisor = Pool(str(folder / "control"))

    def begin(self, protocol: str) -> None:
        if protocol != PROBE:
            self.metrics.begin()

    def finish(
        self, trace: Trace, request_id: str, method: str, path: str, protocol: str, status: int
    ) -> None:
        seconds = monotonic() - trace.started
        if protocol != PROBE:
            self.metrics.record(trace, protocol, status, seconds)
        self.access_log.write(trace, request_id, method, path, protocol, status, seconds)

    def ask_supervisor(self, *command: str) -> None:
        connection = self._supervisor.take()
        try:
            peer = wire.Peer(connection)
            peer.send(*command)
            status, message = peer.receive()
        except OSError:
            raise errors.Unavailable("the server is shutting down") from None
        finally:
            self._supervisor.give_back(connection, reusable=False)
        if status != 200:
            raise errors.from_status(status, message)
