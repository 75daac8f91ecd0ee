import http.client
import re
import resource
import subprocess
import sys
import time
from types import SimpleNamespace

import gevent
from prometheus_client.parser import text_string_to_metric_families

from sagemaker_tfs import logs
from sagemaker_tfs.frontend.protocol import PROBE
from sagemaker_tfs.frontend.telemetry.access_log import AccessLog
from sagemaker_tfs.frontend.telemetry.metrics import Metrics
from sagemaker_tfs.frontend.telemetry.recorder import Telemetry
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.state.table import ModelTable
from tests.support.outputs import PipedServer
from tests.support.servers import MODELS, copy_model, eventually, write


def test_a_stalled_reader_of_the_access_log_holds_nothing_up():
    count, variables = 9000, {"SAGEMAKER_GUNICORN_WORKERS": 1, "SAGEMAKER_TFS_ACCESS_LOG": "json"}
    with PipedServer(MODELS / "affine", **variables).ready() as server:
        client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
        for _ in range(count):
            client.request("GET", "/" + "x" * 255, headers={"X-Request-Id": "y" * 128})
            assert client.getresponse().read()
        assert server.ping() == 200 and server.predict([2]) == [4.0]
        eventually(lambda: server.metric("dropped_log_lines_total", stream="stdout"))

        def is_accounted_for():
            log = server.log
            dropped = re.findall(r"(\d+) lines were dropped, since standard output", log)
            return log.count("y" * 128) + sum(map(int, dropped)) >= count and dropped

        eventually(is_accounted_for)
        for _ in range(500):
            client.request("GET", "/" + "x" * 255)
            client.getresponse().read()
        assert server.stop() == 0


def test_only_a_health_check_that_fails_is_logged(tmp_path):
    lines = []
    access_log = SimpleNamespace(write=lambda *fields: lines.append(fields[-2]))
    telemetry = Telemetry(Metrics(tmp_path, 0, 1, ModelTable), access_log)
    for status in (200, 503):
        telemetry.finish(RequestContext(1), "GET", "/ping", PROBE, status)
    assert lines == [503]


def test_a_stalled_reader_of_standard_error_holds_nothing_up():
    program = """
import logging, sys
from sagemaker_tfs import logs
logs.configure(logging.INFO, never_block=True)
for _ in range(6000):
    logging.getLogger("sagemaker_tfs.x").error("z" * 1000)
print("done", flush=True)
sys.stdin.read()
logs.STDERR.drain(30)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        log = process.communicate(timeout=60)[1]
    dropped = sum(map(int, re.findall(r"(\d+) lines were dropped, since standard error", log)))
    assert dropped and log.count("z" * 1000) + dropped == 6000


def test_a_script_that_prints_is_not_held_up_by_a_stalled_reader(tmp_path):
    copy_model("affine", tmp_path / "affine")
    script = """
def handler(data, context):
    print("z" * 50_000, flush=True)
    return b"1", "text/plain"
"""
    write(tmp_path / "code/inference.py", script)
    with PipedServer(tmp_path, SAGEMAKER_TFS_TIMEOUT_SECONDS=20).ready() as server:
        for _ in range(100):
            assert server.invoke("1").status_code == 200
        assert server.stop() == 0


def record(metrics, model, seconds):
    context = RequestContext(1)
    context.model, context.version, context.seconds = model, "1", [0.0, 0.0005, seconds, 0.0]
    metrics.begin()
    metrics.record(context, "tfs", 200, seconds)


def test_the_metrics_are_summed_and_read_back_by_prometheus(tmp_path):
    workers = [Metrics(tmp_path, slot, 2, ModelTable) for slot in range(2)]
    name = 'a"\\n\n%s@é'
    record(workers[0], name, 0.25)
    record(workers[1], name, 100.0)
    workers[1].record_batch(name, 3)
    families = text_string_to_metric_families(workers[0].render().decode())
    samples = [sample for family in families for sample in family.samples]

    def value(metric, **labels):
        labels |= {} if metric.startswith("batch") else {"version": "1"}
        wanted = f"sagemaker_tfs_{metric}", {"model": name, **labels}
        (found,) = (sample.value for sample in samples if sample[:2] == wanted)
        return found

    assert value("requests_total", protocol="tfs", status="200") == 2
    limits = ("0.1", "0.25", "60.0", "+Inf")
    assert [value("request_seconds_bucket", le=limit) for limit in limits] == [0, 1, 1, 2]
    assert (value("request_seconds_count"), value("request_seconds_sum")) == (2, 100.25)
    assert value("stage_seconds_bucket", stage="decode", le="0.0005") == 2
    assert value("stage_seconds_sum", stage="decode") == 0.001
    assert (value("batch_size_bucket", le="4.0"), value("batch_size_sum")) == (1, 3)


def test_the_metrics_show_the_traffic_shares_and_the_processes(serve, tmp_path):
    write(copy_model("affine", tmp_path / "m") / "serving.toml", "[traffic]\n1 = 3\n2 = 1\n")
    server = serve(tmp_path)
    assert [server.metric("traffic_share", model="m", version=v) for v in "12"] == [0.75, 0.25]
    for kind in ("supervisor", "worker", "engine"):
        assert server.metric("resident_memory_bytes", process=kind) > 10**7
        assert server.metric("cpu_seconds_total", process=kind) > 0


def test_others_run_while_the_metrics_of_many_models_are_written(tmp_path):
    metrics = Metrics(tmp_path, 0, 1, ModelTable)
    for number in range(1000):
        record(metrics, f"model-{number}", 0.1)
    rendering, turns = gevent.spawn(metrics.render), 0
    while not rendering.ready():
        gevent.sleep(1e-6)
        turns += 1
    assert turns > 10 and rendering.get().count(b"stage_seconds_count{") == 4000


def test_a_full_disk_costs_a_count_and_not_the_request(tmp_path):
    metrics, before = Metrics(tmp_path, 0, 1, ModelTable), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60, before[1]))
    try:
        record(metrics, "x" * 100, 0.1)  # its key is written only in part
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    record(metrics, "next", 0.1)
    record(Metrics(tmp_path, 0, 1, ModelTable), "successor", 0.1)
    page = metrics.render().decode()
    assert re.findall(r'requests_total{model="(\w+)".* 1.0', page) == ["next", "successor"]
    assert "requests_in_flight 0.0" in page


def test_access_lines_are_gathered_every_time(monkeypatch):
    written, access_log = [], AccessLog("text")
    monkeypatch.setattr(logs.STDOUT, "write", lambda _: written.append(time.monotonic()))
    for count in range(3):
        started = time.monotonic()
        gevent.get_hub().loop.update_now()
        access_log.write(RequestContext(1), "GET", "/", "tfs", 200, 0.0)
        while len(written) == count:
            gevent.sleep(0.001)
        assert written[-1] - started > 0.01
