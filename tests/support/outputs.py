"""A server whose standard output and error go to a pipe that the test may stop reading."""

import os
import subprocess
from contextlib import suppress

from tests.support.servers import COMMAND, Server, environment, free_port


class PipedServer(Server):
    def __init__(self, model_dir, **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = subprocess.Popen(
            [COMMAND, "serve", str(model_dir), "--port", str(self.port)],
            env=environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        os.set_blocking(self.process.stdout.fileno(), False)
        self._read = b""

    @property
    def log(self):
        """The pipe is read only here."""
        with suppress(BlockingIOError):
            while piece := os.read(self.process.stdout.fileno(), 1 << 20):
                self._read += piece
        return self._read.decode(errors="replace")

    def ready(self):
        return self.wait_for(lambda: self.log and self.ping() == 200)
