"""Send a small JSON body, as it came, to an engine's REST port."""

from collections.abc import Callable
from contextlib import suppress

import gevent
import httptools
import orjson

from sagemaker_tfs import errors
from sagemaker_tfs.core.context import RequestContext
from sagemaker_tfs.models import faults
from sagemaker_tfs.transport.loop_socket import LoopSocket
from sagemaker_tfs.transport.pool import Lost, Pool

_REQUEST = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)
_FIRST_READ, _LATER_READS = 65_536, 1024 * 1024


class _Reply:
    """Receives httptools' callbacks."""

    __slots__ = ("complete", "on_body", "pieces")

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.complete = False

    def on_message_complete(self) -> None:
        self.complete = True


def post(pool: Pool, path: bytes, body: bytes, context: RequestContext) -> bytes:
    connection = pool.take()
    reply = _Reply()
    parser = httptools.HttpResponseParser(reply)
    data = b""
    try:
        connection.sendall(_REQUEST % (path, len(body), body))
        while not reply.complete:
            if not (data := connection.recv(_LATER_READS if data else _FIRST_READ)):
                raise Lost
            context.admit_reply(len(data))
            parser.feed_data(data)
    except BaseException as error:
        if data or isinstance(error, Exception):
            pool.give_back(connection, reusable=False)
        else:  # interrupted, and TF Serving runs a REST request even if its socket has closed
            gevent.spawn_raw(_wait_for_engine, pool, connection, context.linger())
        if isinstance(error, OSError | httptools.HttpParserError):
            raise Lost from None
        raise
    status = parser.get_status_code()
    pool.give_back(connection, status == 200)  # after an error a server may close it
    content = b"".join(reply.pieces)
    if status == 200:
        return content.replace(b"\n", b"")  # on one line, as Batch Transform needs
    try:
        message = orjson.loads(content)["error"]
    except (ValueError, KeyError, TypeError):
        message = f"the engine answered {status}: {content[:1000].decode(errors='replace')}"
    raise faults.recognise(errors.from_status(status, message))


def _wait_for_engine(pool: Pool, connection: LoopSocket, settle: Callable[[], None]) -> None:
    """The engine's own timeout bounds this, and a frozen engine is killed."""
    with suppress(OSError):
        connection.recv(1)
    pool.give_back(connection, reusable=False)
    settle()
