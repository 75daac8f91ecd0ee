"""Give back the memory that an engine keeps of unloaded models, by replacing that engine.

The new engine loads the models that stay while the old one serves them, so no request fails.
"""

import logging
import threading
import time

from sagemaker_tfs.errors import OutOfResources, SetupError
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.record import Host, ModelRecord, State

log = logging.getLogger(__name__)
_LEAST_BYTES = 64 * MEGABYTE
_LEAST_SHARE = 0.25  # of the models that stay, since they must all be loaded again
_QUIET_SECONDS = 3.0  # SageMaker unloads in order to load, and that load would reuse the memory.
_RETRY_SECONDS = 60.0


class Reclaimer:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._catalog = hosts.catalog
        self._turn = threading.Lock()
        self.replaced = 0

    def run(self) -> None:
        while not self._hosts.only_one:
            time.sleep(1)
            with self._turn:
                for host in self._hosts:
                    if time.monotonic() - host.changed > _QUIET_SECONDS:
                        self._replace(host, max(_LEAST_BYTES, host.size * _LEAST_SHARE))

    def make_room(self) -> bool:
        """Replace engines now, even for a small gain, since a load is about to be refused."""
        replaced = self.replaced
        with self._turn:
            for host in () if self._hosts.only_one else self._hosts:
                self._replace(host, _LEAST_BYTES)
        return self.replaced > replaced

    def _replace(self, host: Host, least: float) -> None:
        if self._catalog.phase != "serving" or (spare := self._hosts.spare(host)) < least:
            return
        with self._hosts.lock:
            models = list(host.models.values())
            if host.is_closed or not models or not all(map(_can_reload, models)):
                return
            with self._catalog.changed:
                if any(model.state is not State.SERVING or model.retired for model in models):
                    return
                for model in models:
                    self._catalog.begin(model, State.MOVING)
            host.is_closed = True

        def inherit(new: Host) -> None:
            new.is_private, new.avoided_until = host.is_private, host.avoided_until
            new.failures = host.failures

        try:
            self._hosts.move(models, inherit)
        except (OutOfResources, SetupError, OSError) as error:
            log.info("an engine keeps %d MB for later loads: %s", spare // MEGABYTE, error)
            with self._hosts.lock:
                host.is_closed, host.changed = False, time.monotonic() + _RETRY_SECONDS
                self._hosts.finish_move(models)
            return
        self._catalog.drain(models)
        self._hosts.retire(host)
        self.replaced += 1
        log.info("replaced an engine that kept %d MB of unloaded models", spare // MEGABYTE)


def _can_reload(model: ModelRecord) -> bool:
    """A move would lose a model's state, and cannot load files that have changed."""
    return not model.has_state and all(v.is_unchanged for v in model.versions.values())
