"""A bench's figures, as a table and as data."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sagemaker_tfs import logs
from sagemaker_tfs.tools.bench.load import Step
from sagemaker_tfs.tools.bench.tuning import VARIED

_HEADING = "connections  requests/s    p50 ms    p99 ms  errors  where the time went, mean ms"
_ENOUGH_FOR_P99 = 100


def as_data(step: Step) -> dict[str, Any]:
    return {
        "connections": step.connections,
        "seconds": round(step.seconds, 3),
        "answered": step.latencies.count,
        "requests_per_second": round(step.rate, 2),
        "p50_ms": step.latencies.milliseconds(50),
        "p99_ms": step.latencies.milliseconds(99),
        "errors": dict(step.errors),
        "stages_ms": step.stages(),
        "generator_cpu": round(step.generator_cpu, 3),
        "generator_was_the_limit": step.is_generator_bound,
    }


def printer(say: Callable[[str], object]) -> Callable[[Step], object]:
    def show(step: Step) -> None:
        if step.connections == 1:
            say(_HEADING)
        say(_line(step))

    return show


def _line(step: Step) -> str:
    times = (step.latencies.milliseconds(percentile) for percentile in (50, 99))
    p50, p99 = ("-" if time is None else f"{time:.2f}" for time in times)
    stages = "  ".join(f"{name} {time:.2f}" for name, time in step.stages().items())
    limited = "  (limited by the load generator)" if step.is_generator_bound else ""
    return (
        f"{step.connections:>11} {step.rate:>11,.1f} {p50:>9} {p99:>9} {step.errors.total():>7,}  "
        f"{stages or '-'}{limited}"
    )


def described(step: Step) -> str:
    plural = "" if step.connections == 1 else "s"
    return (
        f"{step.rate:,.1f} requests/s at {step.connections} connection{plural}, "
        f"with a p99 of {step.latencies.milliseconds(99):.2f} ms"
    )


def varied(variables: Mapping[str, str]) -> dict[str, str]:
    """Return only the variables that tuning changes, since any other may hold a secret."""
    return {name: variables[name].strip() for name in VARIED if name in variables}


def env_options(variables: Mapping[str, str]) -> str:
    return " ".join(f"--env {shlex.quote(f'{k}={v}')}" for k, v in varied(variables).items())


def other_variables(given: Iterable[str]) -> list[str]:
    """Return a note on what else was in force, since `deploy` reads none of it from the shell."""
    inherited = (name for name in os.environ if name.startswith("SAGEMAKER_"))
    names = ", ".join(sorted({*given, *inherited} - set(VARIED)))
    return [f"every trial also had {names}, which the --env options leave out"] if names else []


def notes(steps: Sequence[Step], best: Step | None, is_local: bool) -> list[str]:
    found = []
    if failing := next((step for step in steps if step.errors), None):
        kinds = ", ".join(f"{count:,} x {kind}" for kind, count in failing.errors.items())
        found.append(
            f"failed requests count in no rate or percentile, and the load rose no further: "
            f"{kinds}. The first was {logs.one_line(failing.first_error)!r}"
        )
    if any(step.is_generator_bound for step in steps):
        found.append(
            "the load generator was the limit where marked, so the server can do more than that. "
            "Run several at once with --url, from another machine"
        )
    if any(step.latencies.count for step in steps) and not any(step.stages() for step in steps):
        found.append("the replies have no Server-Timing header, so their time cannot be split")
    if best and best.latencies.count < _ENOUGH_FOR_P99:
        found.append(
            f"the best p99 is just the slowest of {best.latencies.count} replies; raise --seconds"
        )
    if best and is_local:
        found.append(
            f"the figures are this machine's, where the load generator took "
            f"{best.generator_cpu:.0%} of a core. Choose settings on the endpoint's instance type"
        )
    return found
