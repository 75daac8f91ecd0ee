"""A server's peak memory against its cap, and the growth of the processes that are never killed."""

import time
from contextlib import suppress

import psutil

from benchmarks.soak.scene import Scene

_MEGABYTE = 1 << 20
_MOST_GROWTH = 1.1


class MemoryWatch:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._peak = 0
        self._resident: dict[str, list[int]] = {kind: [] for kind in scene.spared}

    def run(self, end: float) -> None:
        scene = self._scene
        while time.monotonic() < end:
            total = 0
            for process in (scene.spared["supervisor"], *scene.server.family()):
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_full_info().pss
            self._peak = max(self._peak, total // _MEGABYTE)
            for kind, process in scene.spared.items():
                self._resident[kind].append(process.memory_info().rss // _MEGABYTE)
            time.sleep(0.25)

    def judge(self) -> None:
        tally, cap = self._scene.tally, self._scene.cap_megabytes
        tally.figures["peak memory, and the cap"] = f"{self._peak} of {cap} MB"
        if self._peak > cap:
            tally.fail("over the cap", f"{self._peak} MB")
        for kind, sizes in self._resident.items():
            quarter = len(sizes) // 4
            # The least is what it holds between large requests.
            early, late = map(min, (sizes[quarter : 2 * quarter], sizes[-quarter:]))
            figure = f"{early} and {late} MB"
            tally.figures[f"least {kind} memory, second and last quarter"] = figure
            if late > early * _MOST_GROWTH:
                tally.fail("leaked", f"the {kind}'s memory was {figure}")
