"""The public gRPC port. Each worker listens on it, and runs calls on its own event loop.

So gRPC requests share the worker's admission, batching, metrics and draining with HTTP ones.
"""

from collections.abc import Callable
from concurrent.futures import Future

import gevent
import grpc
from google.protobuf.message import Message

from sagemaker_tfs.api import grpc_health, grpc_server, kserve_grpc, tfs_grpc
from sagemaker_tfs.api.replies import as_serving_error
from sagemaker_tfs.backend.interface import ENCODE, Trace
from sagemaker_tfs.frontend.runtime import PROBE, Runtime

_SPARE_THREADS = 64  # for probes and idle streams


def start(runtime: Runtime) -> grpc.Server:
    settings = runtime.settings
    threads = settings.max_running + settings.max_waiting + _SPARE_THREADS
    server = grpc_server.create(threads, settings.limits.body_bytes, reuse_port=True)
    tfs_grpc.register(server, runtime.inference, _runner(runtime, "tfs-grpc"))
    kserve_grpc.register(server, runtime.kserve, _runner(runtime, "kserve-grpc"))
    services = [s.full_name for s in (tfs_grpc.PREDICTION, tfs_grpc.MODELS, kserve_grpc.SERVICE)]
    grpc_health.register(server, runtime.client.is_ready, services, _runner(runtime, PROBE))
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    server.add_insecure_port(f"{host}:{settings.grpc_port}")
    server.start()
    return server


def _runner(runtime: Runtime, usual_protocol: str) -> grpc_server.Runner:
    loop, timeout = gevent.get_hub().loop, runtime.settings.timeout

    def run(
        name: str, work: Callable[[Trace], Message], size: int, context: grpc.ServicerContext
    ) -> Message:
        protocol = PROBE if name in kserve_grpc.PROBES else usual_protocol
        trace = Trace(min(context.time_remaining() or timeout, timeout), size)
        given_id = dict(context.invocation_metadata()).get("x-request-id")
        result: Future[Message] = Future()

        def on_loop() -> None:
            runtime.begin(protocol)
            status = 200
            try:
                gated = protocol != PROBE
                result.set_result(
                    runtime.gate.run(trace, lambda: work(trace)) if gated else work(trace)
                )
            except Exception as cause:
                error = as_serving_error(cause)
                status = error.status
                result.set_exception(error)
            trace.lap(ENCODE)
            request_id = runtime.access_log.request_id(str(given_id or ""))
            runtime.finish(trace, request_id, "GRPC", name, protocol, status)

        loop.run_callback_threadsafe(gevent.spawn_raw, on_loop)
        return result.result()

    return run
