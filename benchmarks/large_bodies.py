"""make bench-memory: a worker's time and peak memory on large bodies, and on refused ones."""

import gzip
import json
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import psutil
import requests

from benchmarks import models, report
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto
from sagemaker_tfs.transport.grpc_client import local_channel
from tests.support.greedy import example, framed
from tests.support.samples import npy
from tests.support.servers import ATTRIBUTES, MODELS, Server

MEGABYTE = 2**20
CLIENTS, LIMIT_MB = 24, 1600
NPY, PREDICT = "application/x-npy", "/tensorflow.serving.PredictionService/Predict"
ROWS = np.random.default_rng(0).random((1000, 100)).round(4)


def bodies(megabytes: int) -> Iterator[tuple[str, str, bytes]]:
    def repeated(block: str, separator: str) -> bytes:
        return separator.join([block] * round(megabytes * MEGABYTE / len(block))).encode()

    yield (
        "JSON",
        "application/json",
        b'{"instances": [%b]}' % repeated(json.dumps(ROWS.tolist())[1:-1], ","),
    )
    yield (
        "CSV",
        "text/csv",
        repeated("\n".join(",".join(map(str, row)) for row in ROWS.tolist()), "\n"),
    )
    yield (
        ".npy",
        "application/x-npy",
        npy(np.resize(ROWS.astype(np.float32), (megabytes * MEGABYTE // 400, 100))),
    )
    if megabytes == 60:  # the worst case: two characters become four bytes
        yield "one-digit CSV", "text/csv", repeated(",".join("1" * 100), "\n")


def short_records(megabytes: int) -> Iterator[tuple[str, str, bytes, str, dict[str, str]]]:
    """The shorter the records, the more their Python objects weigh. Each names a test model."""
    record = framed(example(x=1.5))
    records = record * (megabytes * MEGABYTE // len(record))
    regress = {ATTRIBUTES: "tfs-method=regress,tfs-signature-name=regress"}
    yield "TFRecord, to predict", "application/x-tfrecord", records, "encoded", {}
    yield "TFRecord, to regress", "application/x-tfrecord", records, "affine", regress
    cities = [b"Oslo", b"007", b'"Washington, DC"']
    rows = b"".join(b"%d,%b,%d\n" % (20 + n % 50, cities[n % 3], n) for n in range(100_000))
    table = b"age,city,id\n" + rows * round(megabytes * MEGABYTE / len(rows))
    yield "named CSV", "text/csv", table, "customers", {}


def measure(
    body: bytes | Iterable[bytes], kind: str, model: str = "", **headers: str
) -> tuple[int, float, float, float]:
    """On a fresh server: the status, seconds, peak growth in MB, and the slowest ping."""
    with (
        Server(
            MODELS / model if model else models.path("dense"), SAGEMAKER_GUNICORN_WORKERS=1
        ).ready() as server,
        ThreadPoolExecutor() as pool,
    ):
        server.invoke([[0] * 100])
        status = Path(f"/proc/{server.workers()[0].pid}/status")

        def megabytes(field: str) -> float:
            return int(re.findall(rf"{field}:\s+(\d+)", status.read_text())[0]) / 1024

        idle, start, pings = megabytes("VmRSS"), time.monotonic(), [0.0]
        reply = pool.submit(
            lambda: (server.invoke(body, kind, headers=headers), time.monotonic() - start)
        )
        while not reply.done():
            pings.append(server.get("/ping").elapsed.total_seconds())
            time.sleep(0.02)
        response, seconds = reply.result()
        return response.status_code, seconds, megabytes("VmHWM") - idle, max(pings)


def crowd(protocol: str, model: str) -> tuple[object, ...]:
    """24 clients each send 64 MB at once. All must succeed, and the server keep to its limit."""
    values = np.zeros((64 * MEGABYTE // 400, 100), np.float32)
    head = serving.PredictRequest(model_spec={"name": model}).SerializeToString()
    body = npy(values) if protocol == "HTTP" else tensor_proto.append_map(head, 2, {"x": values})
    # On a busy machine, the last in line may wait longer than the usual deadline.
    variables = {"SAGEMAKER_TFS_MEMORY_LIMIT_MB": LIMIT_MB, "SAGEMAKER_TFS_TIMEOUT_SECONDS": 600}
    folder = MODELS / model if model == "echo" else models.path(model)
    with (
        Server(folder, grpc=True, **variables).ready() as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        url, headers = (
            f"http://127.0.0.1:{server.port}/invocations",
            {"Content-Type": NPY, "Accept": NPY},
        )

        def send() -> bool:
            if protocol == "HTTP":
                return bool(
                    requests.post(url, body, headers=headers, timeout=600).status_code == 200
                )
            with local_channel(server.address) as channel:
                return channel.unary_unary(PREDICT).future(body).code() == grpc.StatusCode.OK

        def megabytes() -> float:
            return float(sum(each.memory_full_info().pss for each in family) / MEGABYTE)

        family = [psutil.Process(server.process.pid), *server.family()]
        idle = peak = megabytes()
        start, replies = time.monotonic(), [pool.submit(send) for _ in range(CLIENTS)]
        while wait(replies, 0.1).not_done:
            peak = max(peak, megabytes())
        succeeded, seconds = sum(reply.result() for reply in replies), time.monotonic() - start
    row = protocol, model, succeeded, f"{seconds:.1f}", f"{idle:.0f}", f"{peak:.0f}"
    if succeeded < CLIENTS or peak >= LIMIT_MB:
        raise SystemExit(f"expected {CLIENTS} answers within {LIMIT_MB} MB, got {row}")
    return row


def main() -> None:
    rows = []
    for size in (6, 60, 200):
        dense: Iterator[Any] = ((*case, "", {}) for case in bodies(size))
        for name, kind, body, model, headers in chain(
            dense, short_records(size) if size < 200 else ()
        ):
            status, seconds, peak, ping = measure(body, kind, model, **headers)
            growth = f"{peak:.0f} MB, {peak * MEGABYTE / len(body):.1f} x"
            rows.append((f"{size} MB of {name}", status, f"{seconds:.2f}", growth, f"{ping:.2f}"))
    block = bytes(MEGABYTE)
    for name, oversized, headers in (
        ("2 GB, gzipped to 2 MB", gzip.compress(block) * 2048, {"Content-Encoding": "gzip"}),
        ("1.1 GB, chunked", iter([block] * 1100), {}),
    ):
        status, seconds, peak, ping = measure(oversized, "text/csv", **headers)
        rows.append((name, status, f"{seconds:.2f}", f"{peak:.0f} MB", f"{ping:.2f}"))
    header = ("Body", "Status", "Seconds", "Worker's peak above idle", "Slowest ping, s")
    crowds = report.table(
        (f"{CLIENTS} x 64 MB over", "Model", "Answers", "Seconds", "Idle PSS, MB", "Peak PSS, MB"),
        [crowd(protocol, model) for protocol in ("HTTP", "gRPC") for model in ("dense", "echo")],
    )
    report.publish("large-bodies", report.conditions(), report.table(header, rows), crowds)


if __name__ == "__main__":
    main()
