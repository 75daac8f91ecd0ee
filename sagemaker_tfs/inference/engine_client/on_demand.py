"""The client under --on-demand: a request loads the models that it names, and pins them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic

from gevent.lock import Semaphore

from sagemaker_tfs.errors import NotFound, ServingError, Unavailable, listed
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient, no_engine
from sagemaker_tfs.inference.engine_client.loads import Loads
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.repository import ModelRepository
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos.serving import ModelVersionStatus as Status
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.table import ModelEntry, SharedTable

_PROBE_SECONDS = 10.0
_SCANS_OF_REST = 10  # so that listing takes at most a tenth of a worker's time


class OnDemandClient(EngineClient):
    def __init__(self, settings: Settings, folder: Path, in_flight: InFlight, threads: int) -> None:
        super().__init__(SharedTable(folder), in_flight, threads)
        self._repository = ModelRepository(settings.model_dir)
        self._listing, self._names, self._names_expire = Semaphore(), list[str](), 0.0
        self._loads = Loads(folder)
        self.on_waited: Callable[[float], None] = lambda _: None

    def hold(self, ref: ModelRef, context: RequestContext) -> ModelEntry:
        while not self._pin_if_loaded(ref.name, context):
            self._check_may_exist(ref.name)
            context.without_slot(partial(self._wait_for, ref.name, context))
        return super().hold(ref, context)

    def status(self, ref: ModelRef, context: RequestContext) -> serving.GetModelStatusResponse:
        """Monitors poll this, so it neither loads a model nor counts as a use of one."""
        if entry := self.table().models.get(ref.name):
            context.model, versions = entry.name, list(entry.versions)
            if not entry.engines:
                raise no_engine(entry.name)
        else:
            self._check_may_exist(ref.name)
            versions = context.without_slot(lambda: self._loads.versions(ref.name, context.timeout))
        return serving.GetModelStatusResponse(
            model_version_status=[
                Status(version=version, state=Status.AVAILABLE, status=serving.StatusProto())
                for version in _chosen(ref, versions)
            ]
        )

    def is_model_ready(self, ref: ModelRef) -> bool:
        if ref.name in self.table().models:
            return super().is_model_ready(ref)
        self._check_may_exist(ref.name)
        try:
            return bool(_chosen(ref, self._loads.versions(ref.name, _PROBE_SECONDS)))
        except NotFound:
            raise
        except ServingError as error:
            raise Unavailable(str(error)) from None

    def known_models(self, context: RequestContext) -> dict[str, bool]:
        with self._listing:  # Pages and probes share a scan, which may take seconds.
            if (start := monotonic()) > self._names_expire:
                self._names = self._threads.run(self._repository.names, context)
                self._names_expire = start + _SCANS_OF_REST * (monotonic() - start)
        names = self._names
        loaded = self.table().models
        return {name: name in loaded for name in sorted({*names, *loaded})}

    def _pin_if_loaded(self, name: str, context: RequestContext) -> bool:
        if name in context.pins:
            return True
        entry = self.table().models.get(name)
        return bool(entry and entry.slot and self._pin(entry, entry.slot, context))

    def _check_may_exist(self, name: str) -> None:
        if (table := self.table()).phase == "starting":
            raise Unavailable(table.problem)
        if name not in table.models:
            self._repository.check(name)

    def _wait_for(self, name: str, context: RequestContext) -> None:
        since, holds_others = monotonic(), context.is_nested or bool(context.pins)
        try:
            self._loads.wait_for(name, lambda: self._pin_if_loaded(name, context), holds_others)
        finally:
            self.on_waited(monotonic() - since)


def _chosen(ref: ModelRef, versions: list[int]) -> list[int]:
    """As in TF Serving's status, the highest comes first and a label is ignored."""
    if ref.version is None:
        return sorted(versions, reverse=True)
    if ref.version not in versions:
        raise NotFound(
            f"model {ref.name!r} has no version {ref.version}; its versions: {listed(versions)}"
        )
    return [ref.version]
