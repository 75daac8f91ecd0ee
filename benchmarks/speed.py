"""make bench: this code, nginx and the bare engine, taking turns."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import contenders, report
from benchmarks.contenders import Load, Work
from benchmarks.load import cpu_seconds
from tests.support.servers import Server


@dataclass
class Contender:
    load: Load
    processes: Callable[[], list[psutil.Process]] = list
    rates: list[float] = field(default_factory=list)
    microseconds: list[float] = field(default_factory=list)

    def run(self, seconds: int) -> None:
        for _ in range(20):  # an engine goes on with what the turn before left it
            if psutil.cpu_percent(0.05) < 30:
                break
        processes = self.processes()
        before = cpu_seconds(processes)
        run = self.load(seconds)
        if run.errors:
            sys.exit(f"{run.errors} of {run.requests} requests failed, so the run means nothing")
        self.rates.append(run.rate)
        self.microseconds.append((cpu_seconds(processes) - before) / run.requests * 1e6)

    @property
    def rate(self) -> float:
        return round(rate := statistics.median(self.rates), 1 if rate < 100 else None)

    @property
    def cpu(self) -> int:
        return round(statistics.median(self.microseconds))


def _front_end(server: Server) -> list[psutil.Process]:
    """The last release calls its workers' package `worker`."""
    workers = server.matching("frontend.main") + server.matching("worker.main")
    if not workers:
        sys.exit("found no worker to measure")
    return workers + server.scripts()


def measure(
    works: list[Work], rounds: int, seconds: int, with_release: bool
) -> dict[Work, list[Contender]]:
    """Return this code, the rivals and then any earlier release, for each work."""
    results = {}
    for setup in dict.fromkeys(work.setup for work in works):
        with ExitStack() as stack:
            (scratch := Path(stack.enter_context(tempfile.TemporaryDirectory()))).chmod(0o755)
            servers = [
                stack.enter_context(contenders.start(setup, is_release, scratch))
                for is_release in {False, with_release}
            ]
            for server in servers:
                server.ready()
            for work in (work for work in works if work.setup == setup):
                found = [Contender(work.on(s), lambda s=s: _front_end(s)) for s in servers]
                if work.has_rivals:
                    found[1:1] = map(Contender, contenders.rivals(work, stack, scratch))
                for contender in found:
                    contender.load(1)
                # Requests that are cut off at the end cost CPU too, so slow ones get longer turns.
                turn = seconds * (3 if len(work.body) > 10**6 else 1)
                for _ in range(rounds):
                    for contender in found:
                        contender.run(turn)
                results[work] = found
                print(work.name, [(c.cpu, c.rate) for c in found], file=sys.stderr, flush=True)
    return {work: results[work] for work in works}


def table(results: dict[Work, list[Contender]]) -> str:
    """Each ratio divides the rounded figures beside it, so that a reader can check it."""
    rows = []
    for work, (new, *others) in results.items():
        rivals = others[:2] if work.has_rivals else []
        cells = [f"{rival.rate:g} ({new.rate / rival.rate:.2f})" for rival in rivals] or ["", ""]
        rows.append((work.name, new.cpu, f"{new.rate:g}", *cells))
    header = "Work", "Front end's CPU, µs", "Requests/s", "nginx", "The engine alone"
    return report.table(header, rows)


def against_last_release(results: dict[Work, list[Contender]]) -> str:
    rows = [
        (
            work.name,
            old.cpu,
            new.cpu,
            f"{old.rate:g}",
            f"{new.rate:g}",
            f"{new.rate / old.rate:.2f}",
        )
        for work, (new, *_, old) in results.items()
    ]
    header = "Work", "Last release, µs", "Now, µs", "Last release, requests/s", "Now", "Ratio"
    return report.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--only", nargs="+", help="words of the works' names; nothing is written")
    parser.add_argument("--regressions", action="store_true", help="also run the last release")
    arguments = parser.parse_args()
    if not shutil.which("wrk") or not contenders.nginx_program():
        sys.exit("this needs wrk and nginx: apt-get install wrk nginx-light")
    words = arguments.only or [""]
    works = [work for work in contenders.works() if any(word in work.name for word in words)]
    results = measure(works, arguments.rounds, arguments.seconds, arguments.regressions)
    if arguments.regressions:
        print(against_last_release(results), end="\n\n")
    if arguments.only:
        print(table(results))
    else:
        method = (
            f"Medians of {arguments.rounds} rounds of {arguments.seconds} s, "
            "or of three times that for large bodies."
        )
        report.publish("speed", f"{report.conditions()} {method}", table(results))


if __name__ == "__main__":
    main()
