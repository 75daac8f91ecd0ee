"""A worker's side of the control socket, on which it asks the supervisor to change the table.

It sends `("load", name, url)` or `("unload", name)`, and gets `(status, message)`.
"""

from pathlib import Path

from sagemaker_tfs import errors
from sagemaker_tfs.transport.messages import Peer
from sagemaker_tfs.transport.unix_sockets import connect

SOCKET_NAME = "control"


class ControlClient:
    def __init__(self, folder: Path) -> None:
        self._path = str(folder / SOCKET_NAME)

    def load(self, name: str, url: str) -> None:
        self._ask("load", name, url)

    def unload(self, name: str) -> None:
        self._ask("unload", name)

    def _ask(self, *command: str) -> None:
        connection = connect(self._path)
        try:
            peer = Peer(connection)
            peer.send(*command)
            status, message = peer.receive()
        except OSError:
            raise errors.Unavailable("the server is shutting down") from None
        finally:
            connection.close()
        if status != 200:
            raise errors.from_status(status, message)
