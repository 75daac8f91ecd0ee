"""A multi-model endpoint: SageMaker asks for each load and unload, and a 507 makes it find room."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from sagemaker_tfs import errors
from sagemaker_tfs.models.discovery import Layout, Model
from sagemaker_tfs.supervisor.lifecycle import memory
from sagemaker_tfs.supervisor.lifecycle.control import Caller, Commands
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.loader import Loader
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.lifecycle.record import ModelRecord, State

log = logging.getLogger(__name__)
_T = TypeVar("_T")


class Refuse:
    """The policy that refuses a load, once unloaded models have given back what they can."""

    retries_after_kill = False

    def __init__(self, hosts: Hosts, reclaimer: Reclaimer) -> None:
        self._hosts = hosts
        self._reclaimer = reclaimer

    def importing(self, model: ModelRecord) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self, model: ModelRecord) -> None:
        self._after_reclaiming(lambda: self._hosts.check_room(model))

    def admitting(self, model: ModelRecord) -> AbstractContextManager[None]:
        if not self._hosts.catalog.take_slot(model):
            raise errors.OutOfResources(f"no room for model {model.name}: too many are loaded")
        if model.has_own_script:
            processes = self._hosts.setup.workspace.settings.script.processes
            model.script_size = memory.SCRIPT_BYTES * processes
        return nullcontext()

    def reserve(self, model: ModelRecord, place: Callable[[], _T]) -> _T:
        return self._after_reclaiming(place)

    def load(self, model: ModelRecord, load: Callable[[], bool]) -> bool:
        return load()

    def check_growth(self, model: ModelRecord) -> None:
        self._after_reclaiming(lambda: self._hosts.guard.check(model.name))

    def _after_reclaiming(self, step: Callable[[], _T]) -> _T:
        replaced = self._reclaimer.replaced  # Another thread may replace engines meanwhile.
        try:
            return step()
        except memory.NoRoom:
            self._reclaimer.make_room()
            if self._reclaimer.replaced == replaced:
                raise
            return step()


class MultiModel:
    def __init__(self, hosts: Hosts, reclaimer: Reclaimer) -> None:
        self._catalog = hosts.catalog
        self._settings = hosts.setup.workspace.settings
        self._loader = Loader(hosts, Refuse(hosts, reclaimer), self._choose)
        self.commands: Commands = {"load": self._load, "unload": self._unload}

    def start(self) -> list[str]:
        """Return the lines of the start-up summary."""
        path = self._loader.start_shared_script(self._settings.script.shared_dir)
        return [
            f"models: loaded on request from under {os.path.abspath(self._settings.model_dir)}",
            f"shared script: {path or 'none'}",
        ]

    def _load(self, _: Caller, name: str, url: str) -> None:
        if self._catalog.phase != "serving":
            raise errors.Unavailable(f"the server is {self._catalog.phase}")
        model = self._catalog.add(name, url)
        try:
            self._loader.load(model)
        except Exception as error:
            log.warning("load of model %r failed: %r", name, str(error))
            self._catalog.remove(model)
            raise

    def _unload(self, _: Caller, name: str) -> None:
        while model := self._catalog.settled(name):
            if self._catalog.begin(model, State.UNLOADING):
                return self._catalog.unload(model)
        raise errors.NotFound(f"Model {name[:1024]} is not loaded yet.")

    def _choose(self, layout: Layout) -> Model:
        by_name = {model.name: model for model in layout.models}
        preferred = self._settings.default_model
        return by_name[layout.default_model(preferred if preferred in by_name else None)]
