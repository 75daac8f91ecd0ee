"""The Unix socket on which workers ask about models. `state/control.py` describes the messages."""

import logging
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.transport.messages import Peer

log = logging.getLogger(__name__)
Commands = Mapping[str, Callable[..., object]]  # Each takes a Caller, and then its arguments.


class Caller:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.held = ExitStack()  # This is closed when the worker hangs up.

    def has_gone(self) -> bool:
        try:
            return not self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)


def start(path: Path, commands: Commands) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(1024)

    def accept() -> None:
        while True:
            try:
                in_background(_answer, commands, listener.accept()[0])
            except (OSError, RuntimeError) as error:  # Descriptors or threads have run out.
                log.error("cannot take a load or an unload just now: %s", error)
                time.sleep(1)

    in_background(accept)


def _answer(commands: Commands, connection: socket.socket) -> None:
    peer, caller = Peer(connection), Caller(connection)
    with connection, caller.held, suppress(OSError):
        command, name, *arguments = peer.receive()
        try:
            result = commands[command](caller, name, *arguments)
        except ServingError as error:
            peer.send(error.status, error.code, str(error))
        except Exception as error:
            log.exception("%s of model %r failed", command, name)
            peer.send(500, ServingError.code, f"the {command} of model {name} failed: {error}")
        else:
            peer.send(200, result)
            connection.recv(1)
