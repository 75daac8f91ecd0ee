"""Memory and the first request."""

import statistics
import time

import numpy as np

from benchmarks import models, report
from tests.support.samples import npy
from tests.support.servers import Server, in_parallel


def first_and_later_milliseconds(warm_up: bool, starts: int) -> np.ndarray:
    body, pairs = npy(np.ones((1, 224, 224, 3), np.float32)), []
    for _ in range(starts):
        with Server(models.path("mobilenet"), SAGEMAKER_TFS_WARMUP=warm_up).ready() as server:
            seconds = []
            for _ in range(21):
                start = time.perf_counter()
                server.invoke(body, "application/x-npy").raise_for_status()
                seconds.append(time.perf_counter() - start)
        pairs.append((seconds[0], statistics.median(seconds[1:])))
    return np.median(pairs, axis=0) * 1000


def idle_worker_megabytes() -> float:
    with Server(models.path("dense")).ready() as server:
        server.predict([[0] * 100])
        return float(max(worker.memory_info().rss for worker in server.workers()) / 2**20)


def twenty_models_megabytes(models_per_engine: int) -> float:
    """The whole server's proportional set size, which counts shared libraries once."""
    variables = {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_TFS_MODELS_PER_ENGINE": models_per_engine,
    }
    dense = models.path("dense")
    with Server(dense.parent, **variables).ready() as server:
        in_parallel(
            lambda number: server.load(f"m{number}", dense).raise_for_status(), range(20), 2
        )
        for number in range(20):
            server.predict([[0] * 100], path=f"/models/m{number}/invoke")
        family = server.family()
        family.append(family[0].parent())
        return float(sum(process.memory_full_info().pss for process in family) / 2**20)


def main() -> None:
    warm, cold = (first_and_later_milliseconds(switch, 3) for switch in (True, False))
    shared, apart = map(twenty_models_megabytes, (32, 1))
    rows = [
        ("MobileNetV2's first and later requests", "{:.0f} and {:.0f} ms".format(*warm)),
        ("The same without warm-up", "{:.0f} and {:.0f} ms".format(*cold)),
        ("An idle worker", f"{idle_worker_megabytes():.0f} MB"),
        ("20 small models on one engine, and on one each", f"{shared:.0f} and {apart:.0f} MB"),
    ]
    method = f"{report.conditions()} The times are medians of three starts."
    report.publish("footprint", method, report.table(("What", "Measured"), rows))


if __name__ == "__main__":
    main()
