"""Listening sockets, and ports for engines and for what stands in for them."""

import errno
import random
import socket
from collections.abc import Iterable

from sagemaker_tfs.errors import SetupError

# Below the range that the kernel hands to outgoing connections, which could take a port
# while its engine is still loading.
USUAL_RANGE = range(20_000, 32_768)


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


class Lease:
    """A TCP port that no other sagemaker-tfs on this machine will pick.

    An engine binds only after loading, so the claim is held by the UDP port of the same number.
    """

    def __init__(self, port: int) -> None:
        self.port = port
        self._claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", port))  # TF Serving binds every address
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        self._claim.close()


class NoFreePorts(SetupError):
    pass


def lease_pair(
    allowed: range | None, avoid: tuple[int | None, ...], preferred: Iterable[int] = ()
) -> list[Lease]:
    ports = allowed or USUAL_RANGE
    start = random.randrange(len(ports))
    leases: list[Lease] = []
    for port in (*preferred, *ports[start:], *ports[:start]):
        try:
            leases += [] if port in avoid else [Lease(port)]
        except OSError:
            continue
        if len(leases) == 2:
            return leases
    for lease in leases:
        lease.release()
    raise NoFreePorts(
        f"each engine needs two free ports, and SAGEMAKER_SAFE_PORT_RANGE "
        f"({ports[0]}-{ports[-1]}) has no more"
    )
