"""The little that tracing needs without importing OpenTelemetry."""

import os

from sagemaker_tfs.inference.context import RequestContext

_MOST_LAPS = 32  # a stream changes stage twice for each of its pieces


class TracedContext(RequestContext):
    """Remembers when each stage ran, where a plain context only adds up their times."""

    laps: tuple[tuple[int, float, float], ...] = ()  # (stage, start, end)
    has_more_laps = False

    def lap(self, stage: int) -> None:
        laps, start = self.laps, self.mark
        super().lap(stage)
        if self.has_more_laps:
            return
        if laps and laps[-1][0] == stage:
            self.laps = (*laps[:-1], (stage, laps[-1][1], self.mark))
        elif len(laps) < _MOST_LAPS:
            self.laps = (*laps, (stage, start, self.mark))
        else:
            self.has_more_laps = True


def variable(name: str) -> str:
    """OpenTelemetry ignores the case of a choice, and takes an empty variable as unset."""
    return os.environ.get(name, "").strip().lower()
