"""What all parts of the supervisor share."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.supervisor.processes.children import Children


@dataclass
class Workspace:
    settings: Settings
    folder: Path  # private and temporary: the only place where anything is written
    children: Children
    in_flight: InFlight
    give_up: Callable[[str], None]  # ends the server with this cause
    publish: Callable[[], None] = lambda: None  # tells the workers that something changed
    # This publishes the models that use a script, and waits for the requests routed before that.
    drain: Callable[[object], None] = lambda _: None
    restarts: Counter[str] = field(default_factory=lambda: Counter(engine=0, script=0))
    serials: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def new_folder(self, kind: str) -> Path:
        path = self.folder / f"{kind}-{next(self.serials)}"
        path.mkdir()
        return path
