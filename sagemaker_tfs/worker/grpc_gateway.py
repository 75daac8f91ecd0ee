"""The public gRPC port. Each worker listens on it, and runs calls on its own event loop.

So gRPC requests share the worker's admission, batching, metrics and draining with HTTP ones.
"""

from collections.abc import Callable
from concurrent.futures import Future

import gevent
import grpc
from google.protobuf.message import Message

from sagemaker_tfs.budget import Holding
from sagemaker_tfs.core.context import ENCODE, RequestContext
from sagemaker_tfs.protocols.interface import PROBE, Lane
from sagemaker_tfs.transport import grpc_health, grpc_server
from sagemaker_tfs.transport.addresses import host_and_port
from sagemaker_tfs.transport.grpc_server import Service
from sagemaker_tfs.transport.replies import as_serving_error
from sagemaker_tfs.worker.wiring import PROTOCOLS, Wiring

_SPARE_THREADS = 64  # for probes and idle streams


def start(wiring: Wiring, port: int) -> grpc.Server:
    settings, resources = wiring.settings, wiring.resources
    threads = settings.max_running + settings.max_waiting + _SPARE_THREADS
    server = grpc_server.create(threads, settings.limits.body_bytes, reuse_port=True)
    services = [service for protocol in PROTOCOLS for service in protocol.grpc_services(resources)]
    names = [service.descriptor.full_name for service in services]
    for service in (*services, grpc_health.service(resources.engines.is_ready, names)):
        grpc_server.add_service(server, service, _runner(wiring, service))
    server.add_insecure_port(host_and_port(settings.host, port))
    server.start()
    return server


def _runner(wiring: Wiring, service: Service) -> grpc_server.Runner:
    loop, timeout = gevent.get_hub().loop, wiring.settings.timeout
    gate, telemetry = wiring.gates[Lane.INFERENCE], wiring.telemetry

    def run(
        name: str, work: Callable[[RequestContext], Message], size: int, call: grpc.ServicerContext
    ) -> Message:
        label = PROBE if name in service.probes else service.label
        holding, left = Holding(wiring.budget), call.time_remaining()
        holding.resize(size)
        context = RequestContext(min(timeout if left is None else left, timeout), size, 0, holding)
        given_id = dict(call.invocation_metadata()).get("x-request-id")
        result: Future[Message] = Future()

        def on_loop() -> None:
            telemetry.begin(context, label, str(given_id or ""))
            status = 200
            try:
                result.set_result(
                    work(context) if label == PROBE else gate.run(context, lambda: work(context))
                )
            except Exception as cause:
                error = as_serving_error(cause)
                status = error.status
                result.set_exception(error)
            context.when_settled(holding.release)
            context.lap(ENCODE)
            telemetry.finish(context, "GRPC", name, label, status)

        loop.run_callback_threadsafe(gevent.spawn_raw, on_loop)
        return result.result()

    return run
