"""Keep gunicorn running."""

import os
import socket
import sys

from sagemaker_tfs.supervisor.processes.keeper import Keeper
from sagemaker_tfs.supervisor.processes.workspace import Workspace


class FrontEndKeeper(Keeper):
    """Keeps gunicorn's arbiter, which keeps the workers. Connections queue while it restarts."""

    kind = "gunicorn"

    def __init__(self, workspace: Workspace, listener: socket.socket) -> None:
        super().__init__(workspace, "gunicorn")
        self._listener = listener

    def launch(self) -> None:
        folder, descriptor = self.workspace.folder, self._listener.fileno()
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # workers do no linear algebra
        command = [
            sys.executable,
            "-P",
            "-m",
            "sagemaker_tfs.frontend.main",
            str(folder),
            str(descriptor),
        ]
        self.child = self.workspace.children.spawn(
            command, environment, capture=False, pass_fds=[descriptor]
        )
