"""Connections from a worker to the processes beside it, and the two ways in which a call fails."""

import socket

import gevent.socket

from sagemaker_tfs.errors import Unavailable
from sagemaker_tfs.transport.loop_socket import LoopSocket


class NotSent(Unavailable):
    """The request never left, so another peer may take it."""


class Lost(Unavailable):
    """The connection broke after the request had left, so it may have run."""


def connect(path: str) -> LoopSocket:
    connection: socket.socket = gevent.socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError as error:
        connection.close()
        raise NotSent(str(error)) from None
    return LoopSocket(connection)
