"""Bodies on their way in and replies on their way out count against the budget."""

import http.client
import math
import select
import socket
import threading
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from sagemaker_tfs.budget import Budget, Reservation
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.transport import stalls
from sagemaker_tfs.transport.http_server import REFUSAL, Server
from tests.support.servers import MODELS, eventually

HEAD = b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
CHUNKED = HEAD.replace(b"Content-Length: %d", b"Transfer-Encoding: chunked")
LARGE = bytes(12 * MEGABYTE)


class Wire:
    """A server in threads."""

    def __init__(self, stack):
        self.budget = Budget(100 * MEGABYTE)
        self.http = Server(self._app, 100 * MEGABYTE, budget=self.budget, memory_factor=lambda _: 2)
        self.used_in_app = None
        self._stack = stack

    def _app(self, environ, start_response):
        self.used_in_app = self.budget.used
        status, content = 200, LARGE if environ["PATH_INFO"] == "/large" else b"ok"
        if refusal := environ.get(REFUSAL):
            status, content = refusal.status, str(refusal).encode()
        start_response(f"{status} X", [("content-length", str(len(content)))])
        return [content]

    def send(self, data):
        ours, theirs = socket.socketpair()
        threading.Thread(target=self.http.serve, args=(theirs,), daemon=True).start()
        self._stack.enter_context(ours).settimeout(30)
        ours.sendall(data)
        return ours


@pytest.fixture
def wire():
    with ExitStack() as stack:
        yield (wire := Wire(stack))
    eventually(lambda: not wire.http.connections and not wire.budget.used)


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


def test_a_body_is_reserved_for_before_it_is_read_and_until_it_is_answered(wire):
    client = wire.send(HEAD % len(LARGE))
    eventually(lambda: wire.budget.used == 2 * len(LARGE))
    client.sendall(LARGE)
    assert reply_on(client) == (200, b"ok") and wire.used_in_app == 2 * len(LARGE)


def test_a_body_that_can_never_fit_is_refused_before_it_has_come(wire):
    wire.budget.limit = 2 * MEGABYTE
    for start in (HEAD % len(LARGE), CHUNKED + b"%x\r\n" % len(LARGE) + LARGE[: 2 * MEGABYTE]):
        status, words = reply_on(wire.send(start))
        assert status == 413 and b"SAGEMAKER_TFS_REQUEST_MEMORY_MB" in words


def test_bodies_wait_for_room_while_small_ones_are_answered(wire):
    other = Reservation(wire.budget, 90 * MEGABYTE)
    asking = wire.send(HEAD.replace(b"Host", b"Expect: 100-continue\r\nHost") % len(LARGE))
    chunked = wire.send(CHUNKED + b"%x\r\n" % len(LARGE) + LARGE + b"\r\n0\r\n\r\n")
    eventually(lambda: len(wire.budget.tickets) == 2)
    assert reply_on(wire.send(HEAD % 2 + b"ab"))[0] == 200
    assert not select.select([asking, chunked], [], [], 0)[0]
    other.release()
    assert asking.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"
    asking.sendall(LARGE)
    assert reply_on(asking) == reply_on(chunked) == (200, b"ok")


def test_the_wait_for_room_ends_at_the_deadline(wire):
    other, wire.http.timeout = Reservation(wire.budget, 90 * MEGABYTE), 0
    status, words = reply_on(wire.send(HEAD % len(LARGE)))
    assert status == 504 and b"SAGEMAKER_TFS_REQUEST_MEMORY_MB" in words
    other.release()


def test_a_reply_is_counted_until_it_has_left(wire):
    client = wire.send(b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n")
    eventually(lambda: wire.budget.used == len(LARGE))
    assert reply_on(client) == (200, LARGE)
    eventually(lambda: wire.budget.used == 0)


def test_clients_that_never_read_are_cut_off_once_memory_is_short(wire, monkeypatch):
    monkeypatch.setattr(stalls, "_PATIENCE_WHEN_SHORT", 0)
    request = b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n"
    lone = wire.send(request)
    eventually(lambda: wire.budget.used)
    stalls.free_memory(wire.http)
    assert reply_on(lone) == (200, LARGE)
    for client in [wire.send(request) for _ in range(9)]:
        client.recv(1, socket.MSG_PEEK)
    waiting = wire.send(HEAD % len(LARGE))
    eventually(lambda: wire.budget.has_waiters)
    eventually(lambda: stalls.free_memory(wire.http) or not wire.budget.has_waiters)
    waiting.sendall(LARGE)
    assert reply_on(waiting) == (200, b"ok")


def test_a_stalled_upload_does_not_keep_others_out(serve):
    server = serve(MODELS / "affine", SAGEMAKER_TFS_REQUEST_MEMORY_MB=64)
    with socket.create_connection(("127.0.0.1", server.port), 30) as stalled:
        stalled.sendall(HEAD.replace(b"Host", b"Expect: 100-continue\r\nHost") % (7 * MEGABYTE))
        stalled.recv(1, socket.MSG_PEEK)
        assert server.invoke(b'{"instances": [2]}'.ljust(5 * MEGABYTE)).status_code == 200
        status, words = reply_on(stalled)
        assert status == 408 and b"others needed its memory" in words


def test_many_small_stalled_uploads_are_cut_off_too(wire, monkeypatch):
    monkeypatch.setattr(stalls, "_PATIENCE_WHEN_SHORT", 0)
    wire.budget.limit = 4 * MEGABYTE
    clients = [wire.send(HEAD % 100_001 + bytes(100_000)) for _ in range(30)]
    eventually(lambda: sum(each.held_bytes for each in set(wire.http.connections)) == 3_000_000)
    eventually(lambda: all(each.is_stalled(math.inf) for each in set(wire.http.connections)))
    stalls.free_memory(wire.http)
    for client in clients:
        with suppress(BrokenPipeError):
            client.sendall(b"x")
    assert Counter(reply_on(client)[0] for client in clients) == {200: 10, 408: 20}
