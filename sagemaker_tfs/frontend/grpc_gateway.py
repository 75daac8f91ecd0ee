"""The public gRPC port. Each worker listens on it, and runs calls on its own event loop.

So gRPC requests share the worker's admission, batching, metrics and draining with HTTP ones.
"""

from copy import copy
from functools import partial
from queue import SimpleQueue

import gevent
import grpc
from google.protobuf.message import Message

from sagemaker_tfs.budget import COPIES
from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.frontend.protocol import PROBE, Lane
from sagemaker_tfs.frontend.wiring import PROTOCOLS, Wiring
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.context import ENCODE, RequestContext
from sagemaker_tfs.settings import OVERCOMMIT
from sagemaker_tfs.transport import grpc_health, grpc_server
from sagemaker_tfs.transport.addresses import host_and_port
from sagemaker_tfs.transport.greenlets import Greenlets
from sagemaker_tfs.transport.grpc_client import REQUEST_URI_KEY
from sagemaker_tfs.transport.grpc_memory import GrpcMemory
from sagemaker_tfs.transport.grpc_server import Method, Received, Service
from sagemaker_tfs.transport.http_server import IDLE_SECONDS
from sagemaker_tfs.transport.replies import as_serving_error

_SECONDS_TO_READ = 10.0  # a reply, while memory is short. grpcio does not show a reader's progress.
_SPARE_THREADS = 64  # for probes and idle streams


def start(wiring: Wiring, port: int, is_shared: bool = True) -> grpc.Server:
    """Workers share the public port, but each has its own for scripts."""
    settings, resources = wiring.settings, wiring.resources
    threads = OVERCOMMIT * (settings.max_running + settings.max_waiting) + _SPARE_THREADS
    threads += settings.max_waiting_for_loads
    largest = min(settings.limits.body_bytes, settings.request_memory // COPIES)
    server = grpc_server.create(threads, largest, reuse_port=is_shared, reads_ahead=False)
    memory = GrpcMemory(wiring.budget, settings.timeout)
    services = [service for protocol in PROTOCOLS for service in protocol.grpc_services(resources)]
    names = [service.descriptor.full_name for service in services]
    for service in (*services, grpc_health.service(resources.engines.is_ready, names)):
        grpc_server.add_service(server, service, _runner(wiring, service), memory)
    server.add_insecure_port(host_and_port(settings.host, port))
    server.start()
    gevent.spawn(_cut_off_idle_readers, memory)
    return server


def _cut_off_idle_readers(memory: GrpcMemory) -> None:
    while True:
        gevent.sleep(1)
        memory.cut_off_after(_SECONDS_TO_READ if memory.budget.has_waiters else IDLE_SECONDS)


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

    def answer(method: Method, request: Message, label: str, context: RequestContext) -> Message:
        if label == PROBE:
            return method(request, context)
        if wiring.has_several_models():
            context.queue = service.model_of(request)
        return gate.run(context, partial(method, request), context)

    def run(name: str, method: Method, received: Received, call: grpc.ServicerContext) -> Message:
        label = PROBE if name in service.probes else service.label
        memory = received.memory
        seconds = min(call.time_remaining() + memory.waited, timeout)
        context = context_type(seconds, received.size, 0, memory, lambda: not call.is_active())
        metadata = dict(call.invocation_metadata())
        given_id = metadata.get("x-request-id")
        outcome: SimpleQueue[Message | ServingError] = SimpleQueue()

        def on_loop() -> None:
            telemetry.begin(context, label, str(given_id or ""))
            status, code = 200, "OK"
            try:
                if REQUEST_URI_KEY in metadata:
                    _keep_version(context, str(metadata[REQUEST_URI_KEY]))
                outcome.put(answer(method, received.take(), label, context))
            except Exception as cause:
                # A copy has no frames, which would hold the request until a collection.
                error = copy(as_serving_error(cause))
                status, code = error.status, error.code
                outcome.put(error)
            context.end()
            context.lap(ENCODE)
            telemetry.finish(context, "GRPC", name, label, status)
            if tracer and label != PROBE:
                full_name = f"{service.descriptor.full_name}/{name}"
                tracer.record_grpc(context, metadata, full_name, label, status, code)

        loop.run_callback_threadsafe(greenlets.start, on_loop)
        if isinstance(result := outcome.get(), ServingError):
            raise copy(result)
        return result

    return run
