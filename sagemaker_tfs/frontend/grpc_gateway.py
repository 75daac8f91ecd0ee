"""The public gRPC port. Each worker listens on it, and runs calls on its own event loop.

So gRPC requests share the worker's admission, batching, metrics and draining with HTTP ones.
"""

from collections.abc import Callable
from copy import copy
from queue import SimpleQueue

import gevent
import grpc
from google.protobuf.message import Message

from sagemaker_tfs.budget import Budget, Holding
from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.frontend.protocol import PROBE, Lane
from sagemaker_tfs.frontend.wiring import PROTOCOLS, Wiring
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.context import ENCODE, RequestContext
from sagemaker_tfs.transport import grpc_health, grpc_server
from sagemaker_tfs.transport.addresses import host_and_port
from sagemaker_tfs.transport.greenlets import Greenlets
from sagemaker_tfs.transport.grpc_client import REQUEST_URI_KEY
from sagemaker_tfs.transport.grpc_server import Service
from sagemaker_tfs.transport.grpc_unsent import UnsentReplies
from sagemaker_tfs.transport.http_server import IDLE_SECONDS
from sagemaker_tfs.transport.replies import as_serving_error

_REQUEST_COPIES = 2  # its bytes, and the message made from them
_SECONDS_TO_READ = 10.0  # a reply, while memory is short. grpcio does not show a reader's progress.
_SPARE_THREADS = 64  # for probes and idle streams


def start(wiring: Wiring, port: int, is_shared: bool = True) -> grpc.Server:
    """Workers share the public port, but each has its own for scripts."""
    settings, resources = wiring.settings, wiring.resources
    threads = settings.max_running + settings.max_waiting + _SPARE_THREADS
    threads += settings.max_waiting_for_loads
    largest = min(settings.limits.body_bytes, settings.request_memory // _REQUEST_COPIES)
    server = grpc_server.create(threads, largest, reuse_port=is_shared)
    unsent = UnsentReplies(wiring.budget)
    services = [service for protocol in PROTOCOLS for service in protocol.grpc_services(resources)]
    names = [service.descriptor.full_name for service in services]
    for service in (*services, grpc_health.service(resources.engines.is_ready, names)):
        grpc_server.add_service(server, service, _runner(wiring, service), unsent)
    server.add_insecure_port(host_and_port(settings.host, port))
    server.start()
    gevent.spawn(_cut_off_idle_readers, unsent, wiring.budget)
    return server


def _cut_off_idle_readers(unsent: UnsentReplies, budget: Budget) -> None:
    while True:
        gevent.sleep(1)
        is_short = budget.used > budget.limit / 4
        unsent.cut_off_after(_SECONDS_TO_READ if is_short else IDLE_SECONDS)


def _keep_version(context: RequestContext, request_uri: str) -> None:
    """A call on a script's channel gets the version of the request that the script is serving."""
    match = tfs_uri.PATH.fullmatch(request_uri)
    if match and (ref := tfs_uri.from_path(match).model).version is not None:
        context.picked = ref, ref.version


def _runner(wiring: Wiring, service: Service) -> grpc_server.Runner:
    loop, timeout = gevent.get_hub().loop, wiring.settings.timeout
    greenlets = Greenlets()
    gate, telemetry = wiring.gates[Lane.INFERENCE], wiring.telemetry
    context_type, tracer = telemetry.context_type, telemetry.tracer

    def run(
        name: str, work: Callable[[RequestContext], Message], size: int, call: grpc.ServicerContext
    ) -> Message:
        label = PROBE if name in service.probes else service.label
        seconds, holding = min(call.time_remaining(), timeout), Holding(wiring.budget)
        context = context_type(seconds, size, 0, holding, lambda: not call.is_active())
        metadata = dict(call.invocation_metadata())
        given_id = metadata.get("x-request-id")
        outcome: SimpleQueue[Message | ServingError] = SimpleQueue()

        def on_loop() -> None:
            telemetry.begin(context, label, str(given_id or ""))
            status, code = 200, "OK"
            try:
                if REQUEST_URI_KEY in metadata:
                    _keep_version(context, str(metadata[REQUEST_URI_KEY]))
                context.charge(_REQUEST_COPIES * size, "the request")
                outcome.put(work(context) if label == PROBE else gate.run(context, work, context))
            except Exception as cause:
                # A copy has no frames, which would hold the request until a collection.
                error = copy(as_serving_error(cause))
                status, code = error.status, error.code
                outcome.put(error)
            context.end()
            context.lap(ENCODE)
            telemetry.finish(context, "GRPC", name, label, status)
            if tracer and label != PROBE:
                method = f"{service.descriptor.full_name}/{name}"
                tracer.record_grpc(context, metadata, method, label, status, code)

        loop.run_callback_threadsafe(greenlets.start, on_loop)
        if isinstance(result := outcome.get(), ServingError):
            raise copy(result)
        return result

    return run
