"""Once the clients have gone, nothing of theirs may still be held."""

import re
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import psutil

from benchmarks.soak.scene import DEADLINE_SECONDS, SLOTS, WORKERS, Scene, runtime_folder
from tests.support.servers import Server, eventually, in_parallel

_HOLD_SECONDS = 2
_MOST_CONNECTIONS = 200
# For each engine: a pooled connection for each slot, and those of gRPC. Then its own few.
_PER_ENGINE, _OPENED_LATE = SLOTS + 2, 8


def descriptors(server: Server) -> int:
    return max(worker.num_fds() for worker in server.workers())


def check(scene: Scene, descriptors_before: int) -> None:
    scene.finish()
    try:
        eventually(lambda: not _held(scene.server, descriptors_before), DEADLINE_SECONDS + 5)
    except AssertionError:
        scene.tally.fail("leaked", f"still held: {_held(scene.server, descriptors_before)}")
    if missing := _missing_slots(scene):
        scene.tally.fail("leaked", f"{missing} of the {WORKERS * SLOTS} slots are still held")


def _held(server: Server, descriptors_before: int) -> dict[str, int]:
    runtime = runtime_folder(server)
    allowed = descriptors_before + len(server.engines()) * _PER_ENGINE + _OPENED_LATE
    held = {
        "clients' connections": sum(len(_clients_of(w, server)) for w in server.workers()),
        "descriptors": max(descriptors(server) - allowed, 0),
        "bytes of the budget": np.abs(np.fromfile(runtime / "request-memory", np.int64)).sum(),
        "calls to engines": np.abs(np.fromfile(runtime / "in-flight", np.int64)).sum(),
        "requests": server.metric("requests_in_flight"),
    }
    return {what: int(count) for what, count in held.items() if count}


def _clients_of(worker: psutil.Process, server: Server) -> set[int]:
    connections = worker.net_connections("tcp")
    return {c.raddr.port for c in connections if c.raddr and c.laddr.port == server.port}


def _missing_slots(scene: Scene) -> int:
    """Fill each worker's slots with slow requests. One that has to queue shows a lost slot."""
    server, workers = scene.server, scene.server.workers()
    with ExitStack() as stack:
        opened: dict[int, HTTPConnection] = {}
        for _ in range(_MOST_CONNECTIONS):
            connection = HTTPConnection("127.0.0.1", server.port, DEADLINE_SECONDS + 10)
            stack.enter_context(closing(connection)).request("GET", "/ping")
            connection.getresponse().read()
            opened[connection.sock.getsockname()[1]] = connection
            if len(opened) % (WORKERS * SLOTS):
                continue
            ports = [opened.keys() & _clients_of(worker, server) for worker in workers]
            if min(map(len, ports)) >= SLOTS:
                chosen = [opened[port] for each in ports for port in list(each)[:SLOTS]]
                return sum(in_parallel(_has_to_queue, chosen, len(chosen)))
    scene.tally.fail("unexplained", "a worker takes no connections")
    return 0


def _has_to_queue(connection: HTTPConnection) -> bool:
    connection.request("POST", "/v1/models/slow:predict", b'{"instances": [%d]}' % _HOLD_SECONDS)
    reply = connection.getresponse()
    queued = float(re.search(r"queue;dur=([\d.]+)", reply.headers["Server-Timing"])[1]) / 1000
    return reply.status != 200 or queued > _HOLD_SECONDS / 2
