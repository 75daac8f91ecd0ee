"""The memory and CPU time of the server's processes, by kind."""

from collections import defaultdict
from contextlib import suppress

import psutil

from sagemaker_tfs.frontend.telemetry.exposition import Page, let_others_run

_KINDS = {
    "--grpc_socket_path": "engine",
    "sagemaker_tfs.scripts.host": "script",
    "sagemaker_tfs.frontend.main": "worker",
}


def add(page: Page, supervisor: int) -> None:
    memory, cpu = defaultdict[str, float](float), defaultdict[str, float](float)
    with suppress(psutil.Error):
        root, kinds = psutil.Process(supervisor), dict[int, str]()
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error), process.oneshot():  # It may just have ended.
                names = (argument.partition("=")[0] for argument in process.cmdline())
                parents = kinds.get(process.ppid(), "supervisor")
                kind = kinds[process.pid] = next(filter(None, map(_KINDS.get, names)), parents)
                memory[kind] += process.memory_info().rss
                cpu[kind] += sum(process.cpu_times()[:2])
            let_others_run()
    by_kind = [[({"process": k}, v) for k, v in values.items()] for values in (memory, cpu)]
    page.labelled("resident_memory_bytes", "Of the running processes.", by_kind[0])
    page.counter("cpu_seconds", "Used by the running processes.", by_kind[1])
