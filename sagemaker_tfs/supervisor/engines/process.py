"""One running engine, driven only through what TF Serving offers."""

import logging
import math
import socket
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sagemaker_tfs import errors
from sagemaker_tfs.inference.engine_client.channel import EngineChannel
from sagemaker_tfs.logs import one_line
from sagemaker_tfs.models import engine_config, faults
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos.serving import ModelVersionStatus as Status
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.table import EngineAddress
from sagemaker_tfs.supervisor.engines import cuda, launch, staging, warm_up
from sagemaker_tfs.supervisor.engines.devices import Assignment
from sagemaker_tfs.supervisor.engines.staging import Version
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.025
_PROGRAM_START_SECONDS = 10.0
_DYING_SECONDS = 2.0  # from the closing of its sockets until it is reaped
_MANAGER_STEPS_SECONDS = 0.3
_NEXT_SCAN_SECONDS = 3.0  # by when an engine has noticed a version that it was given
# gRPC would count a pause of the server against a deadline, so a reload is timed here instead.
_NO_DEADLINE_SECONDS = 1e7
Wanted = Callable[[], list[Version]]


class EngineSetup(NamedTuple):
    """What every group of engines starts from."""

    workspace: Workspace
    program: launch.Program
    assignments: list[Assignment]  # one for each engine of a group


class Superseded(Exception):
    """This process is being replaced. Try again on the next one."""


class Died(errors.ServingError):
    """The engine ended during a load. The model may be the cause, or may not."""


class Killed(Died, errors.OutOfResources):
    """The engine got SIGKILL, as it does when memory runs out."""


class EngineProcess:
    def __init__(
        self,
        setup: EngineSetup,
        assignment: Assignment,
        versions: Collection[Version],
        folder: Path,
    ) -> None:
        workspace = setup.workspace
        self._settings = settings = workspace.settings
        serial = next(workspace.serials)
        # The socket is not in the engine's own folder, since its path must be short.
        self.address = EngineAddress(serial, str(workspace.folder / f"{serial}.grpc"))
        self.is_stuck = False  # A reload hung, so every later one would wait behind it.
        self._channel = EngineChannel(self.address.socket)
        self._reloads = ThreadPoolExecutor(1)  # An engine takes one reload at a time.
        self._reload_since, self._reload_seconds = math.inf, 0.0  # of the one under way
        self._loaded: set[ModelRef] = set()
        self._failed_before: set[ModelRef] = set()
        self._config = staging.server_config(versions)
        config, batching = folder / "models.config", None
        engine_config.write(config, self._config)
        if settings.engine.batches and settings.batching:
            batching = folder / "batching.config"
            engine_config.write(batching, engine_config.batching_parameters(settings.batching))
        flags = launch.flags(settings, self.address.socket, config, batching)
        command = [
            *setup.program.command,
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

    def wait_until_started(self, versions: Collection[Version]) -> None:
        models = len(self._config.model_config_list.config)
        allowed = self._settings.load_timeout * max(models, 1) + _PROGRAM_START_SECONDS
        try:
            for _ in self._polls(allowed, "the engine did not load its models and start to listen"):
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    if not probe.connect_ex(self.address.socket):
                        break
            self._wait_until_ready(versions)
        except errors.ServingError as error:
            self.child.stop()
            message = str(error)
            # One link's path may begin with another's, so the longest goes first.
            for version in sorted(versions, key=lambda version: version.ref, reverse=True):
                message = version.in_users_terms(message)
            raise errors.SetupError(message) from None

    def remove_socket(self) -> None:
        Path(self.address.socket).unlink(missing_ok=True)

    def load(self, versions: Collection[Version], wanted: Wanted) -> None:
        """Return when these are ready, though the reload goes on until all its models are."""
        self._wait_until_ready(versions, self._reloads.submit(self._reload, wanted))

    def unload(self, versions: Collection[Version], wanted: Wanted) -> None:
        """Wait for END, since an old copy's last event could be taken for a new copy's failure."""
        refs, reload = (
            {version.ref for version in versions},
            self._reloads.submit(self._reload, wanted),
        )
        failure = f"model {min(refs).name!r} did not unload"
        for _ in self._polls(self._settings.load_timeout, failure, reload):
            # A version that never loaded shows no sign of the reload's arrival.
            has_arrived = reload.done() or refs <= self._loaded
            if has_arrived and all(self._has_ended(ref, reload) for ref in refs):
                break
        self._loaded -= refs
        if refs & self._failed_before:
            # A failed version is at END already, so nothing shows when the engine has let go of it.
            time.sleep(_MANAGER_STEPS_SECONDS)

    def _has_ended(self, ref: ModelRef, reload: Future[None]) -> bool:
        status = self._status(ref)
        return status.state == Status.END if status else reload.done()

    def _reload(self, wanted: Wanted) -> None:
        """Send the list as it is once our turn comes, so that waiting changes share one reload."""
        if self.is_stuck:
            raise Superseded
        if (config := staging.server_config(wanted())) == self._config:
            return
        known = {model.name for model in self._config.model_config_list.config}
        new = sum(model.name not in known for model in config.model_config_list.config)
        request = serving.ReloadConfigRequest(config=config).SerializeToString()
        self._reload_seconds = self._settings.load_timeout * max(new, 1)
        self._reload_since = clock.now()
        try:
            self._channel.send("HandleReloadConfigRequest", request, _NO_DEADLINE_SECONDS)
        except errors.Unavailable:
            self.child.exited.wait(_DYING_SECONDS)
            raise self.death() from None
        except errors.ServingError as error:
            if error.code != "UNKNOWN":  # UNKNOWN is a failed load, which its status reports.
                raise
        finally:
            self._reload_since = math.inf
        self._config = config

    def _wait_until_ready(
        self, versions: Collection[Version], reload: Future[None] | None = None
    ) -> None:
        # A failure stays listed for good, and must not be taken for this attempt's.
        stale = {version for version in versions if version.ref in self._failed_before}
        for version in versions:
            self._wait_until_available(version, version in stale, reload)
            if not version.is_unchanged:
                raise errors.Unavailable(f"the files of {version} changed during its load")
        if self._gpu and versions:
            self._gpu.warn_if_unused(self.child.process.pid)
        problems = [self._warm_up(version) for version in versions]
        if problems and all(problems):
            raise errors.CannotRun(problems[0])

    def _wait_until_available(
        self, version: Version, is_stale: bool, reload: Future[None] | None
    ) -> None:
        sent = clock.now()
        for _ in self._polls(
            self._settings.load_timeout, f"model {version.name!r} did not load", reload
        ):
            if reload and not reload.done():
                sent = clock.now()
            if (status := self._status(version.ref)) is None:
                continue
            if status.state == Status.AVAILABLE:
                break
            has_failed = status.state == Status.END and bool(status.status.error_code)
            is_stale = is_stale and has_failed and clock.now() - sent < _NEXT_SCAN_SECONDS
            if has_failed and not is_stale:
                self._failed_before.add(version.ref)
                raise _load_error(version, status.status)
        self._failed_before.discard(version.ref)
        self._loaded.add(version.ref)

    def answers(self, timeout: float) -> bool:
        try:
            self._channel.status(ModelRef("-"), timeout)
        except errors.ServingError as error:
            return not isinstance(error, errors.Unavailable | errors.DeadlineExceeded)
        return True

    def _warm_up(self, version: Version) -> str | None:
        """Return why the version cannot answer, if that is certain."""
        if not self._settings.warm_up:
            return None
        timeout = self._settings.load_timeout
        remedy = warm_up.run(self._channel, version.ref, version.contents, timeout)
        if not self.answers(_DYING_SECONDS) and self.child.exited.wait(_DYING_SECONDS):
            raise self.death()
        return remedy and f"no signature of {version} can run: {remedy}"

    def _status(self, ref: ModelRef) -> Status | None:
        try:
            return self._channel.status(ref, 5).model_version_status[0]
        except errors.ServingError:  # It is not seen yet, or the next poll finds the engine dead.
            return None

    def _polls(
        self, allowed: float, failure: str, reload: Future[None] | None = None
    ) -> Iterator[None]:
        """The time allowed begins when the reload has returned. Until then, its own applies."""
        since = clock.now()
        while clock.now() - since < allowed:
            if reload and reload.done():
                reload.result()
            elif reload:
                since = clock.now()
                if self.is_stuck or since - self._reload_since > self._reload_seconds:
                    error = self._stuck(failure, self._reload_seconds)
                    # A change that only waited behind the hung reload is not at fault.
                    raise error if reload.running() else Superseded
            yield
            if self.child.exited.wait(_POLL_SECONDS):
                raise self.death()
        raise self._stuck(failure, allowed)

    def _stuck(self, failure: str, allowed: float) -> errors.ServingError:
        self.is_stuck = True
        return errors.DeadlineExceeded(
            f"{failure} within {allowed:g} s (SAGEMAKER_TFS_WAIT_TIME_SECONDS)"
        )

    def death(self) -> errors.ServingError:
        if not self.child.exited.is_set():
            return Died("the engine closed its connection")
        kind = Killed if self.child.was_killed else Died
        cause = faults.with_remedy(self.child.cause("Failed to start server"))
        return kind(f"the engine stopped while loading: {cause}")


def _load_error(version: Version, status: serving.StatusProto) -> errors.ServingError:
    message = f"cannot load {version}: {version.in_users_terms(one_line(status.error_message))}"
    if (explained := faults.with_remedy(message)) != message:
        return errors.CannotRun(explained)
    is_out_of_memory = status.error_code == serving.RESOURCE_EXHAUSTED
    return errors.OutOfResources(message) if is_out_of_memory else errors.InvalidInput(message)
