"""All that the supervisor knows of one model, and the states that the model goes through.

A model is LOADING, then SERVING, then UNLOADING and GONE. From SERVING it may be UPDATING or MOVING
for a while. Whoever takes a model out of SERVING owns its record until the next change of state.
`catalog.py` makes the changes, and gives the workers a snapshot of the record.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path

from sagemaker_tfs.models import labels
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.pins import Slot
from sagemaker_tfs.state.table import EngineAddress, ModelEntry
from sagemaker_tfs.supervisor.engines import staging
from sagemaker_tfs.supervisor.engines.group import EngineGroup
from sagemaker_tfs.supervisor.engines.process import EngineSetup
from sagemaker_tfs.supervisor.engines.staging import Version
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.processes.workspace import Workspace


class State(Enum):
    LOADING = auto()
    SERVING = auto()
    UPDATING = auto()  # It serves while its versions change.
    MOVING = auto()  # It serves while new engines load it.
    UNLOADING = auto()  # It takes no new request, and those in flight are finishing.
    GONE = auto()


NEXT_STATES = {
    State.LOADING: (State.SERVING, State.UNLOADING),
    State.SERVING: (State.UPDATING, State.MOVING, State.UNLOADING),
    State.UPDATING: (State.SERVING,),
    State.MOVING: (State.SERVING,),
    State.UNLOADING: (State.GONE,),
    State.GONE: (),
}


@dataclass(eq=False)
class ModelRecord:
    name: str
    url: str = ""
    state: State = State.LOADING
    resources: ExitStack = field(default_factory=ExitStack)  # Closing this undoes the load.

    # Staging sets these.
    source: Model = field(init=False)
    base_path: Path = field(init=False)
    versions: dict[int, Version] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    weights: traffic.Weights = field(default_factory=dict)
    # These are still loaded for earlier requests, each with the first snapshot that lacks it.
    retired: dict[Version, Slot] = field(default_factory=dict)

    host: "Host | None" = None
    is_lost: bool = False  # Its files changed, and then an engine restarted without it.
    script: ScriptGroup | None = None
    has_own_script: bool = False
    script_hint: str = ""
    size: int = 0  # on all the engines of its host
    script_size: int = 0  # of its own script: an estimate, until that has started
    script_reservation: ExitStack = field(default_factory=ExitStack)
    slot: Slot | None = None  # A model that can never change needs none.
    loaded_at: float = 0.0

    # Only --on-demand uses these.
    successor: "ModelRecord | None" = None  # the load that gets its slot
    files: int = 0  # the stamp of its files, before the load
    least_script_size: int = 0
    turn: ExitStack = field(default_factory=ExitStack)  # This holds the load's semaphore.
    waited_at: float = -math.inf  # when its load was last seen waiting for a turn or for room
    drained_at: float = -math.inf

    @property
    def is_loaded(self) -> bool:
        return self.state in (State.SERVING, State.UPDATING, State.MOVING)

    @property
    def has_state(self) -> bool:
        return any(version.contents.stateful for version in self.versions.values())

    @property
    def group(self) -> EngineGroup:
        assert self.host
        return self.host.group

    @property
    def engines(self) -> tuple[EngineAddress, ...]:
        return () if self.is_lost else self.group.addresses()

    @property
    def on_engines(self) -> list[Version]:
        return [*self.versions.values(), *self.retired]

    def stage(self, workspace: Workspace, number: int, folder: Path) -> Version:
        return staging.stage(
            workspace, self.source, number, folder, self.base_path, self.on_engines
        )

    def stage_all(self, workspace: Workspace, source: Model, base_path: Path) -> None:
        self.source, self.base_path, self.versions = source, base_path, {}
        self.versions = {n: self.stage(workspace, n, path) for n, path in source.versions.items()}
        self.labels, self.weights = self.read_routing(workspace.settings, self.versions)

    def read_routing(
        self, settings: Settings, versions: dict[int, Version]
    ) -> tuple[dict[str, int], traffic.Weights]:
        """Read the labels and the weights that these versions would have."""
        found = {label: number for label, number in self.labels.items() if number in versions}
        folder = self.source.options_folder
        with suppress(labels.NotVersionLabels):
            found = labels.read(self.source.path, versions)
        weights = options_file.read_traffic(folder, settings.model_options, versions, found)
        if weights and settings.batch_transform:  # One version must write a job's whole output.
            return found, {traffic.heaviest(weights): 1}
        return found, weights

    def script_memory(self) -> int:
        """Measure what the end of its own script would free."""
        keepers = self.script.keepers if self.script and self.has_own_script else ()
        return sum(keeper.child.memory() for keeper in keepers if keeper.child)

    def snapshot(self, engine_batches: bool) -> ModelEntry:
        return ModelEntry(
            name=self.name,
            url=self.url,
            versions={number: version.entry for number, version in self.versions.items()},
            labels=self.labels,
            engines=self.engines,
            engine_batches=engine_batches,
            script=self.script.address() if self.script else None,
            script_hint=self.script_hint,
            weights=self.weights,
            slot=self.slot,
        )


class Host:
    """A group of engines, with its models and with what decides which others go there."""

    def __init__(
        self,
        setup: EngineSetup,
        on_lost: Callable[[ModelRecord], None],
        on_failure: Callable[["Host", str], None] | None = None,
    ) -> None:
        self._on_lost = on_lost
        self.group = EngineGroup(
            setup, self._lose, partial(on_failure, self) if on_failure else None
        )
        self.models: dict[str, ModelRecord] = {}
        self.is_private = False  # It is reserved for one model.
        self.is_closed = False  # Its models are moving to other engines.
        self.avoided_until = 0.0  # Until then, it may hold a model that crashes engines.
        self.failures: list[float] = []  # the time of each
        self.peak = 0  # the most that its models have added up to
        self.changed = time.monotonic()

    @property
    def size(self) -> int:
        return sum(model.size for model in list(self.models.values()))

    def add(self, model: ModelRecord) -> None:
        self.models[model.name], model.host = model, self
        self.peak, self.changed = max(self.peak, self.size), time.monotonic()

    def start_with(self, models: list[ModelRecord]) -> None:
        self.models = {model.name: model for model in models}
        self.group.start([version for model in models for version in model.versions.values()])

    def _lose(self, name: str) -> None:
        if model := self.models.get(name):
            model.is_lost = True
            self._on_lost(model)
