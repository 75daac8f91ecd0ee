"""Decide once whether to trace, and only then import OpenTelemetry."""

import logging
import os
from typing import TYPE_CHECKING

from sagemaker_tfs import logs
from sagemaker_tfs.errors import install_hint
from sagemaker_tfs.frontend.telemetry.tracing import variable

if TYPE_CHECKING:
    from sagemaker_tfs.frontend.telemetry.spans import Tracer

log = logging.getLogger(__name__)
_DESTINATIONS = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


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
