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
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts, Reserve
from sagemaker_tfs.supervisor.lifecycle.record import Host, ModelRecord, State
from sagemaker_tfs.supervisor.processes.children import in_background

log = logging.getLogger(__name__)
_REMEMBERED_SECONDS = 600.0
_FAILURES_TO_SPLIT = 2
_FAILURES_TO_EVICT = 3
_MOST_NAMES = 1000


class Isolation:
    def __init__(self, hosts: Hosts, reserve: Reserve, retries_after_kill: bool) -> None:
        self._hosts = hosts
        self._reserve = reserve
        self._retries_after_kill = retries_after_kill
        # SageMaker loads an evicted model again at its next request.
        self._culprits: deque[str] = deque(maxlen=_MOST_NAMES)
        self._suspects: deque[str] = deque(maxlen=_MOST_NAMES)  # Their last load killed an engine.
        hosts.on_failure = self._on_failure

    def load(self, model: ModelRecord) -> bool:
        """If a shared engine dies during the load, an engine of its own shows whose fault it is."""
        name, shared, kills = model.name, None, 0
        while True:
            with self._hosts.lock:
                is_culprit = name in self._culprits
                is_alone = is_culprit or name in self._suspects
            try:
                has_grown = self._hosts.load(model, is_alone, self._reserve)
                break
            except Died as death:
                is_kill = isinstance(death, Killed)
                # One SIGKILL says nothing of the models that were loading.
                if is_kill and self._retries_after_kill and (kills := kills + 1) == 1:
                    log.warning("loading model %r again: %s", name, death)
                    continue
                self._note(self._suspects, name)
                with self._hosts.lock:
                    if shared:  # The shared engine's other models were not at fault.
                        del shared.failures[-1:]
                    shared = model.host
                    had_company = shared and shared.models.keys() - {name}
                if is_alone or not had_company or self._hosts.only_one:
                    raise
                if is_kill and not self._retries_after_kill:
                    raise
                log.warning("loading model %r again, on an engine of its own: %s", name, death)
        with self._hosts.lock:
            if name in self._suspects:
                self._suspects.remove(name)
                if model.host and not is_culprit:
                    model.host.is_private = False
        return has_grown

    def _note(self, names: deque[str], name: str) -> None:
        with self._hosts.lock:
            if name not in names:
                names.append(name)

    def _on_failure(self, host: Host, trouble: str) -> None:
        now = time.monotonic()
        with self._hosts.lock:
            host.failures = [*(t for t in host.failures if now - t < _REMEMBERED_SECONDS), now]
            is_shared = len(host.models) > 1
            most = _FAILURES_TO_SPLIT if is_shared else _FAILURES_TO_EVICT
            if host.is_closed or len(host.failures) < most:
                return
            host.is_closed = True
            models = [model for model in host.models.values() if model.is_loaded]
            host.group.withdraw()
        in_background(self._break_up, host, models, is_shared, trouble)

    def _break_up(
        self, host: Host, models: list[ModelRecord], is_shared: bool, trouble: str
    ) -> None:
        models = [model for model in models if self._hosts.catalog.begin(model, State.MOVING)]
        self._hosts.retire(host)
        # Each part is tried on new engines. One that cannot even start is halved at once.
        parts = deque(self._narrow(models, is_shared, trouble))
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

    def _narrow(
        self, models: list[ModelRecord], is_shared: bool, trouble: str
    ) -> list[list[ModelRecord]]:
        if not is_shared:
            for model in models:
                self._note(self._culprits, model.name)
            self._evict(models, f"it keeps failing on an engine of its own: {trouble}")
            return []
        names = listed(model.name for model in models)
        log.error("%s; dividing its models between new engines: %s", trouble, names)
        middle = len(models) // 2
        return [half for half in (models[:middle], models[middle:]) if half]

    def _suspect(self, host: Host) -> None:
        now = time.monotonic()
        host.failures, host.avoided_until = [now], now + _REMEMBERED_SECONDS

    def _evict(self, models: list[ModelRecord], cause: str) -> None:
        self._hosts.finish_move(models)
        for model in models:
            self._hosts.catalog.unload_after_fault(model, cause)
