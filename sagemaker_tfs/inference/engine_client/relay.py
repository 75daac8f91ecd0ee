"""Send a small JSON body, as it came, to an engine's REST port."""

from collections.abc import Callable
from contextlib import suppress

import gevent
import httptools
import orjson

from sagemaker_tfs import errors
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.models import faults
from sagemaker_tfs.transport.loop_socket import LoopSocket
from sagemaker_tfs.transport.pool import Lost, Pool

_REQUEST = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)
_FIRST_READ, _LATER_READS = 65_536, 1024 * 1024


class _Reader:
    """Receives httptools' callbacks. One that has read a whole reply can read another."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.complete = self.can_go_on = False
        self.parser = httptools.HttpResponseParser(self)

    def on_message_complete(self) -> None:
        self.complete, self.can_go_on = True, self.parser.should_keep_alive()


_spare_readers: list[_Reader] = []


def post(pool: Pool, path: bytes, body: bytes, context: RequestContext) -> bytes:
    connection = pool.take()
    reader = _spare_readers.pop() if _spare_readers else _Reader()
    data, is_sent = b"", False
    try:
        connection.sendall(_REQUEST % (path, len(body), body))
        is_sent = True
        while not reader.complete:
            if not (data := connection.recv(_LATER_READS if data else _FIRST_READ)):
                raise Lost
            context.admit_reply(len(data))
            reader.parser.feed_data(data)
    except BaseException as error:
        reader.pieces.clear()
        if data or not is_sent or isinstance(error, Exception):
            pool.give_back(connection, reusable=False)
        else:  # interrupted, and TF Serving runs a REST request even if its socket has closed
            gevent.spawn_raw(_wait_for_engine, pool, connection, context.linger())
        if isinstance(error, OSError | httptools.HttpParserError):
            raise Lost from None
        raise
    content, status = b"".join(reader.pieces), reader.parser.get_status_code()
    reader.pieces.clear()
    is_reusable = status == 200 and reader.can_go_on  # after an error a server may close it
    pool.give_back(connection, is_reusable)
    if is_reusable:
        reader.complete = False
        _spare_readers.append(reader)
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
