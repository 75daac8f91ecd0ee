"""A real server for a test."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.tools.harness import server


class Server:
    def __init__(self, started: server.Started, session: requests.Session) -> None:
        self.url = started.url
        self._log = started.log
        self._session = session

    @property
    def log(self) -> str:
        """The last lines that the server and the script wrote."""
        return "\n".join(self._log.copy())

    def invoke(
        self,
        body: bytes | str | dict[str, Any] | list[Any],
        content_type: str = "application/json",
        *,
        accept: str | None = None,
        custom_attributes: str | None = None,
        timeout: float = 120,
    ) -> requests.Response:
        """Post to /invocations, and return the reply, whatever its status.

        A dict or a list is sent as JSON, and may hold arrays.
        """
        if not isinstance(body, bytes):
            body = body.encode() if isinstance(body, str) else wire.to_json(body)
        given = {"Content-Type": content_type, "Accept": accept, tfs_uri.HEADER: custom_attributes}
        headers = {name: value for name, value in given.items() if value}
        return self._session.post(f"{self.url}/invocations", body, headers=headers, timeout=timeout)


@contextmanager
def serve(
    model_dir: str | os.PathLike[str],
    env: Mapping[str, object] | None = None,
    *,
    verbose: bool = False,
) -> Iterator[Server]:
    """Serve a folder or an archive on a free loopback port, for as long as the block lasts.

    `env` adds to the server's environment, and `verbose` copies its log to standard error.
    If the server does not start, this raises SetupError with the cause.
    """
    variables = {name: str(value) for name, value in (env or {}).items()}
    with server.running(Path(model_dir), variables, verbose) as started, requests.Session() as http:
        http.trust_env = False  # a proxy cannot reach our loopback
        del http.headers["Accept"]  # SageMaker sends none unless the client does
        yield Server(started, http)
