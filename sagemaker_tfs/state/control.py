"""A worker's side of the control socket, on which it asks the supervisor about one model.

It sends `(command, name, *arguments)`, and gets `(200, result)` or `(status, code, message)`. What
the supervisor holds for the worker, it holds until the connection closes.

A multi-model endpoint has the commands `load` and `unload`. `inference/engine_client/loads.py`
describes those of --on-demand.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from sagemaker_tfs import errors
from sagemaker_tfs.transport.messages import Peer
from sagemaker_tfs.transport.unix_sockets import NotSent, connect

SOCKET_NAME = "control"


class ControlClient:
    def __init__(self, folder: Path) -> None:
        self._path = str(folder / SOCKET_NAME)

    def load(self, name: str, url: str) -> None:
        self.ask("load", name, url)

    def unload(self, name: str) -> None:
        self.ask("unload", name)

    def ask(self, *command: str, on_result: Callable[[Any], None] = lambda _: None) -> None:
        """`on_result` is called while the connection is still open."""
        try:
            with closing(connect(self._path)) as connection:
                peer = Peer(connection)
                peer.send(*command)
                status, *rest = peer.receive()
                if status == 200:
                    return on_result(*rest)
        except (OSError, NotSent) as cause:
            raise errors.Unavailable(f"cannot ask for model {command[1]!r} now: {cause}") from None
        error = errors.from_code(*rest)
        error.status = status
        raise error
