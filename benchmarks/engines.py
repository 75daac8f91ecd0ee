"""python -m benchmarks.engines: the default engine and OpenVINO, taking turns on heavy models."""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import models, report
from benchmarks.load import cpu_seconds
from sagemaker_tfs.models import discovery, saved_model
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tools.bench.load import Generator
from tests.support.samples import npz
from tests.support.servers import Server

_APPLICATIONS = "MobileNetV2", "ResNet50"
_NPZ = "application/x-npz"
_TOKENS = 32
# This runs in a child, to keep TensorFlow out of this process. With the initial statistics of its
# normalisation, a model would give every image the same answer, so they are fitted to noise.
_EXPORT = """
import sys, keras, numpy as np
keras.utils.set_random_seed(0)
model = getattr(keras.applications, sys.argv[1])(weights=None, classifier_activation=None)
for layer in model.layers:
    if isinstance(layer, keras.layers.BatchNormalization):
        layer.momentum = 0.0
model(np.random.rand(2, 224, 224, 3), training=True)
model.export(sys.argv[2], verbose=False)
"""


def _application(name: str) -> Path:
    if not (version := models.FOLDER / name / "1").exists():
        subprocess.run([sys.executable, "-c", _EXPORT, name, version], check=True)
    return version.parent


def _request(folder: Path) -> bytes:
    """One row: random floats, or token ids with a mask of ones."""
    versions = discovery.scan(folder).models[0].versions
    signature = signatures.choose(saved_model.read(versions[max(versions)]).signatures, "")
    random, arrays = np.random.default_rng(0), {}
    for name, spec in signature.inputs.items():
        shape = [1, *(size if size >= 0 else _TOKENS for size in spec.shape[1:])]
        if spec.dtype.kind == "float":
            values = random.random(shape)
        else:
            values = random.integers(1000, 2000, shape) if name == "input_ids" else np.ones(shape)
        arrays[name] = values.astype(spec.dtype.numpy)
    return npz(**arrays)


def _numbers(server: Server, body: bytes) -> np.ndarray:
    reply, found = server.invoke(body, _NPZ, accept="application/json"), []
    if not reply.ok:
        sys.exit(reply.text)
    json.loads(reply.text, parse_float=lambda text: found.append(float(text)))
    return np.array(found)


def measure(folder: Path, rounds: int, seconds: float, connections: int) -> list[str]:
    body = _request(folder)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                Server(folder, "--engine", engine, SAGEMAKER_TFS_WAIT_TIME_SECONDS=600)
            ).ready()
            for engine in ("auto", "openvino")
        ]
        difference = np.abs(np.subtract(*(_numbers(server, body) for server in servers))).max()
        turns = [[], []]
        for _ in range(rounds + 1):  # The first round only warms up.
            for server, results in zip(servers, turns, strict=True):
                generator = Generator(f"{server.url}/invocations", {"Content-Type": _NPZ}, [body])
                before = cpu_seconds(server.engines())
                step = generator.for_seconds(connections, seconds)
                if step.errors:
                    sys.exit(f"a request failed, so the run means nothing: {step.first_error}")
                cpu = 1000 * (cpu_seconds(server.engines()) - before) / step.latencies.count
                results.append((step.rate, cpu))
    (old_rate, old_cpu), (new_rate, new_cpu) = (
        map(statistics.median, zip(*results[1:], strict=True)) for results in turns
    )
    return [
        folder.name,
        f"{old_rate:.1f}, {new_rate:.1f}",
        f"{new_rate / old_rate:.2f}",
        f"{old_cpu:.1f}, {new_cpu:.1f}",
        f"{old_cpu / new_cpu:.2f}",
        f"{difference:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--connections", type=int, default=4)
    parser.add_argument("--model", type=Path, action="append", default=[], metavar="DIR")
    parser.add_argument("--keras", nargs="*", default=_APPLICATIONS, help="Keras applications")
    arguments = parser.parse_args()
    rows = []
    for folder in [*map(_application, arguments.keras), *arguments.model]:
        rows.append(measure(folder, arguments.rounds, arguments.seconds, arguments.connections))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = (
        "Model",
        "Requests/s: default, OpenVINO",
        "Ratio",
        "Engine's CPU, ms a request",
        "Ratio",
        "Largest difference",
    )
    report.publish("engines", report.conditions(), report.table(header, rows))


if __name__ == "__main__":
    main()
