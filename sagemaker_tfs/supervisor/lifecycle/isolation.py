"""Find the model that keeps killing an engine, unload it, and keep the engine's other models.

A dead engine does not say which model was at fault. So the models of one that keeps failing are
halved between new engines, until the one that fails is alone. This needs nothing of the workers,
and so holds for every protocol and for scripts' own calls.
"""

import logging
import time
from collections import deque

from sagemaker_tfs.errors import OutOfResources, SetupError, listed
from sagemaker_tfs.supervisor.engines.process import Died, Killed
from sagemaker_tfs.supervisor.lifecycle.hosts import Host, Hosts, Tenant
from sagemaker_tfs.supervisor.processes.children import in_background

log = logging.getLogger(__name__)
_REMEMBERED_SECONDS = 600.0
_FAILURES_TO_SPLIT = 2
_FAILURES_TO_EVICT = 3
_MOST_NAMES = 1000


class Isolation:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        # SageMaker loads an evicted model again at its next request.
        self._culprits: deque[str] = deque(maxlen=_MOST_NAMES)
        self._suspects: deque[str] = deque(maxlen=_MOST_NAMES)  # Their last load killed an engine.
        hosts.on_failure = self._on_failure

    def load(self, tenant: Tenant) -> bool:
        """If a shared engine dies during the load, an engine of its own shows whose fault it is."""
        try:
            return self._load(tenant)
        except Died as death:
            name, shared = tenant.model.name, tenant.host
            if not shared or not shared.tenants.keys() - {name} or self._hosts.only_one:
                raise
            if isinstance(death, Killed):  # Another try could exhaust the memory again.
                raise
            log.warning("loading model %r again, on an engine of its own: %s", name, death)
        try:
            return self._load(tenant)
        except Died:
            with self._hosts.lock:
                del shared.failures[-1:]  # The shared engine's other models were not at fault.
            raise

    def _load(self, tenant: Tenant) -> bool:
        name = tenant.model.name
        with self._hosts.lock:
            is_culprit, is_suspect = name in self._culprits, name in self._suspects
        try:
            has_grown = self._hosts.load(tenant, alone=is_culprit or is_suspect)
        except Died:
            self._note(self._suspects, name)
            raise
        with self._hosts.lock:
            if name in self._suspects:
                self._suspects.remove(name)
                if tenant.host and not is_culprit:
                    tenant.host.is_private = False
        return has_grown

    def _note(self, names: deque[str], name: str) -> None:
        with self._hosts.lock:
            if name not in names:
                names.append(name)

    def _on_failure(self, host: Host, trouble: str) -> None:
        now = time.monotonic()
        with self._hosts.lock:
            host.failures = [*(t for t in host.failures if now - t < _REMEMBERED_SECONDS), now]
            is_shared = len(host.tenants) > 1
            most = _FAILURES_TO_SPLIT if is_shared else _FAILURES_TO_EVICT
            if host.is_closed or len(host.failures) < most:
                return
            tenants = self._hosts.close(host)
            host.group.withdraw()
        in_background(self._break_up, host, tenants, is_shared, trouble)

    def _break_up(self, host: Host, tenants: list[Tenant], is_shared: bool, trouble: str) -> None:
        self._hosts.retire(host)
        for tenant in tenants if is_shared else ():
            for keeper in tenant.caller.keepers if tenant.caller else ():
                keeper.renew()  # The script may have cached the old engine's address.
        # Each part is tried on new engines. One that cannot even start is halved at once.
        parts = deque(self._narrow(tenants, is_shared, trouble))
        while parts:
            part = parts.popleft()
            try:
                if self._hosts.only_one and any(self._hosts):
                    raise OutOfResources("the NeuronCores hold only one group of engines")
                self._hosts.move(part, self._suspect)
            except (OutOfResources, OSError) as error:
                self._evict(part, f"{trouble}, and there is no room for another engine: {error}")
            except SetupError as error:
                parts += self._narrow(part, len(part) > 1, f"its engine failed to start ({error})")

    def _narrow(self, tenants: list[Tenant], is_shared: bool, trouble: str) -> list[list[Tenant]]:
        if not is_shared:
            for tenant in tenants:
                self._note(self._culprits, tenant.model.name)
            self._evict(tenants, f"it keeps failing on an engine of its own: {trouble}")
            return []
        names = listed(tenant.model.name for tenant in tenants)
        log.error("%s; dividing its models between new engines: %s", trouble, names)
        middle = len(tenants) // 2
        return [half for half in (tenants[:middle], tenants[middle:]) if half]

    def _suspect(self, host: Host) -> None:
        now = time.monotonic()
        host.failures, host.avoided_until = [now], now + _REMEMBERED_SECONDS

    def _evict(self, tenants: list[Tenant], cause: str) -> None:
        self._hosts.finish_move(tenants)
        for tenant in tenants:
            tenant.evict(cause)
