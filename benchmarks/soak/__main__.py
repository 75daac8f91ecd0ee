"""Run a single-model and a multi-model server side by side, and fail on anything amiss."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import report
from benchmarks.soak import clients, leftovers
from benchmarks.soak.memory import MemoryWatch
from benchmarks.soak.multi_model import MultiModel
from benchmarks.soak.scene import FAULT_SECONDS, WORKERS, Scene
from benchmarks.soak.single_model import SingleModel

FULL_SECONDS = 600


def play(scene: Scene, seconds: int) -> None:
    with scene.start() as server:
        scene.prepare()
        descriptors, watch = leftovers.descriptors(server), MemoryWatch(scene)
        end = time.monotonic() + seconds
        jobs = [watch.run, *scene.jobs(), *clients.jobs(scene)]
        with ThreadPoolExecutor(len(jobs)) as pool:
            for future in [pool.submit(job, end) for job in jobs]:
                if error := future.exception():
                    scene.tally.fail("unexplained", f"the soak could not go on: {error!r}")
        watch.judge()
        for needed in (*scene.must_happen, *clients.MUST_HAPPEN):
            if not scene.tally.counts[needed]:
                scene.tally.fail("unexplained", f"there were no {needed}")
        leftovers.check(scene, descriptors)
        if code := server.stop():
            scene.tally.fail("unexplained", f"the server exited with {code}")
        if scene.tally.has_failed:
            with tempfile.NamedTemporaryFile("w", prefix="soak-", delete=False) as log:
                log.write(server.log)
            print(f"{scene.name}: the server's log is in {log.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=FULL_SECONDS, help="at least 60")
    seconds = max(parser.parse_args().seconds, 4 * FAULT_SECONDS)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        scenes = [SingleModel(Path(scratch, "single")), MultiModel(Path(scratch, "multi"))]
        list(pool.map(play, scenes, [seconds] * len(scenes)))
    columns = [scene.tally.rows() for scene in scenes]
    names = dict.fromkeys(name for column in columns for name in column)
    table = report.table(
        ("What", *(scene.name for scene in scenes)),
        ((name, *(column.get(name, "") for column in columns)) for name in names),
    )
    method = (
        f"{report.conditions()} {seconds} s, with both servers running at once, and "
        f"{len(clients.CROWD)} clients and {WORKERS} workers for each. The cap is "
        "`SAGEMAKER_TFS_MEMORY_LIMIT_MB`, which the kernel does not enforce, and the peak is the "
        "sum of all a server's processes (PSS), sampled up to four times a second."
    )
    if seconds < FULL_SECONDS:
        print(method, table, sep="\n\n")
    else:
        report.publish("soak", method, table)
    sys.exit(any(scene.tally.has_failed for scene in scenes))


if __name__ == "__main__":
    main()
