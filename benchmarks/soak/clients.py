"""Clients with good and bad manners, and the judgement of what they get."""

import random
import socket
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException

import numpy as np
import orjson

from benchmarks.soak import bodies
from benchmarks.soak.bodies import Body
from benchmarks.soak.scene import DEADLINE_SECONDS, Job, Scene
from benchmarks.soak.tally import FAILURES

_SMALL_ROWS, _LARGE_ROWS = (1, 3, 50, 8000), 600_000  # a reply too large for the kernel's buffers
_MOST_ROUNDS = 500_000
MUST_HAPPEN = (
    "right answers",
    "right answers, large",
    "right answers, read slowly",
    "bad bodies refused",
    "greedy bodies refused",
    "requests abandoned",
)


class Client:
    def __init__(self, scene: Scene, seed: int) -> None:
        self._scene, self._tally, self._chance = scene, scene.tally, random.Random(seed)
        self._connection = HTTPConnection("127.0.0.1", scene.server.port, DEADLINE_SECONDS + 10)
        self._last_used = 0.0

    def run(self, manner: Callable[["Client"], None], end: float) -> None:
        with closing(self._connection):
            for _ in range(_MOST_ROUNDS):
                if time.monotonic() > end:
                    return
                manner(self)

    def stay(self) -> None:
        model = self._scene.pick(self._chance)
        if self._chance.random() < 0.2 and "scripted" not in model:
            self._ask(model, bodies.bad(self._chance), "bad bodies refused")
        else:
            self._ask(model, self._valid(model, self._chance.choice(_SMALL_ROWS)), "right answers")
        time.sleep(0.01)  # a refusal is quick, and must not leave the restarts without a core

    def reconnect(self) -> None:
        self.stay()
        self._connection.close()

    def send_much(self) -> None:
        model = self._scene.pick(self._chance)
        if self._chance.random() < 0.5 and "scripted" not in model:
            self._ask(model, self._chance.choice(bodies.greedy()), "greedy bodies refused")
        else:
            self._ask(model, self._valid(model, _LARGE_ROWS), "right answers, large")
        self._connection.close()  # a refusal may have left some of the body unread
        time.sleep(0.5)

    def read_slowly(self) -> None:
        model = self._scene.pick(self._chance)
        self._ask(model, self._valid(model, _LARGE_ROWS), "right answers, read slowly", pause=0.05)
        time.sleep(0.1)

    def abandon(self) -> None:
        """Leave in the headers, in the body, during the work, or with the reply unread."""
        chance, model = self._chance, self._scene.pick(self._chance)
        body = self._valid(model, chance.choice((*_SMALL_ROWS, _LARGE_ROWS)))
        headers = {"Host": "soak", "Content-Length": len(body.data)} | _headers(body)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        data = f"POST {self._scene.path(model)} HTTP/1.1\r\n{lines}\r\n".encode() + body.data
        address = "127.0.0.1", self._scene.server.port
        with suppress(OSError), socket.create_connection(address, DEADLINE_SECONDS) as connection:
            connection.sendall(data[: chance.choice((30, len(data) - 1, len(data), len(data)))])
            time.sleep(chance.choice((0, 0.002, 0.02, 0.2, 1.5)))
            if chance.random() < 0.5:  # with a reset
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._tally.count("requests abandoned")
        time.sleep(0.02)

    def _valid(self, model: str, rows: int) -> Body:
        return bodies.valid(self._chance, rows, only_json="scripted" in model)

    def _ask(self, model: str, body: Body, success: str, pause: float = 0) -> None:
        scene, connection, sent = self._scene, self._connection, time.monotonic()
        open_since = self._last_used if connection.sock else sent
        self._last_used = sent
        about = f"{len(body.data)} bytes of {body.kind} {body.headers} for {model!r}"
        try:
            with suppress(BrokenPipeError):  # it may be refused before it has all been sent
                connection.request("POST", scene.path(model), body.data, _headers(body))
            reply, content = connection.getresponse(), bytearray()
            while piece := reply.read(1 << 17):
                content += piece
                time.sleep(pause)
            if reply.length:
                raise HTTPException(f"the last {reply.length} bytes of the reply never came")
        except (OSError, HTTPException) as error:
            connection.close()
            if isinstance(error, TimeoutError):
                self._tally.fail("hung", about)
            elif scene.killed("worker", open_since):
                self._tally.count("cut off by a killed worker")
            else:
                self._tally.fail("unexplained", f"{about}: {error!r}")
            return
        outcome = self._judge(model, body, reply.status, content, sent)
        if outcome in FAILURES:
            self._tally.fail(outcome, f"{about}: {reply.status} {bytes(content[:300])!r}")
        else:
            self._tally.count(outcome or success)

    def _judge(
        self, model: str, body: Body, status: int, content: bytearray, sent: float
    ) -> str | None:
        """Return None for the answer that the body should get."""
        try:
            value = orjson.loads(content)["predictions" if status == 200 else "error"]
        except (ValueError, KeyError, TypeError):
            return "wrong"
        if status == 200:
            offsets = () if body.values is None else self._scene.offsets(model, sent)
            return None if any(np.array_equal(value, body.values + n) for n in offsets) else "wrong"
        if status in body.refusals:
            return None
        if status == 504:
            return "hung"
        return self._scene.excuse(model, status, value, sent) or "unexplained"


def _headers(body: Body) -> dict[str, str]:
    return {"Content-Type": body.kind} | body.headers


CROWD = (
    *[Client.stay, Client.reconnect, Client.abandon] * 2,
    Client.send_much,
    Client.read_slowly,
)


def jobs(scene: Scene) -> list[Job]:
    return [partial(Client(scene, seed).run, manner) for seed, manner in enumerate(CROWD)]
