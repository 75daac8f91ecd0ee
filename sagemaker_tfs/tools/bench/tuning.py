"""Try OpenVINO, workers, engines and batching, keeping each change that clearly serves more."""

import importlib.util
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
from sagemaker_tfs.tools.bench import agreement, merging, rows
from sagemaker_tfs.tools.bench.load import Step
from sagemaker_tfs.tools.bench.ramp import Ramp, doublings
from sagemaker_tfs.tools.harness import server
from sagemaker_tfs.tools.harness.client import Client
from sagemaker_tfs.tools.replay.comparison import Tolerance

log = logging.getLogger(__name__)
WORKERS, ENGINES = "SAGEMAKER_GUNICORN_WORKERS", "SAGEMAKER_TFS_INSTANCE_COUNT"
BATCHING, BATCH_SIZE = "SAGEMAKER_TFS_ENABLE_BATCHING", "SAGEMAKER_TFS_MAX_BATCH_SIZE"
KIND = "SAGEMAKER_TFS_ENGINE"
VARIED = (KIND, WORKERS, ENGINES, BATCHING, BATCH_SIZE)
# All requests wait in one queue, so that as many as possible are merged for the check.
EAGER = {
    WORKERS: "1",
    ENGINES: "1",
    BATCHING: "true",
    BATCH_SIZE: "4096",
    "SAGEMAKER_TFS_NUM_BATCH_THREADS": "1",
}
_GAIN = 1.05  # anything less may be noise, and is not worth more processes
_NO_GAIN = "it showed no clear gain within the budget"
_MOST_WORKERS, _MOST_ENGINES = 16, 4
_REQUESTS_IN_BATCH = (8, 32)
_MOST_BATCH_ROWS = 4096


def serving(
    model: Path, variables: Mapping[str, str], verbose: bool, warns: bool = True
) -> AbstractContextManager[server.Started]:
    """The server writes its access log, as it would on an endpoint."""
    return server.running(model, {"SAGEMAKER_TFS_ACCESS_LOG": "", **variables}, verbose, warns)


def may_try_openvino(given: Mapping[str, str]) -> bool:
    is_chosen = {**os.environ, **given}.get(KIND, "").strip().lower() not in ("", "auto")
    return not is_chosen and importlib.util.find_spec("openvino") is not None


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
    openvino: str | None = None
    notes: list[str] = field(default_factory=list)

    def run(self) -> Trial:
        parsed = settings.load(settings.Variables({**os.environ, **self.given}))
        # Both counts are explicit, so that `deploy` gets what was measured on any machine.
        start = {WORKERS: str(parsed.workers), ENGINES: "1", **self.given}
        is_off = BATCHING in self.given and not parsed.batching
        start[BATCHING] = "false" if is_off else "auto"  # `true` must first pass its check.
        with serving(self.model, start, self.verbose) as started:
            best = self._measure(start, started)
            found = self._rows(started)
            # Each engine would have a state of its own, and so answers of its own.
            contents = _contents(started.layout)
            most_engines = 1 if any(each.stateful for each in contents) else _MOST_ENGINES
            bodies = [self.ramp.body, *self.other_requests, *found.bodies]
            expected = None
            if may_try_openvino(self.given):
                expected = agreement.answers(started.url, self.ramp.headers, bodies)
        if expected:
            best = self._with_openvino(best, expected)
        for name, most in ((WORKERS, _MOST_WORKERS), (ENGINES, most_engines)):
            if name not in self.given:
                counts = map(str, doublings(min(parsed.cpus, most)))
                best = self._vary(best, [{name: n} for n in counts if n != start[name]])
        if is_off:
            return best
        signatures = [s for each in contents for s in each.signatures.values()]
        if signatures and not any(signature.batching_obstacle for signature in signatures):
            self.batching = "on by default, since the graph proves it safe"
            return best
        if self.given.get(BATCHING, "").lower() == "auto":
            self.batching = "on only where the graph proves it safe, as --env says"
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
                    tried = self._measure(base | change, started)
                best = self._better(best, tried)
            except SetupError as error:  # several engines may not fit in memory
                log.warning("gave up on %s: %s", change, printable(logs.one_line(error)))
        return best

    def _with_openvino(self, default: Trial, expected: agreement.Answers) -> Trial:
        variables = default.variables | {KIND: "openvino"}
        try:
            with serving(self.model, variables, self.verbose, False) as started:
                got = agreement.answers(started.url, self.ramp.headers, expected)
                if problem := agreement.objection(expected, got, self.tolerance):
                    self.openvino = f"not recommended: {problem}"
                    return default
                tried = self._measure(variables, started)
        except SetupError as error:
            self.openvino = f"not recommended: {logs.one_line(error)}"
            return default
        checked = "its answers to your requests agreed with the default engine's"
        if (best := self._better(default, tried)) is tried and self.ramp.best(tried.steps):
            self.openvino = f"recommended: {checked}. The endpoint needs the openvino image"
            return tried
        self.openvino = f"not recommended: {checked}, but {_NO_GAIN}"
        return default if best is tried else best

    def _with_batching(self, unbatched: Trial, found: rows.Rows) -> Trial:
        sizes = [
            str(n * found.total) for n in _REQUESTS_IN_BATCH if n * found.total <= _MOST_BATCH_ROWS
        ]
        if BATCH_SIZE in self.given:
            sizes = [self.given[BATCH_SIZE]]
        too_large = f"a request of {found.total:,} rows is a large batch already"
        if problem := self._objection(unbatched, found.bodies) if sizes else too_large:
            self.batching = f"not recommended: {problem}"
            return unbatched
        best = self._vary(unbatched, [{BATCHING: "true", BATCH_SIZE: size} for size in sizes])
        checked = "merged answers equalled separate ones"
        if best.variables == unbatched.variables or not self.ramp.best(best.steps):
            self.batching = f"not recommended: {checked}, but {_NO_GAIN}"
            return unbatched
        self.batching = f"recommended: {checked}"
        return best

    def _objection(self, unbatched: Trial, bodies: Sequence[bytes]) -> str | None:
        if len(set(bodies)) < 2:
            return merging.TOO_FEW_ROWS
        try:
            with serving(self.model, unbatched.variables | EAGER, self.verbose, False) as started:
                return merging.objection(started.url, self.ramp.headers, bodies, self.tolerance)
        except SetupError as error:
            return f"its check could not run: {error}"

    def _measure(self, variables: dict[str, str], started: server.Started) -> Trial:
        self.announce(variables)
        steps = self.ramp.run(f"{started.url}/invocations", True, self.show)
        self.trials.append(Trial(variables, steps))
        return self.trials[-1]

    def _better(self, kept: Trial, tried: Trial) -> Trial:
        """Measure the kept settings again. How far they move shows how noisy the machine is."""
        with serving(self.model, kept.variables, self.verbose, False) as started:
            again = self._measure(kept.variables, started)
        before, after, new = (self.ramp.best(trial.steps) for trial in (kept, again, tried))
        if not before and not after:  # go on from whichever is nearer to the budget
            return tried if new else min(again, tried, key=lambda trial: lowest_p99(trial.steps))
        low, high = sorted([(before or kept.steps[0]).rate, (after or again.steps[0]).rate])
        noise = high / low if low else math.inf
        if new and new.rate > high * max(noise, _GAIN):
            return tried
        if new and noise > _GAIN and new.rate > low / noise:
            change = " ".join(
                f"{k}={v}" for k, v in tried.variables.items() if kept.variables.get(k) != v
            )
            self.notes.append(
                f"the effect of {change} is within the noise, so it was not kept: it served "
                f"{new.rate:,.1f} requests/s, between baselines of {low:,.1f} and {high:,.1f}. "
                "Use an idle machine, or raise --seconds"
            )
        return again if after else kept


def _contents(layout: Layout) -> list[saved_model.Contents]:
    return [saved_model.read(path) for model in layout.models for path in model.versions.values()]


def lowest_p99(steps: Iterable[Step]) -> float:
    times = (step.latencies.milliseconds(99) for step in steps if not step.errors)
    return min((time for time in times if time is not None), default=math.inf)
