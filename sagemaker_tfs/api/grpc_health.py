"""gRPC's standard health service."""

import time
from collections.abc import Callable, Collection, Iterator

import grpc

from sagemaker_tfs.api import grpc_server
from sagemaker_tfs.backend.interface import Trace
from sagemaker_tfs.errors import NotFound, listed, quoted
from sagemaker_tfs.protos import health
from sagemaker_tfs.protos.health import HealthCheckRequest, HealthCheckResponse

_WATCH_SECONDS = 0.1


def register(
    server: grpc.Server,
    is_ready: Callable[[], bool],
    services: Collection[str],
    run: grpc_server.Runner,
) -> None:
    known = {"", *services, *(name.rpartition(".")[2] for name in services)}

    def state(service: str) -> HealthCheckResponse:
        if service not in known:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if is_ready() else "NOT_SERVING")

    def check(request: HealthCheckRequest, _: Trace) -> HealthCheckResponse:
        if request.service not in known:
            raise NotFound(f"expected one of {listed(known)}, got {quoted(request.service)}")
        return state(request.service)

    def watch(data: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        service, last = grpc_server.parse(HealthCheckRequest, data).service, None
        while context.is_active():
            if (now := state(service).SerializeToString()) != last:
                yield (last := now)
            time.sleep(_WATCH_SECONDS)

    service = health.DESCRIPTOR.services_by_name["Health"]
    grpc_server.add_service(server, service, {"Check": check}, run, {"Watch": watch})
