"""Clients that are many, slow or rude, on a real server."""

import http.client
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.servers import COMMAND, MODELS, copy_model, eventually, write, write_program

ROW = b'{"instances": [0.05]}'


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 30)


def post(body):
    return b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body) + body


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.content = reply.read()
    return reply


def test_few_descriptors_give_refusals_in_words_and_leave_ping(serve, tmp_path):
    limited = write_program(
        tmp_path / "limited",
        "import os, resource, sys\nresource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
        f"os.execv({COMMAND!r}, sys.argv)",
    )
    server = serve(MODELS / "slow", command=limited, SAGEMAKER_GUNICORN_WORKERS=1)
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(server)) for _ in range(400)]
        for client in clients:
            client.sendall(post(ROW))
        assert server.ping() == 200
        replies = list(map(reply_on, clients))
        assert {reply.status for reply in replies} - {408} == {200, 429}
        assert any(b"ulimit -n" in reply.content for reply in replies)
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(server)) for _ in range(300)]
        for client in stalled:
            client.sendall(post(ROW)[:-1])
        assert server.ping() == 200 and server.predict([0]) == [True]
        assert reply_on(stalled[0]).status == 408
    assert "Traceback" not in server.log and "unexpected" not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_a_stop_under_load_cuts_no_connection(serve, workers):
    server = serve(MODELS / "affine", SAGEMAKER_GUNICORN_WORKERS=workers)
    outcomes, ended = Counter(), threading.Event()

    def client(number):
        """A third reconnect at once, a third keep their connection, and a third also think."""
        connection = None
        while not ended.is_set():
            try:
                connection = connection or connect(server)
            except ConnectionRefusedError:
                return
            try:
                time.sleep(0.3 if number % 3 == 2 else 0)
                connection.sendall(post(ROW))
                reply = reply_on(connection)
            except OSError:
                outcomes["cut"] += 1
                return
            outcomes[reply.status] += 1
            if reply.will_close or number % 3 == 0:
                connection = connection.close()

    with ThreadPoolExecutor(24) as pool:
        try:
            clients = pool.map(client, range(24))
            eventually(lambda: outcomes[200] > 200)
            assert server.stop() == 0
        finally:
            ended.set()
        list(clients)
    assert outcomes.keys() <= {200, 503}, outcomes


def test_clients_that_do_not_back_off_are_held_after_their_refusal(serve):
    limits = {"SAGEMAKER_TFS_MAX_RUNNING_REQUESTS": 1, "SAGEMAKER_TFS_MAX_WAITING_REQUESTS": 0}
    server = serve(MODELS / "slow", SAGEMAKER_GUNICORN_WORKERS=1, **limits)
    with connect(server) as running, connect(server) as rude:
        running.sendall(post(b'{"instances": [5]}'))
        eventually(lambda: server.metric("requests_in_flight") == 1)
        started, refusals = time.monotonic(), 0
        while refusals < 800:
            rude.sendall(post(ROW))
            if reply_on(rude).status != 429:
                break
            refusals += 1
        assert 0 < refusals <= 410 + 200 * (time.monotonic() - started)


def test_streams_that_nobody_reads_do_not_keep_every_slot(serve, tmp_path):
    copy_model("affine", tmp_path / "affine")
    script = """
def handler(data, context):
    endless = (b"z" * 50_000 for _ in iter(int, 1))
    return endless if data.read() == b"stream" else b"ok", "text/plain"
"""
    write(tmp_path / "code/inference.py", script)
    limits = {"SAGEMAKER_TFS_MAX_RUNNING_REQUESTS": 2, "SAGEMAKER_TFS_TIMEOUT_SECONDS": 20}
    server = serve(tmp_path, SAGEMAKER_GUNICORN_WORKERS=1, **limits)
    with connect(server) as first, connect(server) as second:
        for client in (first, second):
            client.sendall(post(b"stream"))
            assert client.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        assert server.invoke("other").content == b"ok"
        assert server.metric("requests_total", status="499") == 1
