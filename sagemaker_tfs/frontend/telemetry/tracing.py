"""Whether to trace, and the little that tracing needs without importing OpenTelemetry."""

import logging
import os
from typing import TYPE_CHECKING

from sagemaker_tfs import logs
from sagemaker_tfs.errors import install_hint
from sagemaker_tfs.inference.context import RequestContext

if TYPE_CHECKING:
    from sagemaker_tfs.frontend.telemetry.spans import Tracer

log = logging.getLogger(__name__)
_MOST_LAPS = 32  # a stream changes stage twice for each of its pieces
_DESTINATIONS = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


class TracedContext(RequestContext):
    """Remembers when each stage ran, where a plain context only adds up their times."""

    laps: tuple[tuple[int, float, float], ...] = ()  # (stage, start, end)
    has_more_laps = False

    def lap(self, stage: int, now: float | None = None) -> None:
        laps, start = self.laps, self.mark
        super().lap(stage, now)
        if self.has_more_laps:
            return
        if laps and laps[-1][0] == stage:
            self.laps = (*laps[:-1], (stage, laps[-1][1], self.mark))
        elif len(laps) < _MOST_LAPS:
            self.laps = (*laps, (stage, start, self.mark))
        else:
            self.has_more_laps = True


def start(reports: bool) -> "Tracer | None":
    """A mistake costs the traces, not the server: platforms set OTEL_ variables in every pod.

    All workers come to the same result, so only one `reports` it.
    """
    if not _is_wanted():
        return None
    try:
        tracer = _tracer()
    except Exception as error:
        if reports:
            log.warning("tracing is off: %s", logs.one_line(error))
        return None
    if reports:
        log.info("tracing with OpenTelemetry")
    return tracer


def variable(name: str) -> str:
    """OpenTelemetry ignores the case of a choice, and takes an empty variable as unset."""
    return os.environ.get(name, "").strip().lower()


def _is_wanted() -> bool:
    if variable("OTEL_SDK_DISABLED") == "true" or variable("OTEL_TRACES_EXPORTER") == "none":
        return False
    return any(name.startswith("OTEL_") and variable(name) for name in os.environ)


def _tracer() -> "Tracer":
    if not any(map(variable, _DESTINATIONS)):
        raise ValueError(f"there are OTEL_ variables, but none of {', '.join(_DESTINATIONS)}")
    try:
        from sagemaker_tfs.frontend.telemetry import exporting, spans

        return spans.Tracer(exporting.provider())
    except ImportError as error:
        raise ValueError(f"it needs OpenTelemetry, {install_hint('otel')} ({error})") from None
