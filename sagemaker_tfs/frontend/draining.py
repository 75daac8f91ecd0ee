"""A gunicorn worker on gevent, without monkey-patching, that drains before it exits."""

import gc
import math
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import gevent
from gunicorn.workers.base import Worker

from sagemaker_tfs import logs, resources
from sagemaker_tfs.errors import ServingError, Unavailable
from sagemaker_tfs.frontend import app, grpc_gateway
from sagemaker_tfs.frontend.acceptor import Acceptor
from sagemaker_tfs.frontend.wiring import Wiring
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.state.table import ModelTable
from sagemaker_tfs.transport import stalls
from sagemaker_tfs.transport.http_server import Server
from sagemaker_tfs.transport.pacing import Pacer

DRAIN_SECONDS = 21.0  # with the rest of the stop, under SageMaker's 30 and our promised 25
_TICK_SECONDS = 0.05
_LAST_REPLIES_SECONDS = 1.0
_QUIET_SECONDS = 0.5  # a connection that was used more lately is likely to be used again
_WORTH_GIVING_BACK = 8 * MEGABYTE
_TRIM_SECONDS = 3.0  # more often, and a run of large requests would pay for fresh pages each time
_PREPARED_MODELS = 64


class DrainingWorker(Worker):  # type: ignore[misc]
    wiring: Wiring
    slot: int
    alive: bool
    _next_trim = 0.0

    def load_wsgi(self) -> None:
        self.wiring = self.app.wiring_for(self.slot)
        self.wsgi = app.create(self.wiring)

    def run(self) -> None:
        wiring = self.wiring
        sys.setswitchinterval(0.001)  # the loop must not wait long behind a decoding thread
        gc.freeze()
        http = wiring.http_server(self.wsgi, Pacer(gevent.sleep))
        listener = socket.socket(fileno=os.dup(self.sockets[0].fileno()))
        self.sockets[0].close()
        gateway = grpc_gateway.start(wiring, port) if (port := wiring.settings.grpc_port) else None
        acceptor = Acceptor(listener, http, wiring.settings, self.app.folder)
        prepared: ModelTable | None = None
        while self.alive and os.getppid() == self.ppid:
            self._tick(http)
            with suppress(OSError):  # out of descriptors, for now
                if (table := wiring.resources.table()) is not prepared:
                    prepared = table
                    gevent.spawn(self._prepare, table)
            gevent.sleep(_TICK_SECONDS)
        self._drain(http, acceptor, gateway)
        wiring.telemetry.close()
        logs.drain()
        os._exit(0)  # an abandoned gRPC call's thread would hold up a normal exit

    def _tick(self, http: Server) -> None:
        self.notify()
        stalls.free_memory(http)
        budget = self.wiring.budget
        if budget.freed > _WORTH_GIVING_BACK and monotonic() > self._next_trim:
            budget.freed, self._next_trim = 0, monotonic() + _TRIM_SECONDS
            resources.give_back_freed_memory()
        stalls.free_slots(http, self.wiring.settings.max_running)
        metrics = self.wiring.telemetry.metrics
        metrics.set_dropped_lines("stdout", logs.STDOUT.dropped_lines)
        metrics.set_dropped_lines("stderr", logs.STDERR.dropped_lines)

    def _prepare(self, table: ModelTable) -> None:
        if table.default_model is not None:
            for entry in list(table.models.values())[:_PREPARED_MODELS]:
                with suppress(ServingError):
                    self.wiring.resources.engines.connect(entry, RequestContext(5))

    def _drain(self, http: Server, acceptor: Acceptor, gateway: Any) -> None:
        """Keep listening, so that ping can say 503, until every accepted request is answered."""
        wiring = self.wiring
        gates = wiring.gates.values()
        deadline = monotonic() + DRAIN_SECONDS
        http.keep_alive = False
        closes_at = math.inf
        if server_stops := wiring.resources.table().phase == "stopping":
            closes_at = monotonic() + wiring.settings.drain_delay
            for gate in gates:
                gate.closes_at = closes_at
        else:  # only this worker is going, so new connections are for the others
            acceptor.stop()

        def wait_until(condition: Callable[[], bool], limit: float) -> None:
            while monotonic() < limit and not condition():
                self._tick(http)
                wiring.resources.table()
                gevent.sleep(_TICK_SECONDS / 5)

        def is_idle() -> bool:
            """Later requests only get refusals, and under load there is always one."""
            return all(gate.is_idle for gate in gates) and not any(
                0 < connection.busy_since <= closes_at for connection in http.connections
            )

        def is_quiet() -> bool:
            since = monotonic() - _QUIET_SECONDS
            return acceptor.open == len(http.connections) and all(
                connection.is_stalled(since) for connection in http.connections
            )

        gevent.sleep(wiring.settings.drain_delay + _TICK_SECONDS)
        wait_until(is_idle, deadline)
        deadline = max(deadline, monotonic()) + _LAST_REPLIES_SECONDS
        stopped = gateway.stop(grace=1.0) if gateway else None
        for gate in gates:
            gate.interrupt()
        acceptor.close(server_stops, deadline)
        wait_until(is_quiet, min(deadline, monotonic() + 3 * _LAST_REPLIES_SECONDS))
        for connection in http.connections:
            # What has come by now is still read and answered.
            if connection.waiting_since or connection.waits_for_memory:
                connection.cut(Unavailable("the server is shutting down"))
        wait_until(lambda: not acceptor.open, monotonic() + _QUIET_SECONDS / 2)
        while stopped and not stopped.is_set():
            gevent.sleep(_TICK_SECONDS / 5)
