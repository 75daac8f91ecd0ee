"""Load generators: wrk for HTTP, and greenlets that send one ready-made message for gRPC."""

import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gevent
import numpy as np
import psutil

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.channel import PATHS
from sagemaker_tfs.transport.loop_grpc import LoopChannel

_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "%s"
wrk.body = io.open("%s", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, errors)
end
"""


class Run(NamedTuple):
    requests: int
    seconds: float
    p99_ms: float
    errors: int

    @property
    def rate(self) -> float:
        return (self.requests - self.errors) / self.seconds


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def http(
    url: str,
    body: bytes,
    content_type: str,
    connections: int,
    seconds: int,
    headers: tuple[str, ...] = (),
) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "body").write_bytes(body)
        Path(scratch, "script.lua").write_text(_SCRIPT % (content_type, f"{scratch}/body"))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        options += [f"-H{header}" for header in headers]
        output = subprocess.check_output(
            ["wrk", *options, "-s", f"{scratch}/script.lua", url], text=True
        )
    requests, duration, p99, errors = map(float, output.splitlines()[-1].split())
    return Run(int(requests), duration, p99, int(errors))


class _TcpChannel(LoopChannel):
    def open_socket(self) -> socket.socket:
        opened = socket.create_connection(tuple(self._socket_path.split(":")))
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return opened


def predict_rpc(address: str, request: bytes, connections: int, seconds: int) -> Run:
    """This uses the workers' own client, since grpcio's would take most of a core."""
    channel = _TcpChannel(address)
    end = (start := time.monotonic()) + seconds
    results = []

    def client() -> None:
        while (sent := time.monotonic()) < end:
            try:
                failed = not channel.call(PATHS["Predict"], request, RequestContext(30))
            except ServingError:
                failed = True
            results.append((time.monotonic() - sent, failed))

    gevent.joinall([gevent.spawn(client) for _ in range(connections)], raise_error=True)
    channel.close()
    times, failures = np.array(results).T
    return Run(
        len(times), time.monotonic() - start, np.percentile(times, 99) * 1e3, int(failures.sum())
    )
