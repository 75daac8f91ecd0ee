"""Real servers and engines as child processes, on free ports, with deadlines."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.inference.engine_client.channel import EngineChannel
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
MODELS = DATA / "models"
BIN = Path(sysconfig.get_path("scripts"))
COMMAND = str(BIN / "sagemaker-tfs")
REAL_BINARY = os.environ.get("SAGEMAKER_TFS_BINARY")
ENGINE = REAL_BINARY or str(BIN / "sagemaker-tfs-engine")
ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError, ConnectionError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise AssertionError(f"still false after {seconds} s: {condition}")


def in_parallel(work, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def environment(**variables):
    """Nothing of the caller's settings applies, except the engine to test."""
    ours = ("SAGEMAKER_", "NEURON", "OTEL_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    kept["SAGEMAKER_TFS_DRAIN_DELAY_SECONDS"] = "0"
    if REAL_BINARY:
        kept["SAGEMAKER_TFS_BINARY"] = REAL_BINARY
    return kept | {name: str(value) for name, value in variables.items()}


def run_command(*arguments, cwd=None, **variables):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=180,
    )


def last_line(text):
    return text.strip().splitlines()[-1]


def copy_model(name, target):
    return Path(shutil.copytree(MODELS / name, target))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def without(folder, *modules):
    """Variables under which a process cannot import these modules."""
    hiding = f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))"
    return {"PYTHONPATH": write(folder / "site/sitecustomize.py", hiding).parent}


def write_program(path, source):
    write(path, f"#!{sys.executable}\n{source}").chmod(0o755)
    return path


class Process:
    def __init__(self, command, variables):
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=environment(**variables),
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_for(self, condition, seconds=120):
        def check():
            assert self.process.poll() is None, self.log
            return condition()

        try:
            eventually(check, seconds)
        except BaseException:
            self.stop()
            raise
        return self

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return [p for p in psutil.Process(self.process.pid).children(True) if is_running(p)]
        return []

    def stop(self):
        family = self.family()
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


class Engine(Process):
    """An engine by itself, on a Unix socket as the supervisor would start it."""

    def __init__(self, *flags):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        path = f"{self._folder.name}/grpc"
        self.address, self.channel = f"unix:{path}", EngineChannel(path)
        super().__init__([ENGINE, "--port=0", f"--grpc_socket_path={path}", *flags], {})

    def ready(self):
        return self.wait_for(lambda: self.states("-") is not None)

    def states(self, name):
        """Return each version's state, or None if the engine does not answer."""
        try:
            statuses = self.channel.status(ModelRef(name), 10).model_version_status
        except ServingError as error:
            return {} if error.status == 404 else None
        return {s.version: serving.ModelVersionStatus.State.Name(s.state) for s in statuses}

    def predict(self, name, timeout=30, signature="", **inputs):
        """Return the only output as a list."""
        head = serving.PredictRequest(model_spec=ModelRef(name).to_spec(signature))
        arrays = {key: np.asarray(value, np.float32) for key, value in inputs.items()}
        reply = self.channel.predict(head.SerializeToString(), arrays, timeout)
        (output,) = serving.PredictResponse.FromString(reply).outputs.values()
        return tensor_proto.to_array("", output, 1000).tolist()


class Server(Process):
    def __init__(self, model_dir, *options, grpc=False, command=COMMAND, **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        options = [*options, "--port", self.port]
        if grpc:
            self.address = f"127.0.0.1:{(grpc_port := free_port())}"
            options += ["--grpc-port", grpc_port]
        super().__init__([command, "serve", model_dir, *options], variables)

    def ready(self):
        return self.wait_for(lambda: self.ping() == 200)

    def failure(self):
        """Wait for a failed start, and return its last line."""
        seen = set()
        eventually(lambda: seen.update(self.family()) or self.process.poll() is not None, 120)
        assert self.process.returncode != 0
        assert not any(map(is_running, seen))
        return last_line(self.log)

    def ping(self):
        return self.get("/ping").status_code

    def get(self, path):
        return requests.get(self.url + path, timeout=60)

    def post(self, path, **options):
        return requests.post(self.url + path, timeout=120, **options)

    def invoke(self, body, kind=None, attributes=None, accept=None, path="/invocations", **options):
        headers = {"Content-Type": kind, "Accept": accept, ATTRIBUTES: attributes}
        headers |= options.pop("headers", {})
        options["json" if isinstance(body, dict | list) else "data"] = body
        return self.post(path, headers={k: v for k, v in headers.items() if v}, **options)

    def predict(self, instances, attributes=None, path="/invocations"):
        reply = self.invoke({"instances": instances}, attributes=attributes, path=path)
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def load(self, name, url):
        return self.post("/models", json={"model_name": name, "url": str(url)})

    def unload(self, name):
        return requests.delete(f"{self.url}/models/{name}", timeout=120)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"sagemaker_tfs_{name}" and labels.items() <= sample.labels.items()
        )

    def matching(self, text):
        found = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                found += [process] * any(text in argument for argument in process.cmdline())
        return found

    def engines(self):
        return [p for p in self.matching("--grpc_socket_path") if p.ppid() == self.process.pid]

    def scripts(self):
        return self.matching("sagemaker_tfs.scripts.host")

    def workers(self):
        return [p for p in self.matching("frontend.main") if p.ppid() != self.process.pid]


def flags_of(process):
    pairs = (argument[2:].partition("=") for argument in process.cmdline() if argument[:2] == "--")
    return {name: value for name, _, value in pairs}
