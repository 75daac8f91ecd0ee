"""Our HTTP loop on bytes given in pieces, with the standard library reading its replies."""

import http.client
import io
import json
from collections import deque

from sagemaker_tfs.budget import Budget
from sagemaker_tfs.transport.http_server import REFUSAL, Connection, Server

BODY_LIMIT = 1000
POST = b"POST /a?b HTTP/1.1\r\nHost: x\r\n"
SEEDS = [
    b"GET /ping HTTP/1.1\r\nHost: x:80\r\nAccept: a\r\nAccept: b\r\n\r\n",
    b"HEAD /ping HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
    b"GET /stream HTTP/1.1\r\nHost: [::1]\r\n\r\n",
    b"GET http://y:1/a?b HTTP/1.1\r\nHost: x\r\n\r\n",
    b"OPTIONS * HTTP/1.1\r\nHost:\r\n\r\n",
    POST + b"Content-Length: 3\r\nExpect: 100-continue\r\n\r\nabc",
    POST + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nT: u\r\n\r\n",
    POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 3\r\n\r\nabc",
    POST + b"Content-Length: 1001\r\n\r\n" + b"x" * 1001,
    POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    b"CONNECT x:443 HTTP/1.1\r\nHost: x:443\r\n\r\n",
    b"GET /stream HTTP/1.0\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n",
]


def echo(environ, start_response):
    """Say what came. Like Falcon, it answers HEAD with no body."""
    refusal = environ.get(REFUSAL)
    seen = {key: value for key, value in environ.items() if key.isupper()}
    seen["body"] = environ["wsgi.input"].read().decode("latin-1")
    content = json.dumps({"error": str(refusal)} if refusal else seen).encode()
    status = f"{refusal.status if refusal else 200} X"
    headers = [("x-method", environ["REQUEST_METHOD"])]
    is_head = environ["REQUEST_METHOD"] == "HEAD"
    if environ["PATH_INFO"] == "/stream" and not refusal and not is_head:
        start_response(status, headers)
        return (piece for piece in (content[:5], b"", content[5:]))
    start_response(status, [*headers, ("content-length", str(len(content)))])
    return [] if is_head else [content]


class _Client:
    def __init__(self, pieces):
        self._pieces = deque(filter(None, pieces))
        self.received = b""

    def recv(self, size):
        assert size > 0
        piece = self._pieces.popleft() if self._pieces else b""
        if piece[size:]:
            self._pieces.appendleft(piece[size:])
        return piece[:size]

    def sendall(self, data):
        self.received += data

    def settimeout(self, _): ...

    def shutdown(self, _): ...


class _Received(io.BytesIO):
    def makefile(self, _):
        return self

    def close(self): ...


def sent_back(*pieces, body_limit=BODY_LIMIT):
    client, server = _Client(pieces), Server(echo, body_limit, budget=Budget(1 << 30))
    Connection(server, client).run()
    assert not server.budget.used and not server.connections and not server.answering
    return client.received


def replies(*pieces, **options):
    """Return each reply's status and document, having checked that all are well formed."""
    data, found = sent_back(*pieces, **options), []
    received = _Received(data)
    while received.tell() < len(data):
        reply = http.client.HTTPResponse(received)
        reply.begin()
        content = b"" if reply.headers["x-method"] == "HEAD" else reply.read()
        assert reply.version == 11 and reply.headers["Date"]
        assert reply.status in (200, 400, 413, 431, 501, 505)
        assert reply.will_close or reply.status == 200
        assert not reply.will_close or received.tell() == len(data)
        found.append((reply.status, json.loads(content) if content else None))
    return found


def check_cuts_change_nothing(data, cuts):
    cuts = sorted(cuts)
    edges = [0, *cuts, len(data)]
    pieces = map(data.__getitem__, map(slice, edges, edges[1:]))
    whole, cut = (
        [(status, document if status == 200 else None) for status, document in found]
        for found in (replies(data), replies(*pieces))
    )
    assert whole == cut, (data, cuts, whole, cut)
