"""Clients with skewed demand, whose every answer is checked, and the server's memory meanwhile."""

import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil
import requests

from benchmarks.on_demand import models
from sagemaker_tfs.supervisor.lifecycle.memory import used_by
from tests.support.servers import ATTRIBUTES, Server, in_parallel

SKEW = 1.5  # the exponent of Zipf's law
_COLD_MS = 25  # in the stage `queue`, where nothing but a load makes so few clients wait


@dataclass
class Tally:
    cold: list[float] = field(default_factory=list)  # in ms
    warm: list[float] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    served: set[int] = field(default_factory=set)


@dataclass
class Peaks:
    memory: int = 0
    loaded: list[float] = field(default_factory=list)


def skewed(count: int, draws: int) -> list[int]:
    """Draw by Zipf's law, and add each model that was never drawn."""
    chance = random.Random(0)
    drawn = chance.choices(range(count), [(rank + 1) ** -SKEW for rank in range(count)], k=draws)
    drawn += set(range(count)) - set(drawn)
    chance.shuffle(drawn)
    return drawn


def run(server: Server, numbers: list[int], clients: int) -> Tally:
    tally, pending = Tally(), iter(list(enumerate(numbers)))

    def client(_: int) -> None:
        with requests.Session() as session:
            for turn, number in pending:
                _call(session, server.url, turn, number, tally)

    in_parallel(client, range(clients), clients)
    return tally


def _call(session: requests.Session, url: str, turn: int, number: int, tally: Tally) -> None:
    """The protocols take turns."""
    name, x = models.name(number), turn % 1000
    tensor = {"name": "x", "shape": [1], "datatype": "FP32", "data": [x]}
    path, body = (
        ("/invocations", {"instances": [x]}),
        (f"/v1/models/{name}:predict", {"instances": [x]}),
        (f"/v2/models/{name}/infer", {"inputs": [tensor]}),
    )[turn % 3]
    since = time.monotonic()
    try:
        headers = {ATTRIBUTES: f"tfs-model-name={name}"}
        reply = session.post(url + path, json=body, headers=headers, timeout=120)
    except requests.RequestException as error:
        tally.failed.append(f"{name}: {error}")
        return
    elapsed = (time.monotonic() - since) * 1e3
    if not reply.ok:
        tally.failed.append(f"{name}: {reply.status_code} {reply.text}")
        return
    answer = reply.json()
    if (answer.get("predictions") or answer["outputs"][0]["data"]) != [x + number]:
        tally.wrong.append(f"{name} for {x}: {reply.text}")
    waited = float(re.findall(r"queue;dur=([\d.]+)", reply.headers["Server-Timing"])[0])
    (tally.cold if waited > _COLD_MS else tally.warm).append(elapsed)
    tally.served.add(number)


def memory(server: Server) -> int:
    """The larger of the server's own measure and the sum of its processes' PSS."""
    supervisor, pss = psutil.Process(server.process.pid), 0
    for process in (supervisor, *server.family()):
        with suppress(psutil.Error):
            pss += process.memory_full_info().pss
    return max(pss, used_by(supervisor))


@contextmanager
def watched(server: Server) -> Iterator[Peaks]:
    peaks, is_done = Peaks(), threading.Event()

    def watch() -> None:
        while not is_done.wait(0.2):
            peaks.memory = max(peaks.memory, memory(server))

    def count() -> None:
        while not is_done.wait(2):
            found = re.findall(
                r"(?m)^sagemaker_tfs_loaded_models (.*)", server.get("/metrics").text
            )
            peaks.loaded.append(float(found[0]))

    threads = [threading.Thread(target=work) for work in (watch, count)]
    for thread in threads:
        thread.start()
    try:
        yield peaks
    finally:
        is_done.set()
        for thread in threads:
            thread.join()
