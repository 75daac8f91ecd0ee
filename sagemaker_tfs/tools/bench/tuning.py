"""Try workers, then engines, then batching, keeping each change that serves more in the budget."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sagemaker_tfs import logs, settings
from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.models.discovery import Layout
from sagemaker_tfs.tools.bench import merging, rows
from sagemaker_tfs.tools.bench.load import Step
from sagemaker_tfs.tools.bench.ramp import Ramp, doublings
from sagemaker_tfs.tools.harness import server
from sagemaker_tfs.tools.harness.client import Client
from sagemaker_tfs.tools.replay.comparison import Tolerance

log = logging.getLogger(__name__)
WORKERS, ENGINES = "SAGEMAKER_GUNICORN_WORKERS", "SAGEMAKER_TFS_INSTANCE_COUNT"
BATCHING, BATCH_SIZE = "SAGEMAKER_TFS_ENABLE_BATCHING", "SAGEMAKER_TFS_MAX_BATCH_SIZE"
VARIED = (WORKERS, ENGINES, BATCHING, BATCH_SIZE)
# All requests wait in one queue, so that as many as possible are merged for the check.
EAGER = {
    WORKERS: "1",
    ENGINES: "1",
    BATCHING: "true",
    BATCH_SIZE: "4096",
    "SAGEMAKER_TFS_NUM_BATCH_THREADS": "1",
}
_GAIN = 1.05  # anything less may be noise, and is not worth more processes
_MOST_WORKERS, _MOST_ENGINES = 16, 4
_REQUESTS_IN_BATCH = (8, 32)
_MOST_BATCH_ROWS = 4096


def serving(
    model: Path, variables: Mapping[str, str], verbose: bool, warns: bool = True
) -> AbstractContextManager[server.Started]:
    """The server writes its access log, as it would on an endpoint."""
    return server.running(model, {"SAGEMAKER_TFS_ACCESS_LOG": "", **variables}, verbose, warns)


class Trial(NamedTuple):
    variables: dict[str, str]
    steps: list[Step]


@dataclass
class Tuner:
    model: Path
    given: Mapping[str, str]  # these stay as they are, but batching must still pass its check
    ramp: Ramp
    other_requests: Sequence[bytes]
    tolerance: Tolerance
    verbose: bool
    announce: Callable[[Mapping[str, str]], object]
    show: Callable[[Step], object]
    trials: list[Trial] = field(default_factory=list)
    batching: str = "not recommended: --env turns it off"

    def run(self) -> Trial:
        parsed = settings.load(settings.Variables({**os.environ, **self.given}))
        # Both counts are explicit, so that `deploy` gets what was measured on any machine.
        start = {WORKERS: str(parsed.workers), ENGINES: "1", **self.given, BATCHING: "false"}
        with serving(self.model, start, self.verbose) as started:
            best = self._measure(start, started)
            found = self._rows(started)
            # Each engine would have a state of its own, and so answers of its own.
            most_engines = 1 if _has_state(started.layout) else _MOST_ENGINES
        for name, most in ((WORKERS, _MOST_WORKERS), (ENGINES, most_engines)):
            if name not in self.given:
                counts = map(str, doublings(min(parsed.cpus, most)))
                best = self._vary(best, [{name: n} for n in counts if n != start[name]])
        if BATCHING in self.given and not parsed.batching:
            return best
        return self._with_batching(best, found)

    def _rows(self, started: server.Started) -> rows.Rows:
        client = Client(f"{started.url}/invocations", self.ramp.headers, 1, is_ours=True)
        own, *others = (
            rows.split(body, self.ramp.headers["Content-Type"], lambda b: client.exchange(b, {}).ok)
            for body in (self.ramp.body, *self.other_requests)
        )
        return rows.Rows(own.total, [body for part in (own, *others) for body in part.bodies])

    def _vary(self, best: Trial, changes: Iterable[dict[str, str]]) -> Trial:
        base = best.variables
        for change in changes:
            try:
                with serving(self.model, base | change, self.verbose, False) as started:
                    best = self._better(best, self._measure(base | change, started))
            except SetupError as error:  # several engines may not fit in memory
                log.warning("gave up on %s: %s", change, printable(logs.one_line(error)))
        return best

    def _with_batching(self, unbatched: Trial, found: rows.Rows) -> Trial:
        sizes = [
            str(n * found.total) for n in _REQUESTS_IN_BATCH if n * found.total <= _MOST_BATCH_ROWS
        ]
        if BATCH_SIZE in self.given:
            sizes = [self.given[BATCH_SIZE]]
        too_large = f"a request of {found.total:,} rows is a large batch already"
        if problem := self._objection(found.bodies) if sizes else too_large:
            self.batching = f"not recommended: {problem}"
            return unbatched
        best = self._vary(unbatched, [{BATCHING: "true", BATCH_SIZE: size} for size in sizes])
        checked = "merged answers equalled separate ones"
        if best is unbatched or not self.ramp.best(best.steps):
            self.batching = f"not recommended: {checked}, but it did not gain 5% within the budget"
            return unbatched
        self.batching = f"recommended: {checked}"
        return best

    def _objection(self, bodies: Sequence[bytes]) -> str | None:
        if len(set(bodies)) < 2:
            return merging.TOO_FEW_ROWS
        try:
            with serving(self.model, {**self.given, **EAGER}, self.verbose, False) as started:
                return merging.objection(started.url, self.ramp.headers, bodies, self.tolerance)
        except SetupError as error:
            return f"its check could not run: {error}"

    def _measure(self, variables: dict[str, str], started: server.Started) -> Trial:
        self.announce(variables)
        steps = self.ramp.run(f"{started.url}/invocations", True, self.show)
        self.trials.append(Trial(variables, steps))
        return self.trials[-1]

    def _better(self, kept: Trial, tried: Trial) -> Trial:
        old, new = self.ramp.best(kept.steps), self.ramp.best(tried.steps)
        if old is None and new is None:  # go on from whichever is nearer to the budget
            return min(kept, tried, key=lambda trial: lowest_p99(trial.steps))
        return tried if new and (old is None or new.rate > _GAIN * old.rate) else kept


def _has_state(layout: Layout) -> bool:
    folders = (folder for model in layout.models for folder in model.versions.values())
    return any(saved_model.read(folder).stateful for folder in folders)


def lowest_p99(steps: Iterable[Step]) -> float:
    times = (step.latencies.milliseconds(99) for step in steps if not step.errors)
    return min((time for time in times if time is not None), default=math.inf)
