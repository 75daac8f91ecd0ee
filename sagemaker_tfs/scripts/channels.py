"""The `channel` of a script's context, which leads to the worker that has the request."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import grpc

from sagemaker_tfs.transport.grpc_client import REQUEST_URI_KEY, local_channel


@lru_cache(maxsize=1024)
def channel(port: str, request_uri: str) -> grpc.Channel:
    """Calls to the model of `request_uri` get its version, unless they name another."""
    plain = _connected(port)
    return grpc.intercept_channel(plain, _WithUri(request_uri)) if request_uri else plain


@lru_cache(maxsize=1024)
def _connected(port: str) -> grpc.Channel:
    return local_channel(f"127.0.0.1:{port}", ("grpc.max_reconnect_backoff_ms", 500))


class _WithUri(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, request_uri: str) -> None:
        self._entry = REQUEST_URI_KEY, request_uri

    def intercept_unary_unary(
        self, continuation: Callable[[Any, Any], Any], client_call_details: Any, request: Any
    ) -> Any:
        details = grpc.ClientCallDetails()
        vars(details).update(client_call_details._asdict())
        details.metadata = (*(client_call_details.metadata or ()), self._entry)
        return continuation(details, request)
