"""The relay on its own, before a server whose replies a test writes."""

import gevent.server
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client import relay
from sagemaker_tfs.transport.pool import Lost, Pool

SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nsized"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nin\r\n4\r\nbits\r\n0\r\n\r\n"
LAST = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\nlast"
REFUSAL = b'HTTP/1.1 400 Bad Request\r\nContent-Length: 14\r\n\r\n{"error":"no"}'
CUT_SHORT = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut"
OUTCOMES = {
    SIZED: b"sized",
    CHUNKED: b"inbits",
    LAST: b"last",
    REFUSAL: errors.InvalidInput,
    CUT_SHORT: Lost,
}


@pytest.fixture
def outcome_of():
    replies = []

    def serve(client, _):
        while client.recv(4096):
            client.sendall(reply := replies.pop())
            if reply in (LAST, CUT_SHORT):
                return

    def outcome_of(reply):
        replies.append(reply)
        try:
            with gevent.Timeout(30):
                return relay.post(pool, b"/", b"{}", RequestContext(30))
        except errors.ServingError as error:
            return type(error)

    server = gevent.server.StreamServer(("127.0.0.1", 0), serve)
    server.start()
    pool = Pool(server.address)
    yield outcome_of
    pool.close()
    server.stop()


def test_no_reply_leaves_anything_to_the_next(outcome_of):
    for first in OUTCOMES:
        for second in OUTCOMES:
            assert [outcome_of(first), outcome_of(second)] == [OUTCOMES[first], OUTCOMES[second]]
