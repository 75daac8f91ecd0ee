"""One running engine, driven only through what TF Serving offers."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from sagemaker_tfs import errors
from sagemaker_tfs.inference.engine_client.channel import EngineChannel
from sagemaker_tfs.logs import one_line
from sagemaker_tfs.models import engine_config, faults
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos.serving import ModelVersionStatus as Status
from sagemaker_tfs.state.table import EngineAddress
from sagemaker_tfs.supervisor.engines import cuda, launch, warm_up
from sagemaker_tfs.supervisor.engines.devices import Assignment
from sagemaker_tfs.supervisor.lifecycle.staging import StagedModel
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.025
_PROGRAM_START_SECONDS = 10.0
_DYING_SECONDS = 2.0  # from the closing of its sockets until it is reaped
_MANAGER_STEPS_SECONDS = 0.3
_NEXT_SCAN_SECONDS = 3.0  # by when an engine has noticed a version that it was given


class Superseded(Exception):
    """This process is being replaced. Try again on the next one."""


class Died(errors.ServingError):
    """The engine ended during a load. The model may be the cause, or may not."""


class Killed(Died, errors.OutOfResources):
    """By SIGKILL, as when memory runs out."""


def _check_any_runs(problems: list[str | None]) -> None:
    if problems and all(problems):
        raise errors.CannotRun(problems[0])


class EngineProcess:
    def __init__(
        self,
        workspace: Workspace,
        assignment: Assignment,
        models: Collection[StagedModel],
        folder: Path,
    ) -> None:
        self._settings = settings = workspace.settings
        serial = next(workspace.serials)
        # The socket is not in the engine's own folder, since its path must be short.
        self.address = EngineAddress(serial, str(workspace.folder / f"{serial}.grpc"))
        self.is_stuck = False  # a reload hung, so every later one would wait behind it
        self._channel = EngineChannel(self.address.socket)
        self._reloading = threading.Lock()
        self._failed_before: set[tuple[str, int]] = set()
        self._config = engine_config.server_config([model.config() for model in models])
        config, batching = folder / "models.config", None
        engine_config.write(config, self._config)
        if settings.engine.batches and settings.batching:
            batching = folder / "batching.config"
            engine_config.write(batching, engine_config.batching_parameters(settings.batching))
        flags = launch.flags(settings, self.address.socket, config, batching)
        command = [
            *workspace.program.command,
            *flags,
            *assignment.flags,
            *settings.engine.extra_args,
        ]
        log.debug("starting %s", command)
        self._gpu = cuda.GpuCheck() if assignment.expects_gpu else None
        self.child = workspace.children.spawn(
            command,
            launch.environment(settings, assignment),
            on_line=self._gpu.read if self._gpu else None,
        )

    def wait_until_started(self, models: Collection[StagedModel]) -> None:
        allowed = self._settings.load_timeout * max(len(models), 1) + _PROGRAM_START_SECONDS
        try:
            for _ in self._polls(allowed, "the engine did not load its models and start to listen"):
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    if not probe.connect_ex(self.address.socket):
                        break
            for model in models:
                self._wait_until_available(model, model.versions)
            _check_any_runs([self._warm_up(m, version) for m in models for version in m.versions])
        except errors.ServingError as error:
            self.child.stop()
            message = str(error)
            for model in models:
                message = model.in_users_terms(message)
            raise errors.SetupError(message) from None

    def remove_socket(self) -> None:
        Path(self.address.socket).unlink(missing_ok=True)

    def reconfigure(self, wanted: Callable[[], list[StagedModel]]) -> None:
        """Send the list as it is once our turn comes, so that waiting loads share one reload."""
        with self._reloading:
            if self.is_stuck:
                raise Superseded
            config = engine_config.server_config([model.config() for model in wanted()])
            if config == self._config:
                return
            known = {model.name for model in self._config.model_config_list.config}
            new = sum(model.name not in known for model in config.model_config_list.config)
            request = serving.ReloadConfigRequest(config=config)
            allowed = self._settings.load_timeout * max(new, 1)
            try:
                self._channel.call(
                    "HandleReloadConfigRequest", request, serving.ReloadConfigResponse, allowed
                )
            except errors.DeadlineExceeded:
                raise self._stuck("the model did not load", allowed) from None
            except errors.Unavailable:
                self.child.exited.wait(_DYING_SECONDS)
                raise self._died() from None
            except errors.ServingError as error:
                if error.code != "UNKNOWN":  # UNKNOWN is a failed load, which its status reports.
                    raise
            self._config = config

    def wait_until_loaded(self, model: StagedModel, versions: Collection[int]) -> None:
        self._wait_until_available(model, versions)
        _check_any_runs([self._warm_up(model, version) for version in versions])

    def _wait_until_available(self, model: StagedModel, versions: Collection[int]) -> None:
        started = time.monotonic()
        # A failure stays listed for good, and must not be taken for this attempt's.
        stale = {version for version in versions if (model.name, version) in self._failed_before}
        for _ in self._polls(self._settings.load_timeout, f"model {model.name!r} did not load"):
            found = {v: status for v, status in self._statuses(model.name).items() if v in versions}
            failed = {
                v
                for v, status in found.items()
                if status.state == Status.END and status.status.error_code
            }
            self._failed_before |= {(model.name, version) for version in failed}
            if found:
                stale &= failed if time.monotonic() - started < _NEXT_SCAN_SECONDS else set()
            for version in failed - stale:
                status = found[version].status
                cause = model.in_users_terms(one_line(status.error_message))
                kind = (
                    errors.OutOfResources
                    if status.error_code == serving.RESOURCE_EXHAUSTED
                    else errors.InvalidInput
                )
                message = f"cannot load version {version} of model {model.name!r}: {cause}"
                if (explained := faults.with_remedy(message)) != message:
                    raise errors.CannotRun(explained)
                raise kind(message)
            if sum(status.state == Status.AVAILABLE for status in found.values()) == len(versions):
                break
        self._failed_before -= {(model.name, version) for version in versions}
        if self._gpu:
            self._gpu.warn_if_unused(self.child.process.pid)

    def wait_until_unloaded(self, name: str, kept: Collection[int]) -> None:
        """Before END, the old copy's last event could be taken for a new copy's failure."""
        for _ in self._polls(self._settings.load_timeout, f"model {name!r} did not unload"):
            if all(s.state == Status.END for v, s in self._statuses(name).items() if v not in kept):
                break
        if any(failed == name for failed, _ in self._failed_before.copy()):
            # A failed version is at END already, so nothing shows when the engine has let go of it.
            time.sleep(_MANAGER_STEPS_SECONDS)

    def answers(self, timeout: float) -> bool:
        try:
            self._channel.status(ModelRef("-"), timeout)
        except errors.ServingError as error:
            return not isinstance(error, errors.Unavailable | errors.DeadlineExceeded)
        return True

    def memory(self) -> int:
        """Count what it has allocated, with any process that a wrapper has started."""
        total = 0
        with suppress(psutil.Error):
            process = psutil.Process(self.child.process.pid)
            for member in (process, *process.children(recursive=True)):
                info = member.memory_info()
                total += info.rss - getattr(info, "shared", 0)
        return total

    def _warm_up(self, model: StagedModel, version: int) -> str | None:
        """Return why the version cannot answer, if that is certain."""
        if not self._settings.warm_up:
            return None
        ref, contents = ModelRef(model.name, version), model.versions[version].contents
        remedy = warm_up.run(self._channel, ref, contents, self._settings.load_timeout)
        if not self.answers(_DYING_SECONDS) and self.child.exited.wait(_DYING_SECONDS):
            raise self._died()
        return (
            remedy
            and f"no signature of version {version} of model {model.name!r} can run: {remedy}"
        )

    def _statuses(self, name: str) -> dict[int, Status]:
        try:
            reply = self._channel.status(ModelRef(name), 5)
        except errors.ServingError:  # not seen yet, or dead, which the next poll notices
            return {}
        return {status.version: status for status in reply.model_version_status}

    def _polls(self, allowed: float, failure: str) -> Iterator[None]:
        deadline = time.monotonic() + allowed
        while time.monotonic() < deadline:
            yield
            if self.child.exited.wait(_POLL_SECONDS):
                raise self._died()
        raise self._stuck(failure, allowed)

    def _stuck(self, failure: str, allowed: float) -> errors.ServingError:
        self.is_stuck = True
        return errors.DeadlineExceeded(
            f"{failure} within {allowed:g} s (SAGEMAKER_TFS_WAIT_TIME_SECONDS)"
        )

    def _died(self) -> errors.ServingError:
        if not self.child.exited.is_set():
            return Died("the engine closed its connection")
        kind = Killed if self.child.was_killed else Died
        cause = faults.with_remedy(self.child.cause("Failed to start server"))
        return kind(f"the engine stopped while loading: {cause}")
