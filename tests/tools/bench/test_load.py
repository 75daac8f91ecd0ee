import itertools
import json
import selectors
import socket
import sys

import pytest

from sagemaker_tfs.tools.bench import load, summary
from sagemaker_tfs.tools.harness.latencies import Latencies
from tests.support.commands import answering, run_here
from tests.support.servers import free_port, last_line, write

TIMING = {"Server-Timing": 'queue;dur=0.001, model;desc="x";dur=0.002, cache'}


def rounds(url, connections, count, observe=lambda *_: None):
    return load.Generator(url, {}, [b"a", b"b"]).for_rounds(connections, count, observe)


@pytest.mark.parametrize("protocol", ["HTTP/1.1", "HTTP/1.0"])
def test_every_reply_is_counted_once(protocol):
    seen = []
    with answering(lambda body, _: (200, body * 100_000, TIMING), protocol) as url:
        step = rounds(url, 3, 10, lambda index, reply: seen.append((index, reply.body)))
    assert sorted(seen) == [(0, b"a" * 100_000)] * 10 + [(1, b"b" * 100_000)] * 10
    assert (step.latencies.count, step.errors) == (20, {})
    assert step.stages().items() >= {"queue": 0.001, "model": 0.002}.items()


def test_errors_are_not_throughput():
    replies = itertools.cycle(
        [(200, b"1", {}), (429, b'{"error": "full"}', TIMING), None, (302, b"", {})]
    )
    with answering(lambda *_: next(replies)) as url:
        step = rounds(url, 1, 10)
    assert step.errors == {"status 429": 5, "connection lost": 5, "status 302": 5}
    assert (step.rate, step.first_error, step.stages()) == (
        5 / step.seconds,
        "status 429: full",
        {},
    )


def test_a_silent_server(monkeypatch):
    monkeypatch.setattr(load, "REPLY_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        step = rounds(f"http://127.0.0.1:{listener.getsockname()[1]}", 2, 2)
    assert (step.errors, step.rate) == ({"no reply": 4}, 0)
    assert "-" in printed(step)


def printed(step):
    lines = []
    summary.printer(lines.append)(step)
    return lines[0]


@pytest.mark.parametrize("is_slow", [True, False])
def test_it_knows_when_it_was_the_limit(monkeypatch, is_slow):
    """On a clock that moves only while the generator works, or only while it waits."""
    now = [1.0]

    def tick(*_):
        now[0] += 0.01

    select = selectors.DefaultSelector.select
    monkeypatch.setattr(load, "perf_counter", lambda: now[0])
    if not is_slow:
        monkeypatch.setattr(selectors.DefaultSelector, "select", lambda *a: tick() or select(*a))
    with answering(lambda *_: (200, b"1", {})) as url:
        step = rounds(url, 2, 10, tick if is_slow else lambda *_: None)
    assert step.is_generator_bound == is_slow == ("load generator" in printed(step))
    assert any("was the limit" in note for note in summary.notes([step], step, False)) == is_slow


def test_percentiles_never_flatter():
    times = Latencies()
    assert times.milliseconds(99) is None
    for milliseconds in range(1, 1001):
        times.add(milliseconds / 1000)
    assert 500 <= times.milliseconds(50) <= 505 and 990 <= times.milliseconds(99) <= 1000


@pytest.fixture
def bench(tmp_path):
    request = write(tmp_path / "request.csv", "1,2")
    return lambda url, *more: run_here("bench", request, "--url", url, "--seconds", 0.05, *more)


def test_the_command(bench):
    seen = set()

    def answer(body, headers):
        seen.add((body, headers["Content-Type"], headers["Accept"], headers["Authorization"]))
        return 200, b"1", {}

    with answering(answer) as url:
        url = url.replace("//", "//a:b@")
        found = json.loads(bench(url, "--connections", 6, "--json", "--accept", "text/csv").stdout)
        missed = bench(url, "--p99-ms", 1e-6)
    assert [step["connections"] for step in found["trials"][0]["steps"]] == [1, 2, 4, 6]
    assert found["best"]["answered"] and any("no Server-Timing" in n for n in found["notes"])
    assert seen == {(b"1,2", "text/csv", a, "Basic YTpi") for a in ("text/csv", "application/json")}
    assert missed.returncode == 1 and "nothing met a p99 of 1e-06 ms" in missed.stderr


def test_a_request_that_is_refused_is_not_measured(bench):
    with answering(lambda *_: (400, b'{"error": "expected 4 values"}', {})) as url:
        result = bench(url)
    assert (result.returncode, result.stdout) == (1, "")
    assert last_line(result.stderr).endswith("answered 400: expected 4 values")
    assert "cannot reach" in bench(f"127.0.0.1:{free_port()}").stderr


def test_a_server_that_fails_under_load_has_no_best(bench):
    replies = itertools.chain([(200, b"1", {})], itertools.repeat((500, b"broken", {})))
    with answering(lambda *_: next(replies)) as url:
        result = bench(url, "--connections", 2)
    assert result.returncode == 1 and "status 500: broken" in result.stderr
    assert "best:" not in result.stdout


def test_a_signal_that_lands_inside_the_parser_still_ends_the_run():
    replies = itertools.count()
    with answering(lambda *_: (200, b"1", {})) as url, pytest.raises(SystemExit, match="130"):
        rounds(url, 2, 10, lambda *_: next(replies) == 3 and sys.exit(130))


def test_no_request_goes_through_a_proxy(bench, monkeypatch):
    with answering(lambda *_: (502, b"", {})) as proxy, answering(lambda *_: (200, b"", {})) as url:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "example.invalid")
        assert bench(url, "--connections", 1).returncode == 0
