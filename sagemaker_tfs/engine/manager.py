"""Keep the loaded versions in step with the model list and the disk, as TF Serving does.

Its awkward parts are kept on purpose, since the supervisor must cope with them in production:
a reload is not rolled back, a failed version is not tried again, and a missing path blocks.
"""

import gc
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sagemaker_tfs import errors
from sagemaker_tfs.engine import config as model_list
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.servable import Servable
from sagemaker_tfs.logs import one_line
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos.serving import ModelVersionStatus as Status

log = logging.getLogger(__name__)
_STEP_SECONDS = 0.1
_Id = tuple[str, int]


class Manager:
    def __init__(self, flags: Flags, load: Callable[[ModelRef, Path], Servable]) -> None:
        self._flags = flags
        self._load = load
        self._reloading = threading.Lock()
        self._changed = threading.Condition()  # guards everything below
        self._models: model_list.Models = {}
        self._aspired: dict[str, dict[int, Path]] = {}
        self._loaded: dict[str, dict[int, Servable]] = {}
        self._statuses: dict[str, dict[int, Status]] = {}
        self._failed: set[_Id] = set()
        self._removed: set[_Id] = set()  # these unload even if their name comes back
        self._awaited: dict[str, Status | None] = {}  # the first outcome of each new name
        self._starting = True

    def start(self, config: serving.ModelServerConfig) -> None:
        threading.Thread(target=self._manage, daemon=True).start()
        self.reload(config)
        self._starting = False

    def reload(self, config: serving.ModelServerConfig) -> None:
        with self._reloading, self._changed:
            models = model_list.validate(config)
            self._check_labels(models)
            for name in self._models.keys() - models.keys():
                self._aspire(name, {})
                self._removed |= {(name, version) for version in self._loaded.get(name, ())}
            self._awaited = dict.fromkeys(models.keys() - self._models.keys())
            self._models = models
            if self._starting and self._flags.file_system_poll_wait_seconds >= 0:
                threading.Thread(target=self._poll, daemon=True).start()
            self._changed.wait_for(lambda: None not in self._awaited.values())
            failures = [
                f"{{name: {name} version: {outcome.version}}} due to error: "
                f"{serving.Code.Name(outcome.status.error_code)}: {outcome.status.error_message}"
                for name, outcome in self._awaited.items()
                if outcome and outcome.state == Status.END
            ]
        if failures:
            what = "servable(s)" if self._starting else "model(s)"
            message = f"{len(failures)} {what} did not become available: {{{', '.join(failures)}}}"
            raise errors.from_code("UNKNOWN", message)

    def find(self, ref: ModelRef) -> Servable:
        version = ref.version
        with self._changed:
            if ref.label is not None:
                labels = self._models[ref.name].version_labels if ref.name in self._models else {}
                if ref.label not in labels:
                    raise errors.InvalidInput(f"Unrecognized servable version label: {ref.label}")
                version = labels[ref.label]
            loaded = self._loaded.get(ref.name, {})
            servable = loaded.get(max(loaded, default=0) if version is None else version)
        if servable is None:
            wanted = (
                f"Latest({ref.name})" if version is None else f"Specific({ref.name}, {version})"
            )
            raise errors.NotFound(f"Servable not found for request: {wanted}")
        return servable

    def status(self, ref: ModelRef) -> serving.GetModelStatusResponse:
        with self._changed:
            known = sorted(self._statuses.get(ref.name, {}).items(), reverse=True)
        found = [status for version, status in known if ref.version in (None, version)]
        if not found:
            which = "any versions" if ref.version is None else f"version {ref.version}"
            raise errors.NotFound(f"Could not find {which} of model {ref.name}")
        return serving.GetModelStatusResponse(model_version_status=found)

    def _check_labels(self, models: model_list.Models) -> None:
        for name, model in models.items():
            before = self._models[name].version_labels if name in self._models else {}
            for label, version in model.version_labels.items():
                is_moved = before.get(label, version) != version
                is_excused = (
                    self._flags.allow_version_labels_for_unavailable_models and not is_moved
                )
                if version not in self._loaded.get(name, ()) and not is_excused:
                    raise errors.FailedPrecondition(
                        f"label {label!r} names version {version} of model {name}, "
                        "which is not currently available for inference"
                    )

    def _aspire(self, name: str, versions: dict[int, Path]) -> None:
        self._aspired[name] = versions
        self._failed = {(n, v) for n, v in self._failed if n != name or v in versions}

    def _poll(self) -> None:
        while True:
            with self._changed:
                try:
                    found = {
                        name: model_list.aspired_versions(m) for name, m in self._models.items()
                    }
                except OSError as error:  # one missing path ends the scan for every model
                    log.error("Could not find base path: %s", error)
                    found = {}
                for name, versions in found.items():
                    self._aspire(name, versions)
                    if not versions:
                        log.warning("No versions of servable %s found under its base path", name)
            if not self._flags.file_system_poll_wait_seconds:
                return
            time.sleep(self._flags.file_system_poll_wait_seconds)

    def _manage(self) -> None:
        while True:
            with self._changed:
                unload = self._next_unload()
                load = None if unload else self._next_load()
            if unload:
                self._unload(*unload)
            elif load:
                self._load_with_retries(*load)
            time.sleep(_STEP_SECONDS / 20 if self._starting else _STEP_SECONDS)

    def _next_unload(self) -> _Id | None:
        for name, loaded in self._loaded.items():
            aspired = self._aspired.get(name, {})
            unwanted = sorted(v for v in loaded if v not in aspired or (name, v) in self._removed)
            # The last old version stays until a new one is ready.
            if unwanted and (
                not aspired or len(loaded) > 1 or (name, unwanted[0]) in self._removed
            ):
                return name, unwanted[0]
        return None

    def _next_load(self) -> tuple[str, int, Path] | None:
        wanted = [
            (name, version, path)
            for name, versions in self._aspired.items()
            for version, path in versions.items()
            if version not in self._loaded.get(name, ()) and (name, version) not in self._failed
        ]
        return min(wanted, key=lambda entry: bool(self._loaded.get(entry[0])), default=None)

    def _unload(self, name: str, version: int) -> None:
        with self._changed:
            self._set_state(name, version, Status.UNLOADING)
            del self._loaded[name][version]
            self._removed.discard((name, version))
        gc.collect()  # graphs are full of cycles
        self._set_state(name, version, Status.END)
        log.info("Done unloading servable version {name: %s version: %d}", name, version)

    def _load_with_retries(self, name: str, version: int, path: Path) -> None:
        self._set_state(name, version, Status.LOADING)
        for attempt in range(max(self._flags.max_num_load_retries, 0) + 1):
            if attempt:
                time.sleep(self._flags.load_retry_interval_micros / 1e6)
            try:
                servable = self._load(ModelRef(name, version), path)
            except Exception as error:
                code, message = getattr(error, "code", "INTERNAL"), one_line(error)
                log.error(
                    "Loading servable {name: %s version: %d} failed: %s", name, version, message
                )
                continue
            with self._changed:
                self._loaded.setdefault(name, {})[version] = servable
                self._set_state(name, version, Status.AVAILABLE)
            log.info("Successfully loaded servable version {name: %s version: %d}", name, version)
            return
        with self._changed:
            if version in self._aspired.get(name, ()):
                self._failed.add((name, version))
            self._set_state(name, version, Status.END, code, message)

    def _set_state(
        self, name: str, version: int, state: Status.State, code: str = "OK", message: str = ""
    ) -> None:
        outcome = serving.StatusProto(error_code=code, error_message=message)
        status = Status(version=version, state=state, status=outcome)
        with self._changed:
            self._statuses.setdefault(name, {})[version] = status
            if state in (Status.AVAILABLE, Status.END) and self._awaited.get(name, status) is None:
                self._awaited[name] = status
                self._changed.notify_all()
