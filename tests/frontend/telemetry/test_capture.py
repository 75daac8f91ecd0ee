import resource
import stat
import threading

import numpy as np

from sagemaker_tfs.frontend.telemetry.capture import Capture, Exchange
from sagemaker_tfs.settings import Capturing
from sagemaker_tfs.tools.replay import captures
from tests.support.samples import npy
from tests.support.servers import MODELS, eventually, last_line, run_command


def records(folder):
    files = captures.find([str(folder)], None)
    return [record for file in files for record in captures.read(file, lambda _: None)]


class Counted:
    def __init__(self, folder, max_bytes=10**9):
        self.counts = {"written": 0, "dropped": 0}
        self.capture = Capture(Capturing(folder, 100, max_bytes), self._count)

    def _count(self, outcome, count):
        self.counts[outcome] += count

    def add(self, count, size=100):
        total = sum(self.counts.values()) + count
        for _ in range(count):
            self.capture.add(Exchange("id", "", b"1" * size, "text/csv", b"2", "text/csv", 0))
        return lambda: sum(self.counts.values()) == total


def test_answers_are_captured_for_the_servers_user_alone(serve, tmp_path):
    server = serve(MODELS / "affine", "--capture", folder := tmp_path / "captures")
    array = npy(np.float32([3]))
    replies = [
        server.invoke(b"1\n2", "text/csv", attributes="tfs-model-version=1"),
        server.invoke(array, "application/x-npy"),
    ]
    assert server.invoke(b"{").status_code == 400
    eventually(lambda: server.metric("captures_total", outcome="written") == 2)
    assert sorted((r.attributes, *r.request, r.reply.body) for r in records(folder)) == [
        ("", array, "application/x-npy", replies[1].content),
        ("tfs-model-version=1", b"1\n2", "text/csv", replies[0].content),
    ]
    assert not any(stat.S_IMODE(p.stat().st_mode) & 0o077 for p in (folder, *folder.rglob("*")))


def test_a_folder_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    result = run_command("serve", MODELS / "affine", "--capture", tmp_path / "file/captures")
    assert result.returncode and "cannot write captures" in last_line(result.stderr)


def test_workers_share_the_limit_on_size(tmp_path):
    workers = [Counted(tmp_path, 5000) for _ in range(2)]
    for is_done in [worker.add(10) for worker in workers]:
        eventually(is_done)
    assert 4000 < sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")) <= 5000
    assert len(records(tmp_path)) == sum(worker.counts["written"] for worker in workers) < 20


def test_a_full_disk_leaves_only_whole_records(tmp_path):
    worker, before = Counted(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    eventually(worker.add(1))
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, before[1]))
    try:
        eventually(worker.add(1, 10**7))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    eventually(worker.add(1))
    assert worker.counts == {"written": 2, "dropped": 1}
    assert [record.request.body for record in records(tmp_path)] == [b"1" * 100] * 2


def test_a_stalled_disk_drops_captures_and_delays_nobody(tmp_path, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(Capture, "_write", lambda _, lines: disk.wait(60) and len(lines))
    is_done = (worker := Counted(tmp_path)).add(40, 2**20)
    assert worker.counts == {"written": 0, "dropped": 9}
    disk.set()
    eventually(is_done)
    assert worker.counts == {"written": 31, "dropped": 9}
