"""Accept HTTP connections, as many as the limit on open files leaves room for."""

import ctypes
import fcntl
import logging
import os
import resource
import socket
import struct
from contextlib import suppress
from pathlib import Path
from time import monotonic

import gevent

from sagemaker_tfs.settings import Settings
from sagemaker_tfs.transport import stalls
from sagemaker_tfs.transport.http_server import Server
from sagemaker_tfs.transport.loop_socket import READABLE

log = logging.getLogger(__name__)
_RESERVED = 40  # for the table file, metrics, gRPC's channels and calls to the supervisor
_EACH_RUNNING = 2  # a running request may hold a connection to a script and one to an engine
_SPARE_CONNECTIONS = 8
_RETRY_SECONDS = 0.05
_HANDSHAKE_SECONDS = 0.02
_SO_ATTACH_FILTER = 26
# A socket filter: load TCP's flags, keep SYN and ACK, drop the packet if SYN is alone, or pass it.
_DROP_SYN = ((0x30, 0, 0, 13), (0x54, 0, 0, 0x12), (0x15, 0, 1, 2), (6, 0, 0, 0), (6, 0, 0, -1))


class Acceptor:
    def __init__(self, listener: socket.socket, http: Server, settings: Settings, folder: Path):
        self.open = 0
        self._listener = listener
        self._http = http
        # Taking one at a time spreads connections over the workers.
        self._at_once = 1 if settings.workers > 1 else 100
        self._most = _most_connections(settings)
        http.usual_connections = self._most - _SPARE_CONNECTIONS
        self._listening = (folder / "listening").open("ab")
        fcntl.flock(self._listening, fcntl.LOCK_SH)
        listener.setblocking(False)
        loop = gevent.get_hub().loop
        self._readable = loop.io(listener.fileno(), READABLE)
        self._retry = loop.timer(_RETRY_SECONDS, _RETRY_SECONDS)
        self._is_stopped = False
        self._looked_for_room = 0.0
        self._resume()

    def stop(self) -> None:
        self._is_stopped = True
        self._readable.stop()

    def close(self, server_stops: bool, deadline: float) -> None:
        """Closing a listener resets the connections in its queue, so the last worker empties it."""
        self.stop()
        if server_stops and self._is_last():
            _ignore_new_connections(self._listener)
            gevent.sleep(_HANDSHAKE_SECONDS)
            while monotonic() < deadline:
                if self.open >= self._most:
                    self._make_room()
                    gevent.sleep(0.001)
                elif not self._take():
                    break
        self._readable.close()
        self._listener.close()
        self._listening.close()

    def _is_last(self) -> bool:
        fcntl.flock(self._listening, fcntl.LOCK_UN)
        try:
            fcntl.flock(self._listening, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _resume(self) -> None:
        self._retry.stop()
        if not self._is_stopped:
            self._readable.start(self._on_readable)

    def _on_readable(self) -> None:
        if self.open >= self._most:
            self._pause()
        for _ in range(min(self._at_once, self._most - self.open)):
            if not self._take():
                return

    def _take(self) -> bool:
        try:
            client, _ = self._listener.accept()
        except BlockingIOError:
            return False
        except ConnectionError:
            return True
        except OSError:  # something else has used the reserve up
            self._pause()
            return False
        self.open += 1
        gevent.spawn(self._serve, client)
        return True

    def _serve(self, client: socket.socket) -> None:
        try:
            self._http.serve(client)
        finally:
            self.open -= 1
            if not self._readable.active:
                self._resume()

    def _pause(self) -> None:
        self._readable.stop()
        self._retry.again(self._resume)  # `start` would wait only the first time
        self._make_room()

    def _make_room(self) -> None:
        if monotonic() - self._looked_for_room > _RETRY_SECONDS / 2:
            self._looked_for_room = monotonic()
            stalls.free_descriptors(self._http)


def _most_connections(settings: Settings) -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    free = limit - len(os.listdir("/dev/fd")) - _RESERVED
    most = max(
        free - _EACH_RUNNING * settings.max_running,
        free // (1 + _EACH_RUNNING),
        2 * _SPARE_CONNECTIONS,
    )
    if most - _SPARE_CONNECTIONS < settings.max_running + settings.max_waiting:
        log.warning(
            "the limit of %d open files (ulimit -n) lets a worker hold only %d requests",
            limit,
            most - _SPARE_CONNECTIONS,
        )
    return most


def _ignore_new_connections(listener: socket.socket) -> None:
    """Their clients try again, and are then refused before they have sent anything."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBi", *op) for op in _DROP_SYN))
    program = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(code))
    with suppress(OSError):  # only Linux has these filters
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
