"""Answer a worker's message on the control socket: load a model, or list its versions."""

import logging
import socket
from contextlib import suppress
from functools import partial

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.supervisor.on_demand.loader import Loader
from sagemaker_tfs.transport.messages import Peer

log = logging.getLogger(__name__)


def answer(loader: Loader, connection: socket.socket) -> None:
    with connection, suppress(OSError):
        peer = Peer(connection)
        command, name = peer.receive()
        try:
            if command == "versions":
                peer.send(200, loader.versions(name))
                return
            if command == "may_wait":
                loader.check_may_wait(name)
                peer.send(200, [])
                return
            with loader.holding(name, partial(_has_closed, connection)), suppress(OSError):
                peer.send(200, [])
                connection.recv(1)  # The worker hangs up once it has pinned the model.
        except ServingError as error:
            peer.send(error.status, error.code, str(error))
        except Exception as error:
            log.exception("cannot answer for model %r", name)
            peer.send(500, ServingError.code, f"cannot load model {name}: {error}")


def _has_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
