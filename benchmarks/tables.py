"""The CPU time of large tables: in a worker, and through `transform` beside pandas and Keras."""

import argparse
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import tensorflow as tf

from benchmarks import report
from benchmarks.load import cpu_seconds
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.harness.client import Client
from sagemaker_tfs.tools.transform import scoring
from sagemaker_tfs.tools.transform.pieces import Splitting
from tests.support import tables
from tests.support.servers import COMMAND, Server

ROWS, TURNS, PIECE_BYTES = 300_000, 5, 6 * MEGABYTE
TEXTS = {"id": str, "city": str}
Work = tuple[Callable[[], object], list[psutil.Process]]


def in_turns(works: Mapping[str, Work]) -> list[list[str]]:
    """The first turn includes any imports. The least of the others is the best estimate."""
    spent: dict[str, list[tuple[float, float]]] = {name: [] for name in works}
    for _ in range(TURNS):
        for name, (work, processes) in works.items():
            cpu, start = cpu_seconds(processes), time.monotonic()
            work()
            spent[name].append((cpu_seconds(processes) - cpu, time.monotonic() - start))
    return [
        [name, *(f"{seconds:.2f}" for seconds in (first[0], *min(rest)))]
        for name, (first, *rest) in spent.items()
    ]


def front_end(server: Server) -> list[psutil.Process]:
    return list(set(server.family()) - set(server.engines()))


def invoke(server: Server, body: bytes, kind: str) -> None:
    server.invoke(body, kind, accept=kind).raise_for_status()


def transform(server: Server, folder: Path) -> None:
    task = scoring.plan(folder / "in.csv", str(folder / "out.csv"), None, None, [])
    client = Client(f"{server.url}/invocations", {}, 2, is_ours=True)
    scoring.Scorer(task, client, Splitting(PIECE_BYTES), 2).run(task.output)


def with_pandas(model: Any, folder: Path) -> None:
    rows = pd.read_csv(folder / "in.csv", dtype=TEXTS)
    inputs = {name: tf.constant(rows[name].to_numpy())[:, None] for name in model.input}
    churn = model.predict(inputs, batch_size=8192, verbose=0)["churn"][:, 0]
    rows[["id"]].assign(churn=churn).to_csv(folder / "pandas.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="another installation's sagemaker-tfs command")
    commands = {"the worker": COMMAND, "the other one": parser.parse_args().against}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        model = tables.export_model(folder / "model")
        tables.write_rows(folder / "in.csv", ROWS)
        frame = pd.read_csv(folder / "in.csv", dtype=TEXTS)
        bodies = {
            "text/csv": (folder / "in.csv").read_bytes(),
            "application/jsonlines": frame.to_json(orient="records", lines=True).encode(),
        }
        variables = {
            "SAGEMAKER_BATCH": "true",
            "SAGEMAKER_GUNICORN_WORKERS": 1,
            "SAGEMAKER_TFS_WAIT_TIME_SECONDS": 600,
            "SAGEMAKER_TFS_JSONLINES_PER_RECORD": "true",
        }
        servers = {
            name: stack.enter_context(Server(folder / "model", command=command, **variables))
            for name, command in commands.items()
            if command
        }
        works: dict[str, Work] = {}
        for kind, body in bodies.items():
            piece = body[: body.rindex(b"\n", 0, PIECE_BYTES) + 1]
            for name, server in servers.items():
                work = partial(invoke, server.ready(), piece, kind)
                works[f"6 MB of {kind}, in {name}"] = work, front_end(server)
        ours, own = servers["the worker"], [psutil.Process()]
        works[f"transform of {ROWS:,} rows"] = partial(transform, ours, folder), own + ours.family()
        works["pandas and model.predict"] = partial(with_pandas, model, folder), own
        rows = in_turns(works)
        tables.check(model, folder / "in.csv", folder / "out.csv")
    header = ["Work", "CPU seconds, first turn", "CPU seconds", "Seconds"]
    report.publish("tables", report.conditions(), report.table(header, rows))


if __name__ == "__main__":
    main()
