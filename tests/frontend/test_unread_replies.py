"""Clients ask for 12 MB each and never read it, so later ones wait until those are cut off."""

import gzip
import socket
import struct
from collections import Counter
from contextlib import ExitStack, closing

import grpc
import hpack
import numpy as np
import pytest

from sagemaker_tfs.protos import serving
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.transport import http2
from sagemaker_tfs.transport.grpc_client import UNLIMITED_MESSAGES
from tests.support.samples import npy
from tests.support.servers import MODELS, Server, eventually

CLIENTS, VALUES, BUDGET_MB = 6, 3_000_000, 128
NPY = "application/x-npy"
PREDICT = "/tensorflow.serving.PredictionService/Predict"


@pytest.fixture(scope="module")
def server():
    variables = {
        "SAGEMAKER_GUNICORN_WORKERS": 1,
        "SAGEMAKER_TFS_REQUEST_MEMORY_MB": BUDGET_MB,
    }
    with Server(MODELS / "echo", grpc=True, **variables).ready() as server:
        yield server


def crowd(server, port, ask, stack):
    """Each client asks once the one before has its status, so that only replies pile up."""
    (worker,) = server.workers()
    statuses, sizes = Counter(), []
    for _ in range(CLIENTS):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
        statuses[ask(client)] += 1
        sizes.append(worker.memory_info().rss)
    assert statuses == {200: CLIENTS}, statuses
    # The allocator keeps some of what has been freed.
    assert max(sizes) - sizes[0] < 2 * BUDGET_MB * MEGABYTE
    assert server.ping() == 200 and server.predict([1]) == [1]


def test_over_http(server):
    content = npy(np.zeros(VALUES, np.float32))
    body = gzip.compress(content)
    head = f"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: {NPY}\r\nAccept: {NPY}\r\n"
    head += f"Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n"

    def ask(client):
        client.sendall(head.encode() + body)
        return int(client.recv(12, socket.MSG_WAITALL)[-3:])

    with ExitStack() as stack:
        crowd(server, server.port, ask, stack)
        eventually(lambda: server.invoke(content, NPY, accept=NPY).content == content)


def test_over_grpc(server):
    request = serving.PredictRequest(model_spec={"name": "echo"})
    request.inputs["x"].dtype = 1
    request.inputs["x"].tensor_shape.dim.add(size=VALUES)
    request.inputs["x"].float_val.append(1)  # which stands for all the values
    message = request.SerializeToString()
    fields = {":method": "POST", ":scheme": "http", ":path": PREDICT, ":authority": "x"}
    fields |= {"te": "trailers", "content-type": "application/grpc"}

    def ask(client):
        """gRPC's own clients always read, so this one is made of frames. It opens no window."""
        client.sendall(
            http2.PREFACE
            + http2.frame(http2.SETTINGS, 0, 0, b"")
            + http2.frame(http2.SETTINGS, http2.ACK, 0, b"")
            + http2.frame(http2.HEADERS, http2.END_HEADERS, 1, hpack.Encoder().encode(fields))
            + http2.frame(http2.DATA, 1, 1, struct.pack(">?I", False, len(message)) + message)
        )
        with closing(client.makefile("rb")) as incoming:
            while True:
                head, flags, stream = http2.FRAME_HEAD.unpack(incoming.read(9))
                payload = incoming.read(head >> 8)
                if stream and head & 0xFF == http2.DATA:
                    return 200
                if head & 0xFF == http2.HEADERS and flags & http2.END_STREAM:
                    return payload

    def is_served():
        with grpc.insecure_channel(server.address, UNLIMITED_MESSAGES) as channel:
            return channel.unary_unary(PREDICT).future(message, 30).code() == grpc.StatusCode.OK

    port = int(server.address.rpartition(":")[2])
    with ExitStack() as stack:
        crowd(server, port, ask, stack)
        eventually(is_served)  # since they are cut off
