"""Count, log and trace each request, whichever transport carried it."""

from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from sagemaker_tfs.core.context import RequestContext
from sagemaker_tfs.protocols.interface import PROBE
from sagemaker_tfs.worker.access_log import AccessLog
from sagemaker_tfs.worker.metrics import Metrics
from sagemaker_tfs.worker.tracing import TracedContext

if TYPE_CHECKING:
    from sagemaker_tfs.worker.spans import Tracer


@dataclass(frozen=True)
class Telemetry:
    metrics: Metrics
    access_log: AccessLog
    tracer: "Tracer | None" = None  # each transport calls it, since their spans differ

    @property
    def context_type(self) -> type[RequestContext]:
        return TracedContext if self.tracer else RequestContext

    def begin(self, context: RequestContext, label: str, given_id: str | None) -> None:
        context.id = self.access_log.request_id(given_id)
        if label != PROBE:
            self.metrics.begin()

    def finish(
        self, context: RequestContext, method: str, path: str, label: str, status: int
    ) -> None:
        seconds = monotonic() - context.started
        if label != PROBE:
            self.metrics.record(context, label, status, seconds)
        self.access_log.write(context, method, path, label, status, seconds)

    def close(self) -> None:
        self.access_log.flush()
        if self.tracer:
            self.tracer.close()
