"""The servers that `make bench` compares, and the work that it gives them."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import requests

from benchmarks import load, models
from sagemaker_tfs.models import engine_config
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto
from tests.support.samples import npy
from tests.support.servers import (
    COMMAND,
    REAL_BINARY,
    ROOT,
    Process,
    Server,
    free_port,
    write,
    write_program,
)

LAST_RELEASE = "c80a585"
JSON = "application/json"
_RANDOM = np.random.default_rng(0)
_ROW = _RANDOM.random((1, 100)).round(4)
_PASS_THROUGH = """
def input_handler(data, context):
    return data.read().decode()
def output_handler(response, context):
    return response.content, context.accept_header
"""
# This is how a model that is not proved runs. The last release is told to decode as we do.
_UNBATCHED = {"SAGEMAKER_TFS_ENABLE_BATCHING": "false", "SAGEMAKER_TFS_RELAY_MAX_BYTES": 0}
# As in AWS's container, there is no `keepalive`, so each request opens a connection.
_NGINX = """
daemon off; worker_processes auto; pid {folder}/pid; error_log stderr;
events {{ worker_connections 2048; }}
http {{
  access_log {folder}/access.log; client_max_body_size 0;
  client_body_temp_path {folder}/bodies; proxy_temp_path {folder}/replies;
  fastcgi_temp_path {folder}/a; uwsgi_temp_path {folder}/b; scgi_temp_path {folder}/c;
  server {{ listen 127.0.0.1:{port}; location = /invocations {{ proxy_pass {target}; }} }}
}}
"""
Load = Callable[[int], load.Run]


@dataclass(frozen=True)
class Work:
    name: str
    setup: str
    body: bytes
    content_type: str = JSON
    path: str = "/invocations"
    connections: int = 32
    has_rivals: bool = False

    def on(self, server: Server) -> Load:
        if self.content_type == "application/grpc":
            return partial(load.predict_rpc, server.address, self.body, self.connections)
        return self.at(server.url + self.path)

    def at(self, url: str) -> Load:
        return partial(load.http, url, self.body, self.content_type, self.connections)


def works() -> list[Work]:
    def as_json(array: np.ndarray) -> bytes:
        return json.dumps({"instances": array.tolist()}).encode()

    row, floats = as_json(_ROW), _ROW.astype(np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 100], "data": _ROW[0].tolist()}
    v2 = json.dumps({"inputs": [tensor]}).encode()
    head = serving.PredictRequest(model_spec={"name": "dense"}).SerializeToString()
    message = tensor_proto.append_map(head, 2, {"x": floats})
    csv = ",".join(map(str, _ROW[0].tolist())).encode()
    image = as_json(_RANDOM.random((1, 224, 224, 3), np.float32))
    table = as_json(_RANDOM.random((5000, 100)).round(4))
    return [
        Work("JSON row", "plain", row, has_rivals=True),
        Work("JSON row, not batched", "unbatched", row, has_rivals=True),
        Work("CSV row, not batched", "unbatched", csv, "text/csv"),
        Work("CSV row", "plain", csv, "text/csv"),
        Work(".npy row", "plain", npy(floats), "application/x-npy"),
        Work("v2 row", "plain", v2, path="/v2/models/dense/infer"),
        Work("gRPC row", "plain", message, "application/grpc"),
        Work("JSON row, script", "script", row, has_rivals=True),
        Work("JSON image", "image", image, connections=4, has_rivals=True),
        Work("5000 JSON rows", "plain", table, connections=4, has_rivals=True),
        Work("JSON row, alone", "plain", row, connections=1, has_rivals=True),
        Work("CSV row, alone", "plain", csv, "text/csv", connections=1),
        Work("ping", "plain", b"", path="/ping"),
    ]


def start(setup: str, is_release: bool, scratch: Path) -> Server:
    folder = models.path("mobilenet" if setup == "image" else "dense")
    if setup.endswith("script"):
        shutil.copytree(folder, scratch / "script/dense", dirs_exist_ok=True)
        folder = write(scratch / "script/code/inference.py", _PASS_THROUGH).parents[1]
    variables = _UNBATCHED if setup == "unbatched" else {}
    command = COMMAND
    if is_release:
        command = _launcher(scratch / "last-release", _last_release(scratch), "sagemaker_tfs")
    return Server(
        folder, grpc=True, command=command, SAGEMAKER_TFS_BINARY=_engine(scratch), **variables
    )


def _engine(scratch: Path) -> str:
    """Every contender gets the same engine, and nginx needs one with a REST API."""
    module = "sagemaker_tfs.embedded.main"
    return REAL_BINARY or _launcher(scratch / "engine", _last_release(scratch), module)


def rivals(work: Work, stack: ExitStack, scratch: Path) -> tuple[Load, Load]:
    """Return the load on nginx, and straight on the engine."""
    model, port = "mobilenet" if work.setup == "image" else "dense", free_port()
    listed = [engine_config.model_config(model, models.path(model), [1], {})]
    engine_config.write(config := scratch / f"{port}.config", engine_config.server_config(listed))
    flags = [f"--port={free_port()}", f"--rest_api_port={port}", f"--model_config_file={config}"]
    engine = stack.enter_context(Process([_engine(scratch), *flags], {"OMP_NUM_THREADS": 1}))
    target = direct = f"http://127.0.0.1:{port}/v1/models/{model}:predict"
    engine.wait_for(lambda: requests.post(direct, work.body, timeout=60).ok)
    if work.setup == "script":
        address = f"127.0.0.1:{free_port()}"
        options = ["-k", "gevent", "-b", address, "--no-control-socket", "--chdir", ROOT]
        command = [sys.executable, "-m", "gunicorn", *options, "benchmarks.baseline:app"]
        stack.enter_context(Process(command, {"REST_URI": direct}))
        target = f"http://{address}/invocations"
    (folder := scratch / f"nginx-{(port := free_port())}").mkdir()
    config = write(folder / "conf", _NGINX.format(folder=folder, port=port, target=target))
    nginx = stack.enter_context(Process([nginx_program(), "-e", "stderr", "-c", config], {}))
    url = f"http://127.0.0.1:{port}/invocations"
    nginx.wait_for(lambda: requests.post(url, work.body, timeout=60).ok)
    return work.at(url), work.at(direct)


def nginx_program() -> str | None:
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def _last_release(scratch: Path) -> Path:
    """Install it, and so build its C reader, into a folder."""
    installed = scratch / "release"
    if not installed.exists():
        command = ["git", "-C", str(ROOT), "archive", LAST_RELEASE]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            archive.extractall(scratch / "source", filter="data")
        options = ["--quiet", "--no-deps", "--target", installed, scratch / "source"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
    return installed


def _launcher(path: Path, release: Path, module: str) -> str:
    program = f"""
import os, sys
os.environ["PYTHONPATH"] = {str(release)!r}
os.execv(sys.executable, [sys.executable, "-P", "-m", {module!r}, *sys.argv[1:]])
"""
    return str(write_program(path, program))
