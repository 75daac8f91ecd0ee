"""TF Serving's API on loopback, at which scripts call their worker.

A script never calls an engine, so its calls get the same versions, batches and loads on demand as
a client's. Each worker has its own two ports, which stay open for as long as it has requests.
"""

import copy
import socket
from dataclasses import replace
from typing import Any

import falcon
import gevent.server
import gevent.socket

from sagemaker_tfs.errors import Unavailable
from sagemaker_tfs.frontend import grpc_gateway
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.protocol import Lane
from sagemaker_tfs.frontend.routing import Responder
from sagemaker_tfs.frontend.telemetry.recorder import Telemetry
from sagemaker_tfs.frontend.tfs import rest as tfs_rest
from sagemaker_tfs.frontend.wiring import Wiring
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.state.counters import shared_counters
from sagemaker_tfs.transport import ports

_HOST = "127.0.0.1"
_LEAST_RUNNING, _MOST_WAITING = 64, 1024  # one handler may make many calls at once


class _Uncounted(Telemetry):
    """The request that the script is serving is already counted, logged and traced."""

    def begin(self, context: RequestContext, label: str, given_id: str | None) -> None:
        context.id = self.access_log.request_id(given_id)  # [traffic] picks a version by this id.
        context.is_nested = True

    def finish(self, *_: Any) -> None: ...


class ScriptProxy:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._ports: tuple[int, int] | None = None
        self._servers: list[object] = []

    def ports(self) -> tuple[int, int]:
        """Return the REST port and the gRPC port, which open when a script first needs them."""
        if self._ports is None:
            self._ports = self._open()
        return self._ports

    def _open(self) -> tuple[int, int]:
        wiring = _for_scripts(self._wiring)
        # A worker's successor takes the same ports if it can, since a script may remember them.
        numbers = shared_counters(wiring.folder / f"proxy-ports-{wiring.slot}", 2)
        with self._listen(numbers[0]) as rest, self._listen(numbers[1]) as reserved:
            numbers[0], numbers[1] = rest.getsockname()[1], reserved.getsockname()[1]
            reserved.close()  # grpcio cannot take over a socket, and binds its own.
            grpc_server = grpc_gateway.start(wiring, numbers[1], is_shared=False)
            self._servers = [grpc_server, _serve_rest(wiring, rest.detach())]
        return numbers[0], numbers[1]

    def _listen(self, preferred: int) -> socket.socket:
        settings = self._wiring.settings
        if listener := ports.listen_on_any(settings.safe_ports, preferred, settings.grpc_port):
            return listener
        raise Unavailable(
            "for a script's calls to the model, each worker needs two free ports, and "
            "SAGEMAKER_SAFE_PORT_RANGE has no more"
        )


def _for_scripts(public: Wiring) -> Wiring:
    """The calls have a gate of their own, which a drain does not close.

    In the public one they would wait for the slots and the memory that their own requests hold.
    """
    wiring, settings = copy.copy(public), public.settings
    running = max(settings.max_running, _LEAST_RUNNING)
    # A limit that suits the clients' bodies may be too low for what a script makes of them.
    body_bytes = max(settings.limits.body_bytes, Limits().body_bytes)
    wiring.settings = replace(
        settings,
        host=_HOST,
        max_running=running,
        max_waiting=_MOST_WAITING,
        limits=replace(settings.limits, body_bytes=body_bytes),
    )
    wiring.gates = {Lane.INFERENCE: Gate(running, _MOST_WAITING, "SAGEMAKER_TFS_TIMEOUT_SECONDS")}
    wiring.budget = public.budget_for_scripts
    wiring.telemetry = _Uncounted(public.telemetry.metrics, public.telemetry.access_log)
    return wiring


def _serve_rest(wiring: Wiring, descriptor: int) -> object:
    app = falcon.App()
    app.add_sink(Responder(wiring, tfs_rest.route(wiring.resources)).respond, "")
    http = wiring.http_server(app)
    listener = gevent.socket.socket(fileno=descriptor)
    acceptor = gevent.server.StreamServer(listener, lambda client, _: http.serve(client))
    acceptor.start()
    return acceptor
