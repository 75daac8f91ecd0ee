"""make bench-on-demand. It exits with 1 on a wrong answer, a failure or too much memory."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.on_demand import demand, models, publishing
from sagemaker_tfs.settings import MEGABYTE
from tests.support.servers import MODELS, Server

_CLIENTS, _WORKERS = 16, 2
_USABLE = 0.9  # of the memory limit
_SIZES = (10, 10_000)


def _server(root: Path, **variables: object) -> Server:
    return Server(
        root,
        "--on-demand",
        SAGEMAKER_GUNICORN_WORKERS=_WORKERS,
        SAGEMAKER_TFS_ACCESS_LOG="off",
        **variables,
    )


def _spread(times: list[float]) -> str:
    digits = 1 if times and statistics.median(times) < 100 else 0
    return " / ".join(f"{np.percentile(times or [np.nan], q):,.{digits}f}" for q in (50, 99))


def _under_demand(
    server: Server, count: int, draws: int, limit: int | None, faults: list[str]
) -> dict[str, object]:
    numbers, since = demand.skewed(count, draws), time.monotonic()
    with demand.watched(server) as peaks:
        tally = demand.run(server, numbers, _CLIENTS)
    seconds, peak = time.monotonic() - since, round(peaks.memory / MEGABYTE)
    faults += [*tally.wrong, *tally.failed]
    if limit and peaks.memory > limit * MEGABYTE:
        faults.append(f"{peak} MB is over the limit of {limit} MB")
    return {
        "Requests, and seconds": f"{len(numbers)} in {seconds:.0f}",
        "Models that answered": len(tally.served),
        "Wrong answers": len(tally.wrong),
        "Failed requests": len(tally.failed),
        "Loads": round(server.metric("model_loads_total")),
        "Evictions": round(server.metric("model_evictions_total")),
        "Models loaded, median and most": (
            f"{statistics.median(peaks.loaded):.0f} and {max(peaks.loaded):.0f}"
        ),
        "Peak memory, MB": f"{peak} of {limit}" if limit else peak,
        "Requests that waited for a load": len(tally.cold),
        "Cold, ms (median / 99%)": _spread(tally.cold),
        "Warm, ms (median / 99%)": _spread(tally.warm),
    }


def _serving(root: Path, count: int, room: int, draws: int, faults: list[str]) -> list[str]:
    with _server(root, SAGEMAKER_TFS_MAX_LOADED_MODELS=room).ready() as server:
        first = demand.run(server, [0], 1)
        filling = demand.run(server, list(range(1, room)), _CLIENTS)
        limit = round(demand.memory(server) / _USABLE / MEGABYTE)
        by_count = _under_demand(server, count, draws, None, faults)
        alone = demand.run(server, [*range(count - 8, count), *[count - 1] * 500], 1)
    for tally in (first, filling, alone):
        faults += [*tally.wrong, *tally.failed]
    # With no limit on an engine's models, nothing but memory can cause an eviction.
    variables = {"SAGEMAKER_TFS_MEMORY_LIMIT_MB": limit, "SAGEMAKER_TFS_MODELS_PER_ENGINE": count}
    with _server(root, **variables).ready() as server:
        by_memory = _under_demand(server, count, draws, limit, faults)
    header = (f"{_CLIENTS} clients", f"At most {room} models", "By the memory limit alone")
    lone = [
        ("The first, which starts an engine", f"{sum(first.cold):,.0f}"),
        ("Cold, with an eviction", f"{statistics.median(alone.cold):,.0f}"),
        ("Warm", f"{statistics.median(alone.warm):.1f}"),
    ]
    return [
        report.table(header, [(key, by_count[key], by_memory[key]) for key in by_count]),
        report.table(("One client's request", "Median, ms"), lone),
    ]


def _starts(scratch: Path) -> list[str]:
    """Return the median time until ping passes, for each number of models."""
    graph = shutil.copy(MODELS / "echo/1/saved_model.pb", scratch)
    for size in _SIZES:
        for number in range(size):
            (version := scratch / str(size) / models.name(number) / "1").mkdir(parents=True)
            os.link(graph, version / "saved_model.pb")
    times: dict[int, list[float]] = {size: [] for size in _SIZES}
    for size in _SIZES * 3:
        since = time.monotonic()
        with _server(scratch / str(size)).ready():
            times[size].append(time.monotonic() - since)
    return [f"{statistics.median(times[size]):.2f}" for size in _SIZES]


def _growth(scratch: Path) -> str:
    # Enough changes for a snapshot of each table, whose cost belongs in the mean.
    changes = [publishing.cost(size, max(size, 1000) + 10) for size in _SIZES]
    wholes = [publishing.cost(size, 4, is_whole=True) for size in _SIZES]
    rows = [
        ("From the command until ping passes, s", *_starts(scratch)),
        ("Publishing a load or an eviction, µs", *(f"{cost:,.0f}" for cost, _ in changes)),
        ("A worker reading that, µs", *(f"{cost:,.0f}" for _, cost in changes)),
        ("For comparison, publishing the whole table, µs", *(f"{cost:,.0f}" for cost, _ in wholes)),
    ]
    return report.table(("", *(f"{size:,} models" for size in _SIZES)), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--room", type=int, default=30)
    parser.add_argument("--draws", type=int, default=300, help="requests drawn by Zipf's law")
    options = parser.parse_args()
    faults: list[str] = []
    with tempfile.TemporaryDirectory(prefix="on-demand-") as name:
        root = Path(name, "models")
        growth = _growth(Path(name))
        models.build(root, options.models)
        tables = _serving(root, options.models, options.room, options.draws, faults)
    what = f"There are {options.models} models of {models.MEGABYTES} MB, and {_WORKERS} workers."
    report.publish("on-demand", f"{report.conditions()} {what}", *tables, growth)
    if faults:
        sys.exit("\n".join(faults[:20]))


if __name__ == "__main__":
    main()
