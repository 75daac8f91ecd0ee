"""A worker's ScriptClient and a real script's process, with no engine behind them."""

import json
import signal
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import gevent
import numpy as np
import pytest
import requests

from sagemaker_tfs import errors
from sagemaker_tfs.budget import Budget, Reservation
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.scripts import response, wire
from sagemaker_tfs.scripts.client import ScriptClient
from sagemaker_tfs.scripts.heartbeat import Heartbeat
from sagemaker_tfs.state.table import ScriptAddress
from tests.support.servers import Process, write

MEGABYTE = 1024 * 1024
SCRIPT = """
import multiprocessing, os, time
import gevent, numpy as np
from concurrent.futures import ThreadPoolExecutor

def handler(data, context):
    return globals()[context.custom_attributes](data.read(), context), "text/plain"

def echo(body, context): return body
def sized(body, context): return bytes(int(body))
def sized_chunks(body, context): return (bytes(int(body)) for _ in range(20))
def sized_calls(body, context):
    return str(sum(len(context.predict(np.zeros(int(body), "u1"))["y"]) for _ in range(20)))

def wait(path, context):
    open(path + b".started", "w").close()
    try:
        while not os.path.exists(path):
            time.sleep(0.01)
    finally:
        open(path + b".ended", "w").close()

def stubborn(path, context):
    while not os.path.exists(path):
        try:
            wait(path, context)
        except BaseException:
            pass

def compute(path, context):
    open(path + b".started", "w").close()
    while not os.path.exists(path):
        pass

def stream(path, context):
    yield "first"
    yield wait(path, context) or "second"

def endless(path, context):
    try:
        while True:
            with open(path, "ab") as file:
                file.write(b".")
            yield bytes(50_000)
    finally:
        open(path + b".ended", "w").close()

def at_once(body, context):
    with ThreadPoolExecutor(8) as pool:
        return str(list(pool.map(lambda n: int(context.predict([n])["y"][0]), range(40))))

def computing_stream(path, context):
    while True:
        began = time.monotonic()
        while time.monotonic() < began + 0.02:
            pass
        yield "."

def large_when_told(path, context):
    wait(path, context)
    gevent.spawn(compute, path + b".next", context)
    return bytes(5_000_000)

def forks(path, context):
    child = multiprocessing.get_context("fork").Process(target=wait, args=(path, context))
    child.start()
    child.join()
    return str(child.exitcode)

def process(body, context): return str(os.getpid())

def native_thread(body, context):
    return str(gevent.get_hub().threadpool.apply(context.predict, ([2],))["y"])

def impatient(body, context):
    with gevent.Timeout(0.01, False):
        context.predict([-1])
    return str(context.predict([2])["y"])
"""


def identity(given, *_):
    if (wire.unpack(given[1])[None] < 0).any():
        gevent.sleep(0.3)
    return {"y": given[1][None]}


def until(condition):
    with gevent.Timeout(60):
        while not condition():
            gevent.sleep(0.01)


def is_settled(context):
    seen = []
    context.when_settled(lambda: seen.append(True))
    return bool(seen)


class Script:
    def __init__(self, folder, threads, grace):
        self.threads = threads
        self.address = ScriptAddress((str(folder / "s"),), True)
        self.heartbeat, self.client = (
            Heartbeat(str(folder / "s"), create=True),
            ScriptClient(0, grace),
        )
        options = json.dumps({"threads": threads, "most_stuck": 1, "log_level": 20})
        arguments = write(folder / "inference.py", SCRIPT), folder / "s", options
        command = [sys.executable, "-m", "sagemaker_tfs.scripts.host", *arguments]
        self.host = Process(command, {}).wait_for(lambda: self.heartbeat.last_beat)

    def invoke(self, function, body, context):
        exchange = self.client.open(self.address, context, identity)
        fields = [None, None, None, "", "9", "", function, "", "", 0, 60]
        try:
            body = body if isinstance(body, bytes) else str(body).encode()
            return exchange, exchange.invoke(fields, body)
        except BaseException:
            exchange.close()
            raise

    def call(self, function, body, context=None):
        with gevent.Timeout(60):
            exchange, message = self.invoke(function, body, context or RequestContext(60))
            with closing(exchange):
                return b"".join(exchange.chunks()) if message[0] == "stream" else message[1]

    def abandon(self, function, path, expires=False):
        """Interrupt a request once its handler runs, as the gate does."""
        context = RequestContext(60)
        request = gevent.spawn(self.call, function, path, context)
        until(Path(f"{path}.started").exists)
        if expires:
            context.allow(0)
        request.kill()
        return context


@contextmanager
def running(threads, grace=None):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        script = Script(Path(folder), threads, grace)
        with script.host:
            yield script


@pytest.fixture(scope="module", params=[0, 1, 4], ids=["gevent", "sync", "gthread"])
def script(request):
    with running(request.param) as script:
        yield script


@pytest.fixture(scope="module")
def cooperative():
    with running(0) as script:
        yield script


def test_bodies_of_every_size_share_the_link(script):
    sizes = [0, 1, 3_000_000, *range(65_400, 65_600, 7), 200_000, 5]
    bodies = [np.random.default_rng(size).bytes(size) for size in sizes]
    calls = [gevent.spawn(script.call, "echo", body) for body in bodies]
    assert [call.get() for call in calls] == bodies


def test_calls_from_several_threads_get_their_own_answers(script):
    assert script.call("at_once", "") == str(list(range(40))).encode()


def test_a_call_that_the_script_gave_up_on_does_not_answer_the_next(cooperative):
    assert cooperative.call("impatient", "") == b"[2]"


@pytest.mark.parametrize("function", ["wait", "stream", "compute"])
def test_a_handler_whose_client_left_lingers_until_it_ends(script, function, tmp_path):
    context = script.abandon(function, tmp_path / "go")
    gevent.sleep(0.3)
    assert not is_settled(context) and not (tmp_path / "go.ended").exists()
    (tmp_path / "go").touch()
    until(lambda: is_settled(context))
    assert script.call("echo", "next") == b"next"


@pytest.mark.parametrize("function", ["wait", "stream"])
def test_gevent_interrupts_a_handler_at_its_deadline_and_no_other(cooperative, function, tmp_path):
    other = gevent.spawn(cooperative.call, "stream", tmp_path / "other")
    context = cooperative.abandon(function, tmp_path / "never", expires=True)
    until(lambda: is_settled(context))
    assert (tmp_path / "never.ended").exists()
    (tmp_path / "other").touch()
    assert other.get() == b"firstsecond"


@pytest.mark.parametrize("function", ["stubborn", "compute"])
def test_a_handler_that_will_not_end_shows_as_blocked(script, function, tmp_path):
    context = script.abandon(function, tmp_path / "go", expires=True)
    until(lambda: script.heartbeat.blocked_for(0, 0))
    assert not is_settled(context)
    (tmp_path / "go").touch()
    until(lambda: is_settled(context) and not script.heartbeat.blocked_for(0, 0))


@pytest.mark.parametrize("threads", [0, 1], ids=["gevent", "sync"])
def test_under_a_long_deadline_a_handler_is_blocked_only_once_its_client_has_left(
    threads, tmp_path
):
    def is_blocked():
        return script.heartbeat.blocked_for(deadline=3600, grace=0.1)

    with running(threads, grace=0.1) as script:
        request = gevent.spawn(script.call, "compute", tmp_path / "go", RequestContext(3600))
        until((tmp_path / "go.started").exists)
        retry = gevent.spawn_later(0.1, script.call, "echo", "retry", RequestContext(3600))
        gevent.sleep(2.6)
        assert not is_blocked()
        request.kill()
        until(is_blocked)
        (tmp_path / "go").touch()
        assert retry.get() == b"retry"
        until(lambda: not is_blocked())


def test_a_handler_that_waits_is_interrupted_after_the_grace(tmp_path):
    with running(0, grace=0.1) as script:
        context = script.abandon("wait", tmp_path / "never")
        until(lambda: is_settled(context))
        assert context.remaining() > 0 and (tmp_path / "never.ended").exists()


def test_a_stream_that_only_computes_lets_others_run_and_ends_with_its_client(cooperative):
    context = RequestContext(60)
    chunks = cooperative.invoke("computing_stream", "", context)[0].chunks()
    other, count = gevent.spawn(cooperative.call, "echo", "other"), 0
    while not other.ready():
        count += len(next(chunks))
    chunks.close()
    assert other.get() == b"other" and count < 100  # 510 pieces may be sent ahead of a client
    until(lambda: is_settled(context))


def test_a_large_reply_is_not_held_back_by_the_next_computation(cooperative, tmp_path):
    (tmp_path / "go").touch()
    try:
        assert len(cooperative.call("large_when_told", tmp_path / "go")) == 5_000_000
        until((tmp_path / "go.next.started").exists)
    finally:
        (tmp_path / "go.next").touch()
    assert cooperative.call("echo", "next") == b"next"


def test_a_forked_child_takes_no_request_from_its_parent(cooperative, tmp_path):
    parent = cooperative.call("process", "")
    forking = gevent.spawn(cooperative.call, "forks", tmp_path / "go")
    until((tmp_path / "go.started").exists)
    try:
        assert {cooperative.call("process", "") for _ in range(200)} == {parent}
    finally:
        (tmp_path / "go").touch()
    assert forking.get() == b"0"


def test_a_call_from_gevents_thread_pool(cooperative):
    assert cooperative.call("native_thread", "") == b"[2]"


def test_idle_workers_begin_with_different_processes(cooperative):
    with running(0) as second:
        both = ScriptAddress(cooperative.address.sockets + second.address.sockets, True)
        second.address, chosen = both, []
        for worker in (0, 1):
            second.client = ScriptClient(worker)
            chosen.append(int(second.call("process", "")))
        assert chosen == [cooperative.host.process.pid, second.host.process.pid]


def test_a_request_that_waits_for_a_thread_never_runs_and_a_death_settles_all(tmp_path):
    with running(1) as script:
        first, second = script.abandon("wait", tmp_path / "first"), RequestContext(60)
        request = gevent.spawn(script.call, "wait", tmp_path / "second", second)
        gevent.sleep(0.05)
        request.kill()
        until(lambda: is_settled(second))
        (tmp_path / "first").touch()
        assert script.call("echo", "next") == b"next" and is_settled(first)
        assert not (tmp_path / "second.started").exists()

        third = script.abandon("wait", tmp_path / "third")
        script.host.process.send_signal(signal.SIGKILL)
        until(lambda: is_settled(third))
        with pytest.raises(errors.Unavailable):  # the address is now that of an old table
            script.call("echo", "")


def test_a_stream_waits_for_its_client_and_ends_with_it(script, tmp_path):
    context = RequestContext(60)
    exchange, _ = script.invoke("endless", tmp_path / "made", context)
    chunks = exchange.chunks()
    assert [len(next(chunks)) for _ in range(10)] == [50_000] * 10
    assert script.threads == 1 or script.call("echo", "other") == b"other"
    gevent.sleep(0.2)
    chunks.close()
    until(lambda: is_settled(context))
    assert (tmp_path / "made.ended").exists() and (tmp_path / "made").stat().st_size < 15


@pytest.mark.parametrize("function", ["sized", "sized_chunks", "sized_calls"])
def test_what_a_script_sends_back_is_charged(script, function):
    budget = Budget(8 * MEGABYTE)

    def call(size):
        context = RequestContext(60, memory=Reservation(budget))
        try:
            return script.call(function, size, context)
        finally:
            until(lambda: is_settled(context))
            context.memory.release()

    with pytest.raises(errors.ServingError, match="sent back") as got:
        call(9 * MEGABYTE)
    assert got.value.status == 413
    Reservation(budget, 8 * MEGABYTE)
    assert call(MEGABYTE), "a script never waits, and holds its chunks or calls one at a time"


def test_each_response_is_an_ordinary_one_of_its_own():
    used = response.build(b"0", "")
    used.headers["X"], used.cookies["a"], used.status_code = "1", "b", 500
    used.history.append(used)
    built = response.build(b"[1]", "http://localhost/x")
    assert (
        type(built) is requests.Response and vars(built).keys() == vars(requests.Response()).keys()
    )
    assert dict(built.headers) == {"Content-Type": "application/json", "Content-Length": "3"}
    assert (built.ok, built.json(), built.text, built.raw.read()) == (True, [1], "[1]", b"[1]")
    assert (built.url, built.history, dict(built.cookies)) == ("http://localhost/x", [], {})
