"""Keep one model's calls from taking all the threads of an engine that has other models too."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from gevent.lock import Semaphore

from sagemaker_tfs.inference.context import DECODE, QUEUE, RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.target import PredictCall, Prediction
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.settings import Settings


class CallLimits:
    """The client's calls that run a graph. Those beyond a model's limit wait in the worker."""

    def __init__(self, client: EngineClient, settings: Settings) -> None:
        self.table = client.table
        self._client = client
        self._settings = settings
        self._permits: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction:
        release = self._acquire(call.target.model.name, context)
        try:
            return self._client.predict(call, context)
        finally:
            if release:  # A call whose client has left still has its thread in the engine.
                context.when_settled(release)

    def run_examples(self, uri: TfsUri, request: Any, context: RequestContext) -> Any:
        self._client.hold(uri.model, context)  # A load must not be waited for with a permit.
        release = self._acquire(uri.model.name, context)
        try:
            return self._client.run_examples(uri, request, context)
        finally:
            if release:
                context.when_settled(release)

    def _acquire(self, name: str, context: RequestContext) -> Callable[[], object] | None:
        settings, models = self._settings, self.table().models
        # An engine that batches needs many calls at once, and gives threads only to the batches.
        if not settings.shares_engines(len(models)) or settings.engine.batches:
            return None
        if (permits := self._permits.get(name)) is None:
            engines = len(models[name].engines) if name in models else 1
            permits = self._permits[name] = Semaphore(settings.calls_per_model * max(engines, 1))
        if not permits.acquire(blocking=False):
            context.lap(DECODE)
            try:
                permits.acquire()
            finally:
                context.lap(QUEUE)
        release: Callable[[], object] = permits.release
        return release
