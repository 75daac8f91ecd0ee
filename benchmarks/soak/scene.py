"""A server under the soak, and the kills that alone may excuse its errors."""

import itertools
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.soak.tally import Tally
from tests.support.servers import Server, eventually, is_running

FAULT_SECONDS = 15
DEADLINE_SECONDS = 30
RECOVERY_SECONDS = 90
WORKERS, SLOTS = 2, 6
Job = Callable[[float], None]  # runs until that time


def runtime_folder(server: Server) -> Path:
    return Path(server.matching("watchdog.py")[0].cmdline()[-1])


@dataclass
class Period:
    start: float
    end: float = math.inf

    def meets(self, since: float) -> bool:
        """Say whether any of it lies between that time and now."""
        return since <= self.end


class Scene(ABC):
    name: str
    cap_megabytes: int
    must_happen: tuple[str, ...]
    server: Server

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tally = Tally(self.name)
        self.spared: dict[str, psutil.Process] = {}  # never killed, so they live to leak
        self._kills: dict[str, Period] = {}  # the latest of each kind, until its recovery

    @abstractmethod
    def start(self) -> Server: ...

    @abstractmethod
    def faults(self) -> list[Callable[[], None]]: ...

    @abstractmethod
    def pick(self, chance: random.Random) -> str:
        """Choose the model for a request."""

    @abstractmethod
    def offsets(self, model: str, since: float) -> Collection[int]:
        """Return what the model may have added to its input, from that time until now."""

    @abstractmethod
    def is_whole(self) -> bool:
        """Say whether every model can answer again."""

    def path(self, model: str) -> str:
        return "/invocations"

    def excuse(self, model: str, status: int, message: str, since: float) -> str | None:
        """Name the reason why a valid request may have got this error."""
        if status == 503 and self.killed("engine", since):
            return "503 from a killed engine"
        return None

    def prepare(self) -> None:
        self.spared["supervisor"] = psutil.Process(self.server.process.pid)
        eventually(lambda: len(self.server.workers()) == WORKERS)
        self.spared["worker"] = self.server.workers()[0]

    def finish(self) -> None:  # noqa: B027
        """Check what only this kind of server can leak, and leave the model "slow" loaded."""

    def jobs(self) -> list[Job]:
        return [self._disturb]

    def launch(self, *options: str, **variables: object) -> Server:
        self.server = Server(
            self.folder / "models",
            *options,
            SAGEMAKER_GUNICORN_WORKERS=WORKERS,
            SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=SLOTS,
            SAGEMAKER_TFS_TIMEOUT_SECONDS=DEADLINE_SECONDS,
            SAGEMAKER_TFS_MEMORY_LIMIT_MB=self.cap_megabytes,
            SAGEMAKER_TFS_REQUEST_MEMORY_MB=192,
            SAGEMAKER_TFS_ACCESS_LOG="off",
            **variables,
        )
        return self.server.ready()

    def killed(self, kind: str, since: float) -> bool:
        return kind in self._kills and self._kills[kind].meets(since)

    def kill(self, kind: str, processes: list[psutil.Process]) -> None:
        victim = random.choice([each for each in processes if each not in self.spared.values()])
        period = self._kills[kind] = Period(time.monotonic())
        with suppress(psutil.NoSuchProcess):
            victim.kill()
        self.tally.count(f"{kind} kills")
        eventually(lambda: not is_running(victim))
        time.sleep(1)  # for the server to notice
        try:
            eventually(
                lambda: len(self.server.workers()) == WORKERS and self.is_whole(), RECOVERY_SECONDS
            )
        except AssertionError:
            self.tally.fail("hung", f"no recovery from a killed {kind} in {RECOVERY_SECONDS} s")
        period.end = time.monotonic()

    def _disturb(self, end: float) -> None:
        due = time.monotonic()
        for fault in itertools.cycle(self.faults()):
            # A slow recovery must not leave every moment excused.
            if (due := max(due + FAULT_SECONDS, time.monotonic() + 3)) > end - 3:
                return
            time.sleep(due - time.monotonic())
            fault()
