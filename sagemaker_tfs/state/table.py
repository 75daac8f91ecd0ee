"""The model table: written by the supervisor, read by every worker.

Workers compare one shared counter on each request, so a change is seen by all of them before
the call that made it returns, and an unchanged table costs no system call. A change to one model
costs the same to write and to read however many others there are.
"""

import errno
import os
import pickle
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from sagemaker_tfs.errors import InvalidInput, NotFound, Unavailable, listed, quoted
from sagemaker_tfs.formats.options import ModelOptions
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.models.options.version import Findings
from sagemaker_tfs.state.counters import shared_counters
from sagemaker_tfs.state.pins import Slot
from sagemaker_tfs.tensors.traits import Traits

SPARE_VERSIONS = 1 << 62  # Spare version numbers begin here.
_GENERATION, _WRITE_ERROR, _LATEST = range(3)
_LEAST_CHANGES = 256  # between snapshots

_T = TypeVar("_T")
_MOST_MEMOS = 1024


@dataclass(frozen=True)
class EngineAddress:
    serial: int  # A restarted engine gets a new one.
    socket: str  # the path of its Unix socket


@dataclass(frozen=True)
class ScriptAddress:
    sockets: tuple[str, ...]  # of the processes that are up
    reads_body: bool
    has_handler: bool = False  # and not `input_handler` or `output_handler`
    name: str = ""  # its file, with the folder that holds it


@dataclass(frozen=True)
class VersionEntry:
    serial: int  # This differs whenever the files or options behind a name and number may.
    stateful: frozenset[str]
    traits: dict[str, Traits] = field(default_factory=dict)  # by signature
    options: ModelOptions | None = None
    # Engines know it by this number, if they held other files under its own when it came.
    spare_number: int | None = None
    findings: Findings = field(default_factory=Findings)


@dataclass(frozen=True)
class ModelEntry:
    """A snapshot of the supervisor's record of one model."""

    name: str
    url: str
    versions: dict[int, VersionEntry]
    labels: dict[str, int]
    engines: tuple[EngineAddress, ...]  # those that are up
    engine_batches: bool
    script: ScriptAddress | None
    script_hint: str
    weights: traffic.Weights = field(default_factory=dict)
    slot: Slot | None = None  # A request pins this, unless the model can never change.

    def resolve(self, ref: ModelRef, request_id: str = "") -> int:
        if ref.label is not None:
            if ref.label not in self.labels:
                raise InvalidInput(
                    f"model {self.name!r} has no label {quoted(ref.label)}; "
                    f"its labels: {listed(self.labels)}"
                )
            return self.labels[ref.label]
        if ref.version is None:
            if self.weights:
                return traffic.pick(self.weights, self.name, request_id)
            return max(self.versions)
        if ref.version not in self.versions:
            raise NotFound(
                f"model {self.name!r} has no version {ref.version}; "
                f"its versions: {listed(self.versions)}"
            )
        return ref.version


@dataclass(frozen=True)
class ModelTable:
    phase: Literal["starting", "serving", "stopping"] = "starting"
    problem: str | None = "the models are still loading"  # why ping fails, if it does
    models: dict[str, ModelEntry] = field(default_factory=dict)
    default_model: str | None = None  # None on a multi-model server
    restarts: dict[str, int] = field(default_factory=dict)
    is_on_demand: bool = False
    # These versions are still loaded for the requests that have pinned them, on these engines.
    retired: dict[int, tuple[EngineAddress, ...]] = field(default_factory=dict)  # by serial

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """What a worker has worked out from this table, and so may keep for as long as it."""
        return {}

    def remember(self, key: Hashable, value: _T) -> _T:
        if len(self.memo) >= _MOST_MEMOS:  # Clients choose the keys.
            self.memo.clear()
        self.memo[key] = value
        return value

    def find(self, ref: ModelRef) -> ModelEntry:
        if entry := self.models.get(ref.name):
            return entry
        if not self.models and self.phase != "serving":
            raise Unavailable(self.problem)
        if self.is_on_demand:  # A request has pinned the model before it looks here.
            raise Unavailable(f"model {quoted(ref.name)} was unloaded after a fault; try again")
        if self.default_model is None:
            raise NotFound(f"Model {ref.name[:1024]} is not loaded yet.")
        kind = NotFound if ref.label is None else InvalidInput  # as in TF Serving
        raise kind(f"model {quoted(ref.name)} not found; the models: {listed(self.models)}")


class SharedTable:
    """A snapshot, and a numbered file for each change to one model since then."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "table"  # in a folder that only this server's user can open
        self._cells = shared_counters(folder / "generation", 3)
        self._seen = self._applied = 0
        self._table = self._as_written = ModelTable()
        self._snapshot = 0
        self._changes: deque[int] = deque()  # those whose files are still there
        # A reader hears of each entry that comes, goes or is replaced: the old one, then the new.
        self.on_change: Callable[[ModelEntry | None, ModelEntry | None], None] = lambda *_: None

    def publish(self, table: ModelTable) -> None:
        """If this raises OSError, workers keep the table before, and fail ping."""
        with self._announcing() as number:
            self._write_snapshot(number, table)

    def publish_change(
        self, name: str, change: ModelTable, size: int, whole: Callable[[], ModelTable]
    ) -> None:
        """`change` holds only the named model, or none if it is gone. `size` counts all models.

        A snapshot is taken once in that many changes, so its cost for each does not grow.
        """
        with self._announcing() as number:
            if number - self._snapshot > max(size, _LEAST_CHANGES):
                self._write_snapshot(number, whole())
            self._write(self._change_path(number), (name, change))
            self._changes.append(number)
            # The latest stay, so that a worker that keeps up never needs a snapshot.
            for _ in range(2):
                if self._changes[0] <= min(self._snapshot, number - _LEAST_CHANGES):
                    self._change_path(self._changes.popleft()).unlink(missing_ok=True)

    def current(self) -> ModelTable:
        """Each change gives a new table, though it may share `models` with the one before."""
        if (generation := self._cells[_GENERATION]) != self._seen:
            failure = self._cells[_WRITE_ERROR]
            with suppress(FileNotFoundError):  # The server has stopped.
                self._catch_up(self._cells[_LATEST])
            self._table = self._as_written
            if failure:
                problem = f"cannot write to the temporary folder (TMPDIR): {os.strerror(failure)}"
                self._table = replace(self._table, problem=problem)
            self._seen = generation
        return self._table

    @property
    def last_read(self) -> ModelTable:
        """Unlike `current`, any thread may ask for this."""
        return self._table

    def _catch_up(self, latest: int) -> None:
        while self._applied < latest:
            models = self._as_written.models
            try:
                name, change = pickle.loads(self._change_path(self._applied + 1).read_bytes())
            except FileNotFoundError:
                number, table = pickle.loads(self._path.read_bytes())
                if number <= self._applied:
                    raise
                self._applied, self._as_written = number, table
                for name, entry in table.models.items():
                    self.on_change(models.get(name), entry)
                for name in models.keys() - table.models.keys():
                    self.on_change(models[name], None)
            else:
                old = models.pop(name, None)
                models |= change.models
                self._applied, self._as_written = self._applied + 1, replace(change, models=models)
                self.on_change(old, models.get(name))

    @contextmanager
    def _announcing(self) -> Iterator[int]:
        try:
            yield (number := self._cells[_LATEST] + 1)
            self._cells[_LATEST], self._cells[_WRITE_ERROR] = number, 0
        except OSError as error:
            self._cells[_WRITE_ERROR] = error.errno or errno.EIO
            self._cells[_LATEST] = max(self._cells[_LATEST], self._snapshot)
            raise
        finally:
            self._cells[_GENERATION] += 1

    def _write_snapshot(self, number: int, table: ModelTable) -> None:
        self._write(self._path, (number, table))
        self._snapshot = number

    def _write(self, path: Path, content: object) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_bytes(pickle.dumps(content))
        draft.replace(path)

    def _change_path(self, number: int) -> Path:
        return self._path.with_suffix(f".{number}")
