"""gunicorn's arbiter: python -m sagemaker_tfs.frontend.main RUNTIME_FOLDER LISTENING_FD."""

import logging
import pickle
import sys
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication

from sagemaker_tfs import logs, resources
from sagemaker_tfs.frontend.draining import DRAIN_SECONDS, DrainingWorker
from sagemaker_tfs.frontend.telemetry.metrics import worker_restarts
from sagemaker_tfs.frontend.wiring import Wiring
from sagemaker_tfs.settings import Settings


class FrontEnd(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, folder: Path, descriptor: int) -> None:
        self._settings = settings
        self.folder = folder
        self._descriptor = descriptor
        super().__init__()

    def load_config(self) -> None:
        level = self._settings.log_level
        options = {
            "bind": f"fd://{self._descriptor}",
            "backlog": 4096,
            "workers": self._settings.workers,
            "worker_class": DrainingWorker,
            "worker_tmp_dir": str(self.folder),
            "timeout": 60,  # of the event loop's heartbeat, not of a request
            "graceful_timeout": int(DRAIN_SECONDS) + 2,
            "loglevel": "debug" if level == logging.DEBUG else "warning",
            "control_socket_disable": True,
            "pre_fork": self._assign_slot,
            "child_exit": self._count_exit,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def wiring_for(self, slot: int) -> Wiring:
        return Wiring(self._settings, self.folder, slot)

    def _assign_slot(self, arbiter: Any, worker: DrainingWorker) -> None:
        taken = {other.slot for other in arbiter.WORKERS.values()}
        worker.slot = min(set(range(self._settings.workers)) - taken, default=0)

    def _count_exit(self, _arbiter: Any, _worker: DrainingWorker) -> None:
        worker_restarts(self.folder)[0] += 1


if __name__ == "__main__":
    resources.share_one_heap()
    folder = Path(sys.argv[1])
    settings = pickle.loads((folder / "settings").read_bytes())
    logs.configure(settings.log_level, never_block=True)
    FrontEnd(settings, folder, int(sys.argv[2])).run()
