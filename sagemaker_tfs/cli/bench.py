"""Load a model with your own request, and find the settings that suit a latency budget."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sagemaker_tfs.cli import deploy, invoke, options, signals
from sagemaker_tfs.errors import SetupError, printable

if TYPE_CHECKING:
    from sagemaker_tfs.tools.bench.ramp import Ramp
    from sagemaker_tfs.tools.bench.tuning import Trial

_MOST_CONNECTIONS = 1000  # under the usual limit on open files


class _Findings(NamedTuple):
    trials: list[Trial]
    chosen: Trial
    notes: Sequence[str]
    batching: str | None = None
    openvino: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="the body of one typical request")
    target = parser.add_mutually_exclusive_group(required=True).add_argument
    target("--url", help="a server, such as http://127.0.0.1:8080")
    target("--model", type=Path, metavar="DIR", help="a model to serve meanwhile, as for serve")
    add(
        "--seconds",
        type=options.positive,
        default=3.0,
        metavar="N",
        help="at each concurrency; default 3",
    )
    add("--connections", type=deploy.count, default=64, metavar="N", help="the most; default 64")
    add("--p99-ms", type=options.positive, metavar="N", help="a budget; with --model, try settings")
    add(
        "--also",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="more requests of the same type, on which to check batching and OpenVINO",
    )
    add("--json", action="store_true", help="print JSON")
    options.add_request(parser, "by the file's extension", "application/json")
    options.add_server(parser)
    options.add_tolerance(parser, "comparing answers, for batching and OpenVINO")


def run(arguments: argparse.Namespace) -> None:
    from sagemaker_tfs.tools.bench import summary
    from sagemaker_tfs.tools.bench.ramp import Ramp

    options.check_server(arguments)
    tunes = bool(arguments.model and arguments.p99_ms)
    if arguments.also and not tunes:
        raise SetupError(
            "--also is for the checks of batching and OpenVINO, which need --model and --p99-ms"
        )
    if arguments.connections > _MOST_CONNECTIONS:
        raise SetupError(
            f"expected at most {_MOST_CONNECTIONS} connections, got {arguments.connections}"
        )
    fields = options.request_fields(arguments)
    fields["ContentType"] = fields.get("ContentType") or invoke.type_of(str(arguments.file))
    headers = invoke.as_headers({"Accept": "application/json"} | fields)
    body = arguments.file.read_bytes()
    ramp = Ramp(body, headers, arguments.seconds, arguments.connections, arguments.p99_ms)
    signals.clean_up_on_exit()
    say = partial(print, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    trials, chosen, notes, batching, openvino = (_tune if tunes else _measure)(arguments, ramp, say)
    best = ramp.best(chosen.steps)
    steps = [step for trial in trials for step in trial.steps]
    report: dict[str, Any] = {
        "trials": [
            {"env": summary.varied(t.variables), "steps": list(map(summary.as_data, t.steps))}
            for t in trials
        ],
        "best": best and {"env": summary.varied(chosen.variables), **summary.as_data(best)},
        "batching": batching,
        "openvino": openvino,
        "notes": [*notes, *summary.notes(steps, best, is_local=bool(arguments.model))],
    }
    if tunes:
        report["notes"] += summary.other_variables(dict(arguments.env))
    if arguments.json:
        print(json.dumps(report, indent=2), flush=True)
    else:
        lines = ["", *(f"note: {note}" for note in report["notes"])]
        lines += [f"OpenVINO is {openvino}"] if openvino else []
        lines += [f"batching is {batching}"] if batching else []
        lines += [f"best: {summary.described(best)}"] if best else []
        lines += [summary.env_options(chosen.variables)] if best and tunes else []
        say(*map(printable, lines), sep="\n")
    if not best:
        from sagemaker_tfs.tools.bench.tuning import lowest_p99

        if (lowest := lowest_p99(steps)) == math.inf:
            raise SetupError(f"requests failed even one at a time, with {steps[0].first_error}")
        raise SetupError(f"nothing met a p99 of {ramp.p99_ms:g} ms; the lowest was {lowest:.2f} ms")


def _measure(arguments: argparse.Namespace, ramp: Ramp, say: Callable[..., None]) -> _Findings:
    from sagemaker_tfs.tools.bench import summary
    from sagemaker_tfs.tools.bench.tuning import Trial, may_try_openvino, serving

    variables, url = dict(arguments.env), arguments.url
    with ExitStack() as stack:
        if arguments.model:
            running = serving(arguments.model, variables, arguments.verbose)
            url = stack.enter_context(running).url
        steps = ramp.run(invoke.invocations_url(url), bool(arguments.model), summary.printer(say))
    notes = []
    if arguments.model and may_try_openvino(variables):
        notes.append("OpenVINO is installed. Give --p99-ms to try it, and other settings")
    return _Findings([trial := Trial(variables, steps)], trial, notes)


def _tune(arguments: argparse.Namespace, ramp: Ramp, say: Callable[..., None]) -> _Findings:
    from sagemaker_tfs.tools.bench import summary
    from sagemaker_tfs.tools.bench.tuning import Tuner
    from sagemaker_tfs.tools.replay.comparison import Tolerance

    def announce(variables: Mapping[str, str]) -> None:
        if tuner.trials:
            say()
        is_repeat = any(trial.variables == variables for trial in tuner.trials)
        say(summary.env_options(variables), *(["(the baseline again)"] if is_repeat else []))

    tuner = Tuner(
        arguments.model,
        dict(arguments.env),
        ramp,
        [path.read_bytes() for path in arguments.also],
        Tolerance(**options.tolerance_fields(arguments)),
        arguments.verbose,
        announce,
        summary.printer(say),
    )
    chosen = tuner.run()
    return _Findings(tuner.trials, chosen, tuner.notes, tuner.batching, tuner.openvino)
