"""What tracing costs a worker, for docs/performance.md. Needs wrk."""

import argparse
from contextlib import ExitStack
from statistics import median

from benchmarks import load, report
from tests.support.collector import Collector
from tests.support.servers import MODELS, Server

BODY = b'{"instances": [[2]]}'
CONNECTIONS = 8
SHARES = {"Off": None, "1% of requests": 0.01, "Every request": 1}


def variables(collector: Collector, share: float | None) -> dict[str, object]:
    tracing = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url,
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": share,
    }
    return {"SAGEMAKER_GUNICORN_WORKERS": 1} | (tracing if share else {})


def microseconds(server: Server, seconds: int) -> float:
    (worker,) = server.workers()
    before = sum(worker.cpu_times()[:2])
    run = load.http(f"{server.url}/invocations", BODY, "application/json", CONNECTIONS, seconds)
    assert not run.errors
    return (sum(worker.cpu_times()[:2]) - before) / run.requests * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with Collector() as collector, ExitStack() as stack:
        servers = [
            stack.enter_context(Server(MODELS / "affine", **variables(collector, share))).ready()
            for share in SHARES.values()
        ]
        rounds = []
        for _ in range(arguments.rounds):
            rounds.append([microseconds(server, arguments.seconds) for server in servers])
            collector.spans.clear()
        rows = [
            (name, round(median(costs)), round(server.workers()[0].memory_info().rss / 2**20))
            for name, server, costs in zip(SHARES, servers, zip(*rounds, strict=True), strict=True)
        ]
    header = "Tracing", "CPU for each request, µs", "Memory, MB"
    report.publish("tracing", report.conditions(), report.table(header, rows))


if __name__ == "__main__":
    main()
