"""The time to publish a change to one model, and for a worker to take it in."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sagemaker_tfs import settings
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.table import EngineAddress, SharedTable, VersionEntry
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord, State


def cost(size: int, changes: int, is_whole: bool = False) -> tuple[float, float]:
    """Return the supervisor's and a worker's mean, in µs. No engine runs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parsed = settings.load(settings.Variables({"SAGEMAKER_TFS_ON_DEMAND": "true"}))
        workspace: Any = SimpleNamespace(folder=folder, settings=parsed, restarts={})
        catalog, worker = (
            Catalog(workspace),
            EngineClient(SharedTable(folder), InFlight(folder, 1), 1),
        )
        catalog.phase = "serving"
        catalog.records = {f"m{number}": _record(number) for number in range(size)}
        catalog.publish()
        worker.table()
        writing = reading = 0.0
        for turn in range(changes):  # the oldest goes, and then a new one comes
            if turn % 2:
                catalog.records[changed := f"m{size + turn // 2}"] = _record(size + turn // 2)
            else:
                del catalog.records[changed := f"m{turn // 2}"]
            start = time.perf_counter()
            catalog.publish(None if is_whole else changed)
            written = time.perf_counter()
            table = worker.table()
            writing, reading = writing + written - start, reading + time.perf_counter() - written
        assert table.models.keys() == catalog.records.keys()
    return writing / changes * 1e6, reading / changes * 1e6


def _record(number: int) -> ModelRecord:
    version: Any = SimpleNamespace(entry=VersionEntry(number, frozenset()))
    engines = (EngineAddress(number // 32, f"/{number // 32}.grpc"),)
    host: Any = SimpleNamespace(group=SimpleNamespace(addresses=lambda: engines))
    name = f"m{number}"
    return ModelRecord(name, f"/models/{name}", State.SERVING, versions={1: version}, host=host)
