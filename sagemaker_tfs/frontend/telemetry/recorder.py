"""Count, log and trace each request, whichever transport carried it."""

from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from sagemaker_tfs.frontend.protocol import PROBE
from sagemaker_tfs.frontend.telemetry.access_log import AccessLog
from sagemaker_tfs.frontend.telemetry.capture import Capture
from sagemaker_tfs.frontend.telemetry.metrics import Metrics
from sagemaker_tfs.frontend.telemetry.tracing import TracedContext
from sagemaker_tfs.inference.context import RequestContext

if TYPE_CHECKING:
    from sagemaker_tfs.frontend.telemetry.spans import Tracer


@dataclass(frozen=True)
class Telemetry:
    metrics: Metrics
    access_log: AccessLog
    tracer: "Tracer | None" = None  # each transport calls it, since their spans differ
    capture: Capture | None = None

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
        elif status == 200:  # Health checks come every few seconds, and would bury the requests.
            return
        self.access_log.write(context, method, path, label, status, seconds)

    def close(self) -> None:
        self.access_log.flush()
        if self.capture:
            self.capture.drain()
        if self.tracer:
            self.tracer.close()
