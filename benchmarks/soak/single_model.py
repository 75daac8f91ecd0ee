"""An endpoint with two engines, whose model's version is swapped while processes are killed."""

import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.soak.scene import RECOVERY_SECONDS, Period, Scene
from tests.support.samples import export_counter, export_offset
from tests.support.servers import Server, eventually


class SingleModel(Scene):
    name = "Single-model"
    cap_megabytes = 2000
    must_happen = ("engine kills", "worker kills", "version swaps")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        for offset in (1, 2):
            export_offset(folder / f"adds{offset}", offset)
        export_counter(folder / "models/slow/1")
        self._versions: list[tuple[int, Period]] = []
        self._add_version()

    def start(self) -> Server:
        return self.launch("--watch", SAGEMAKER_TFS_INSTANCE_COUNT=2)

    def prepare(self) -> None:
        super().prepare()
        self.spared["engine"] = self.server.engines()[0]

    def faults(self) -> list[Callable[[], None]]:
        return [
            lambda: self.kill("worker", self.server.workers()),
            self._swap,
            lambda: self.kill("engine", self.server.engines()),
        ]

    def pick(self, chance: random.Random) -> str:
        return "adds"

    def offsets(self, model: str, since: float) -> list[int]:
        return [offset for offset, period in self._versions if period.meets(since)]

    def is_whole(self) -> bool:
        return self.server.ping() == 200

    def _add_version(self) -> int:
        offset = len(self._versions) % 2 + 1
        self._versions.append((offset, Period(time.monotonic())))
        target = self.folder / f"models/adds/{len(self._versions)}"
        shutil.copytree(self.folder / f"adds{offset}", target)
        return offset

    def _swap(self) -> None:
        offset = self._add_version()
        shutil.rmtree(self.folder / f"models/adds/{len(self._versions) - 1}")
        eventually(lambda: self.server.predict([0]) == [offset], RECOVERY_SECONDS)
        self._versions[-2][1].end = time.monotonic()
        self.tally.count("version swaps")
