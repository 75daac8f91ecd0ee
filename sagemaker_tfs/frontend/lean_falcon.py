"""Falcon's hooks for a request type and a router, filled with the little that our routes use."""

import sys
from typing import Any

import falcon
from falcon.routing import CompiledRouter

from sagemaker_tfs.transport.replies import as_serving_error


class LeanRequest(falcon.Request):
    """Handlers read the environ, so only what Falcon needs for routing is worked out."""

    __slots__ = ()

    def __init__(self, env: dict[str, Any], options: object = None) -> None:
        path: str = env["PATH_INFO"]
        if not path.isascii():
            path = path.encode("latin-1").decode(errors="replace")
        self.path = path.removesuffix("/") or "/"
        self.env, self.method, self.is_websocket = env, env["REQUEST_METHOD"], False

    def log_error(self, message: str) -> None:
        """Falcon's own reads fields that are never set, and the message could quote a payload."""
        if isinstance(error := sys.exception(), Exception):
            as_serving_error(error)  # which logs its frames


class LeanRouter(CompiledRouter):
    """Remembers the routes that have no fields."""

    def __init__(self) -> None:
        super().__init__()
        self._fixed: dict[str, Any] = {}

    def find(self, uri: str, req: Any = None) -> Any:
        if (route := self._fixed.get(uri)) is None:
            route = super().find(uri, req)
            if route and route[3] == uri and not route[2]:
                self._fixed[uri] = route
        return route
