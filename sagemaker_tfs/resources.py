"""The CPUs and memory that this container may use, from cgroups v1 or v2."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_M_ARENA_MAX = -8


class Memory(NamedTuple):
    used: int
    limit: int


def cpu_count(root: Path = Path("/")) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _groups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((group / name).read_text() for name in files)
                quota, period = map(int, text.split())
                counts.append(math.ceil(quota / period))
    return min((count for count in counts if count and count > 0), default=1)


def memory(root: Path = Path("/")) -> Memory:
    """Report on whichever of the host and the enclosing cgroups has the least room."""
    host = psutil.virtual_memory()
    found = [Memory(host.total - host.available, host.total)]
    for group in _groups("memory", root):
        for usage, limit, cache in (
            ("memory.current", "memory.max", "inactive_file"),
            ("memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file"),
        ):
            with suppress(OSError, ValueError):
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                # The kernel drops idle file cache before it kills anything.
                used = int((group / usage).read_text()) - int(stats.get(cache, 0))
                found.append(Memory(used, int((group / limit).read_text())))
    return min(found, key=lambda memory: memory.limit - memory.used)


def memory_of_family(pid: int, limit: int) -> Memory:
    """Add up a process and its descendants. Shared pages count twice, which is quicker to read."""
    used = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):  # It has just ended.
                used += process.memory_info().rss
    return Memory(used, limit)


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, whose ends `give_back_freed_memory` cannot reach.

    Python's threads take turns anyway, so they lose nothing by sharing.
    """
    with suppress(AttributeError):  # other C libraries have no such function
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    """Return freed memory to the system. On its own, glibc keeps blocks of up to 32 MB."""
    with suppress(AttributeError):  # other C libraries have no such function
        ctypes.CDLL(None).malloc_trim(0)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Yield our cgroup's folder and its ancestors', since a limit on any of them applies."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            relative = Path(path.lstrip("/"))
            yield from (mount / part for part in (relative, *relative.parents))
