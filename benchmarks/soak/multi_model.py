"""A multi-model endpoint whose names are unloaded and given to other models, under load."""

import itertools
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import requests

from benchmarks.soak import tenants
from benchmarks.soak.scene import RECOVERY_SECONDS, Job, Period, Scene, runtime_folder
from tests.support.samples import export_counter
from tests.support.servers import Server, eventually, in_parallel

# Each name takes its folders in turn, so whatever is kept of an earlier model gives a wrong sum.
RESIDENTS = {"resident": ("small1",), "scripted resident": ("handlers",)}
VISITORS = {
    "large": tenants.LARGE,
    "other large": tenants.LARGE[::-1],
    "small": tenants.SMALL,
    "scripted": ("posts", "predicts", "handlers"),
}
_QUIET_SECONDS = 6  # long enough for an engine that kept memory to be replaced
_GRPC_DESCRIPTORS = 4  # which the library opens at its first use, and keeps


@dataclass
class Stay:
    offset: int
    possible: Period  # from the asking for its load until its unload has returned
    evictions_before: int
    certain_from: float = math.inf  # while it must be there


class MultiModel(Scene):
    name = "Multi-model"
    cap_megabytes = 2800
    must_happen = ("engine kills", "worker kills", "script kills", "loads", "unloads")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        tenants.build(folder / "models")
        export_counter(folder / "models/slow/1")
        names = RESIDENTS | VISITORS
        self._folders = {name: itertools.cycle(folders) for name, folders in names.items()}
        self._stays: dict[str, list[Stay]] = {name: [] for name in names}

    def start(self) -> Server:
        return self.launch(
            SAGEMAKER_MULTI_MODEL="true",
            SAGEMAKER_TFS_CODE_DIR=self.folder / "no shared script",
            TF_ENABLE_ONEDNN_OPTS=1,  # so that engines keep the memory of unloaded models
        )

    def prepare(self) -> None:
        super().prepare()
        self._idle_descriptors = self.spared["supervisor"].num_fds()
        for name in self._stays:
            self._load(name)

    def jobs(self) -> list[Job]:
        return [*super().jobs(), self._watch_ping, self._churn]

    def faults(self) -> list[Callable[[], None]]:
        return [
            lambda: self.kill("worker", self.server.workers()),
            lambda: self.kill("script", eventually(self.server.scripts)),
            lambda: self.kill("engine", eventually(self.server.engines)),
        ]

    def pick(self, chance: random.Random) -> str:
        return chance.choice(list(self._stays))

    def path(self, model: str) -> str:
        return f"/models/{model.replace(' ', '%20')}/invoke"

    def offsets(self, model: str, since: float) -> list[int]:
        return [stay.offset for stay in self._stays[model] if stay.possible.meets(since)]

    def excuse(self, model: str, status: int, message: str, since: float) -> str | None:
        if status == 404 and "is not loaded" in message:
            stay = self._stays[model][-1]
            if since < stay.certain_from:
                return "404 from an unloaded model"
            return "404 from an evicted model" if self._was_evicted(model) else None
        if "scripted" in model:
            if status == 503 and self.killed("script", since):
                return "503 from a killed script"
            # One script keeps its first rest_uri, which may lead to another request's worker.
            if status == 500 and "Connection" in message and self.killed("worker", since):
                return "500 from a script that called a killed worker"
        return super().excuse(model, status, message, since)

    def is_whole(self) -> bool:
        replies = (self.server.invoke({"instances": [0]}, path=self.path(m)) for m in self._stays)
        return all(reply.status_code in (200, 404) for reply in replies)

    def finish(self) -> None:
        for name in self._stays:
            self._unload(name)
        server, supervisor = self.server, self.spared["supervisor"]
        runtime = runtime_folder(server)

        def left() -> list[object]:
            folders = [
                f for kind in ("model", "engine", "script") for f in runtime.glob(f"{kind}-*")
            ]
            extra = max(supervisor.num_fds() - self._idle_descriptors, 0)
            descriptors = [f"{extra} descriptors of the supervisor"] * (extra > _GRPC_DESCRIPTORS)
            return [*server.engines(), *server.scripts(), *folders, *descriptors]

        try:
            eventually(lambda: not left(), 20)
        except AssertionError:
            self.tally.fail("leaked", f"with no model loaded, there are still {left()}")
        for what, line in (("replacements", "replaced an engine"), ("divisions", "dividing its")):
            self.tally.figures[f"engine {what}"] = str(server.log.count(line))
        server.load("slow", "slow").raise_for_status()

    def _watch_ping(self, end: float) -> None:
        while (sent := time.monotonic()) < end:
            try:
                self.server.get("/ping").raise_for_status()
            except requests.RequestException as error:
                if error.response is not None or not self.killed("worker", sent):
                    self.tally.fail("unexplained", f"ping failed: {error}")
            time.sleep(0.25)

    def _churn(self, end: float) -> None:
        """Swap models side by side, and then leave them unloaded for a while."""
        while time.monotonic() < end:
            for _ in range(2):
                in_parallel(partial(self._swap, end), VISITORS)
            in_parallel(self._unload, VISITORS)
            time.sleep(_QUIET_SECONDS)
            for name in filter(self._was_evicted, RESIDENTS):  # as SageMaker would, after a 404
                self._swap(math.inf, name)

    def _swap(self, end: float, name: str) -> None:
        if time.monotonic() < end:
            self._unload(name)
            self._load(name)
            time.sleep(random.uniform(0.5, 2))

    def _load(self, name: str) -> None:
        folder = next(self._folders[name])
        stay = Stay(tenants.OFFSETS[folder], Period(time.monotonic()), self._evictions(name))
        self._stays[name].append(stay)
        if self._manage("loads", name, partial(self.server.load, name, folder)):
            stay.certain_from = time.monotonic()
        else:
            stay.possible.end = time.monotonic()

    def _unload(self, name: str) -> None:
        if (stay := self._stays[name][-1]).possible.end == math.inf:
            stay.certain_from = math.inf
            self._manage("unloads", name, partial(self.server.unload, name))
            stay.possible.end = time.monotonic()

    def _manage(self, what: str, name: str, call: Callable[[], requests.Response]) -> bool:
        """Make one of the loads or unloads, again if a kill cut it short."""
        done_already = 409 if what == "loads" else 404
        first, was_cut = time.monotonic(), False
        while (sent := time.monotonic()) < first + RECOVERY_SECONDS:
            try:
                reply = call()
            except requests.ConnectionError:
                if not (was_cut := self.killed("worker", sent)):
                    raise
                continue
            status = reply.status_code
            if reply.ok or (status == done_already and (was_cut or self._was_evicted(name))):
                self.tally.count(what)
                return True
            if status == 507 and "would pass" in reply.text:
                self.tally.count("loads refused at the cap")
                return False
            if not self.killed("script" if status == 400 else "engine", sent):
                self.tally.fail("unexplained", f"one of the {what} got {status} {reply.text}")
                return False
            self.tally.count(f"{what} repeated after a kill")
            time.sleep(0.5)
        self.tally.fail("hung", f"one of the {what} did not succeed in {RECOVERY_SECONDS} s")
        return False

    def _evictions(self, name: str) -> int:
        return self.server.log.count(f"unloading model {name!r}")

    def _was_evicted(self, name: str) -> bool:
        """Only the soak's own kills may lead to that."""
        stay = self._stays[name][-1]
        is_excused = self.killed("engine", stay.possible.start)
        return is_excused and self._evictions(name) > stay.evictions_before
