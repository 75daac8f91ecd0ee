"""The memory and CPU time of each of the server's processes."""

from contextlib import suppress

import psutil

from sagemaker_tfs.frontend.telemetry.exposition import Page, let_others_run

_KINDS = {
    "--grpc_socket_path": "engine",
    "sagemaker_tfs.scripts.host": "script",
    "sagemaker_tfs.frontend.main": "worker",
}


def add(page: Page, supervisor: int) -> None:
    """Each has a series of its own, since a sum of CPU times would fall when a process ends."""
    memory, cpu, kinds = [], [], dict[int, str]()
    with suppress(psutil.Error):
        root = psutil.Process(supervisor)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error), process.oneshot():  # It may just have ended.
                names = (argument.partition("=")[0] for argument in process.cmdline())
                parents = kinds.get(process.ppid(), "supervisor")
                kinds[process.pid] = next(filter(None, map(_KINDS.get, names)), parents)
                labels = {"pid": process.pid, "process": kinds[process.pid]}
                memory.append((labels, process.memory_info().rss))
                cpu.append((labels, sum(process.cpu_times()[:2])))
            let_others_run()
    page.labelled("resident_memory_bytes", "Of a running process.", memory)
    page.counter("cpu_seconds", "Used by a running process.", cpu)
