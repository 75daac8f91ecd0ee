"""The life of `sagemaker-tfs serve`: start everything, wait, and stop it in order."""

import logging
import os
import pickle
import queue
import resource
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.errors import ServingError, SetupError
from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.logs import one_line
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.clock import clock
from sagemaker_tfs.state.control import SOCKET_NAME
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.supervisor.engines import launch
from sagemaker_tfs.supervisor.engines.process import EngineSetup
from sagemaker_tfs.supervisor.lifecycle import control, single_model
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.hosts import Hosts
from sagemaker_tfs.supervisor.lifecycle.multi_model import MultiModel
from sagemaker_tfs.supervisor.lifecycle.reclaiming import Reclaimer
from sagemaker_tfs.supervisor.lifecycle.watcher import Watcher
from sagemaker_tfs.supervisor.on_demand.service import OnDemandService
from sagemaker_tfs.supervisor.processes.children import Children, in_background
from sagemaker_tfs.supervisor.processes.front_end import FrontEndKeeper
from sagemaker_tfs.supervisor.processes.workspace import Workspace
from sagemaker_tfs.transport import ports
from sagemaker_tfs.transport.addresses import host_and_port

log = logging.getLogger(__name__)
_FRONT_END_STOP_SECONDS = 23.5
_LONGEST_TEMP_PATH = 70  # A Unix socket's whole path must fit in about 100 bytes.


def serve(settings: Settings) -> None:
    """Return after SIGTERM or Ctrl-C. Raise SetupError, after cleaning up, for any other end."""
    endings: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # safe in a signal handler
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            signal.signal(number, lambda *_: endings.put(None))
    _end_if_a_thread_fails(endings.put)
    with suppress(ValueError, OSError):  # Every stalled client holds a descriptor.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 20), most))
    program = launch.choose(settings)
    listener = ports.listen(settings.host, settings.port, "--port (SAGEMAKER_BIND_TO_PORT)")
    if settings.grpc_port:  # Workers share it, so they would not notice another server on it.
        ports.listen(
            settings.host, settings.grpc_port, "--grpc-port (SAGEMAKER_TFS_GRPC_PORT)"
        ).close()
    log.info("engine: %s", program)
    if not compiled.IS_BUILT:
        log.info("JSON is read more slowly, since the package was installed without a C compiler")
    folder = _runtime_folder()
    (folder / "settings").write_bytes(pickle.dumps(settings))
    children = Children(folder)
    workspace = Workspace(
        settings, folder, children, InFlight(folder, settings.workers), endings.put
    )
    catalog = Catalog(workspace)
    front_end = FrontEndKeeper(workspace, listener)
    try:
        front_end.start()
        in_background(_start, workspace, program, catalog)
        cause = _wait(endings, catalog)
        was_serving, catalog.phase = catalog.phase == "serving", "stopping"
        catalog.publish()
        listener.close()
        if was_serving:
            log.info("stopping: finishing the requests in progress")
        front_end.stop(_FRONT_END_STOP_SECONDS if was_serving else 0)
        for keeper in catalog.keepers():
            keeper.release()
    finally:
        logging.disable()  # The cause must be the last line.
        children.close()
    if cause:
        raise SetupError(cause)


def _end_if_a_thread_fails(give_up: Callable[[str], None]) -> None:
    """Each thread supervises something, and a server that has lost one would still look well."""

    def on_failure(failure: threading.ExceptHookArgs) -> None:
        error = failure.exc_value
        try:
            log.error("a supervising thread failed", exc_info=error)
        finally:
            give_up(f"the supervisor failed: {failure.exc_type.__name__}: {one_line(str(error))}")

    threading.excepthook = on_failure


def _wait(endings: queue.SimpleQueue[str | None], catalog: Catalog) -> str | None:
    while True:  # A signal that another thread receives does not interrupt the wait.
        clock.now()  # The clock takes a long gap between readings for a pause.
        if catalog.write_error:
            catalog.publish()
        with suppress(queue.Empty):
            return endings.get(timeout=0.1)


def _runtime_folder() -> Path:
    try:
        usual = tempfile.gettempdir()
        # A gRPC server would take a % in its socket's path for an escape.
        suits_sockets = len(os.fsencode(usual)) <= _LONGEST_TEMP_PATH and "%" not in usual
        return Path(tempfile.mkdtemp(prefix="smtfs-", dir=usual if suits_sockets else "/tmp"))
    except OSError as error:
        raise SetupError(f"a writable temporary folder is needed; set TMPDIR ({error})") from None


def _start(workspace: Workspace, program: launch.Program, catalog: Catalog) -> None:
    settings = workspace.settings
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    origin = f"http://{host_and_port(host, settings.port)}"
    try:
        setup = EngineSetup(
            workspace, program, launch.assign(program, settings, workspace.children)
        )
        if settings.loads_on_request:
            summary = [*_start_empty(setup, catalog), f"try: curl {origin}/models"]
        else:
            summary = single_model.start(setup, catalog, origin)
    except Exception as error:
        if not isinstance(error, SetupError | ServingError | OSError):
            log.exception("the start failed")
        workspace.give_up(str(error) or type(error).__name__)
        return
    if catalog.phase != "starting":
        return
    addresses = origin
    if settings.grpc_port:
        addresses += f", gRPC {host_and_port(host, settings.grpc_port)}"
    processes = f"engine: {len(setup.assignments)} x {program}; workers: {settings.workers}"
    page = f"open {origin}/ in a browser to try a model"
    log.info("\n  ".join([f"ready at {addresses}", processes, page, *summary]))
    catalog.phase = "serving"
    catalog.publish()
    if settings.watch:
        Watcher(workspace, catalog).run()


def _start_empty(setup: EngineSetup, catalog: Catalog) -> list[str]:
    """Start a server that loads models on request. Return the lines of the start-up summary."""
    hosts = Hosts(setup, catalog)
    reclaimer, limits = Reclaimer(hosts), setup.workspace.settings.on_demand
    service = OnDemandService(hosts, reclaimer, limits) if limits else MultiModel(hosts, reclaimer)
    control.start(setup.workspace.folder / SOCKET_NAME, service.commands)
    in_background(reclaimer.run)
    return service.start()
