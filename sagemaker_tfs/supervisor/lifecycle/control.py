"""The Unix socket on which workers ask for loads and unloads. See `state/control.py`."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.supervisor.lifecycle.multi_model import MultiModel
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.transport.messages import Peer

log = logging.getLogger(__name__)


def start(path: Path, on_connection: Callable[[socket.socket], None]) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(1024)

    def accept() -> None:
        while True:
            try:
                in_background(on_connection, listener.accept()[0])
            except (OSError, RuntimeError) as error:  # Descriptors or threads have run out.
                log.error("cannot take a load or an unload just now: %s", error)
                time.sleep(1)

    in_background(accept)


def answer(models: MultiModel, connection: socket.socket) -> None:
    with connection, suppress(OSError):
        peer = Peer(connection)
        command, *arguments = peer.receive()
        status, message = 200, ""
        try:
            (models.load if command == "load" else models.unload)(*arguments)
        except ServingError as error:
            status, message = error.status, str(error)
            log.warning("%s of model %r failed: %r", command, arguments[0], message)
        except Exception as error:
            status, message = 500, f"the {command} failed: {error}"
            log.exception("%s of model %r failed", command, arguments[0])
        peer.send(status, message)
