"""gRPC's standard health service."""

import time
from collections.abc import Callable, Collection, Iterator

import grpc

from sagemaker_tfs.errors import NotFound, listed, quoted
from sagemaker_tfs.protos import health
from sagemaker_tfs.protos.health import HealthCheckRequest, HealthCheckResponse
from sagemaker_tfs.transport import grpc_server

_WATCH_SECONDS = 0.1


def service(is_ready: Callable[[], bool], services: Collection[str]) -> grpc_server.Service:
    known = {"", *services, *(name.rpartition(".")[2] for name in services)}

    def state(name: str) -> HealthCheckResponse:
        if name not in known:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if is_ready() else "NOT_SERVING")

    def check(request: HealthCheckRequest, _: object) -> HealthCheckResponse:
        if request.service not in known:
            raise NotFound(f"expected one of {listed(known)}, got {quoted(request.service)}")
        return state(request.service)

    def watch(
        _: grpc_server.Runner, requests: Iterator[grpc_server.Received], call: grpc.ServicerContext
    ) -> Iterator[bytes]:
        for received in requests:
            name, last = received.take().service, None
            while call.is_active():
                if (now := state(name).SerializeToString()) != last:
                    yield (last := now)
                time.sleep(_WATCH_SECONDS)

    descriptor = health.DESCRIPTOR.services_by_name["Health"]
    return grpc_server.Service(descriptor, "health", {"Check": check}, {"Watch": watch}, ("Check",))
