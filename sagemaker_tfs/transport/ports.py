"""Listening sockets, and free ports for the proxies that scripts call."""

import errno
import random
import socket
from contextlib import suppress

from sagemaker_tfs.errors import SetupError


def listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise SetupError(
                f"port {port} is already in use; choose another with {option}"
            ) from None
        raise SetupError(
            f"cannot listen on {host!r} port {port}: {error}; check --host (SAGEMAKER_TFS_HOST)"
        ) from None


def listen_on_any(allowed: range | None, preferred: int, avoid: int | None) -> socket.socket | None:
    """Listen on loopback: at `preferred`, or else at any free port among the `allowed` ones."""
    others = random.sample(allowed, len(allowed)) if allowed else [0]
    for port in [preferred, *others] if preferred else others:
        if port != avoid:
            with suppress(OSError):
                return socket.create_server(("127.0.0.1", port), backlog=4096)
    return None
