"""make soak: valid and bad requests, while engines and workers are killed and versions swapped."""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import requests

from benchmarks import report
from tests.support.samples import export_offset, npy
from tests.support.servers import Server

FAULT_SECONDS = 15
MOST_REQUESTS = 500_000
BAD = (
    ("application/json", b'{"instances": [[1], 2]}'),
    ("application/json", b"[" * 5000),
    ("text/csv", b"1\nabc"),
    ("application/x-npy", b"\x93NUMPY"),
    ("image/png", b"\x89PNG"),
    ("a/b", b""),
)


def client(url: str, seed: int, end: float) -> Counter[str]:
    """Version n adds n % 2 + 1, and every request has its own numbers, so a mix-up shows."""
    chance, outcomes = random.Random(seed), Counter[str]()
    with requests.Session() as session:
        while time.monotonic() < end and outcomes.total() < MOST_REQUESTS:
            values = [
                chance.randrange(100_000) * 10 for _ in range(chance.choice([1, 3, 50, 8000]))
            ]
            valid = (
                ("application/json", json.dumps({"instances": values}).encode()),
                ("text/csv", "\n".join(map(str, values)).encode()),
                ("application/x-npy", npy(np.array(values))),
            )
            is_valid = chance.random() < 0.8
            kind, body = chance.choice(valid if is_valid else BAD)
            try:
                reply = session.post(url, data=body, headers={"Content-Type": kind}, timeout=30)
            except requests.Timeout:
                outcomes["hung"] += 1
            except requests.RequestException:
                outcomes["cut off by a killed worker"] += 1
            else:
                outcomes[outcome := judge(reply, values if is_valid else None)] += 1
                if outcome == "wrong":
                    print(kind, body[:40], reply.status_code, reply.text[:300], flush=True)
    return outcomes


def judge(reply: requests.Response, values: list[int] | None) -> str:
    if reply.status_code == 503 and "error" in reply.json():
        return "503 from a killed engine"
    if values is None:
        return (
            "refused, rightly"
            if reply.status_code in (400, 415) and "error" in reply.json()
            else "wrong"
        )
    answers = ([value + offset for value in values] for offset in (1, 2))
    return "right" if reply.ok and reply.json()["predictions"] in answers else "wrong"


def disturb(
    server: Server, scratch: Path, end: float
) -> tuple[Counter[str], list[dict[str, float]]]:
    """Always kill the youngest, so that the oldest of each kind lives long enough to leak."""
    faults, memory, version = Counter[str](), [], 1
    watched = {"supervisor": psutil.Process(server.process.pid)}
    watched |= {
        name: min(group(), key=psutil.Process.create_time)
        for name, group in (("worker", server.workers), ("engine", server.engines))
    }
    while time.monotonic() + FAULT_SECONDS < end:
        time.sleep(FAULT_SECONDS)
        memory.append(
            {name: process.memory_info().rss / 2**20 for name, process in watched.items()}
        )
        fault = ("engine kills", "worker kills", "version swaps")[faults.total() % 3]
        faults[fault] += 1
        if fault == "version swaps":
            version += 1
            shutil.copytree(scratch / f"adds{version % 2 + 1}", scratch / f"model/{version}")
            shutil.rmtree(scratch / f"model/{version - 1}")
            continue
        with suppress(psutil.NoSuchProcess):
            victims = server.engines() if fault == "engine kills" else server.workers()
            next(process for process in victims if process not in watched.values()).kill()
    return faults, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = max(parser.parse_args().seconds, 8 * FAULT_SECONDS)
    variables = {"SAGEMAKER_TFS_INSTANCE_COUNT": 2, "SAGEMAKER_GUNICORN_WORKERS": 2}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(8) as pool:
        scratch = Path(name)
        for offset in (1, 2):
            export_offset(scratch / f"adds{offset}", offset)
        shutil.copytree(scratch / "adds2", scratch / "model/1")
        with Server(scratch / "model", "--watch", **variables).ready() as server:
            end = time.monotonic() + seconds
            clients = [
                pool.submit(client, f"{server.url}/invocations", seed, end) for seed in range(8)
            ]
            faults, memory = disturb(server, scratch, end)
            outcomes = sum((future.result() for future in clients), Counter[str]())
            exit_code = server.stop()
    quarter = len(memory) // 4
    rows: list[tuple[str, object]] = [
        *faults.items(),
        *({"wrong": 0, "hung": 0} | outcomes).items(),
    ]
    grew = False
    for kind in memory[0]:
        early, late = (
            statistics.median(s[kind] for s in part)
            for part in (memory[quarter : 2 * quarter], memory[-quarter:])
        )
        grew |= late > early * 1.1
        rows.append((f"{kind} memory, second and last quarter", f"{early:.0f} and {late:.0f} MB"))
    method = f"{report.conditions()} {seconds} s, 8 clients, 2 workers, 2 engines."
    report.publish("soak", method, report.table(("What", "Count"), rows))
    sys.exit(bool(outcomes["wrong"] or outcomes["hung"] or grew or exit_code))


if __name__ == "__main__":
    main()
