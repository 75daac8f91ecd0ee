import os
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from sagemaker_tfs.protos import serving
from tests.support.samples import export_counter
from tests.support.servers import ENGINE, MODELS, eventually, is_running, last_line, write_program

SLOW = MODELS / "slow"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def grpc_predict(server, seconds):
    request = serving.PredictRequest(model_spec={"name": "slow"})
    request.inputs["seconds"].dtype = 1
    request.inputs["seconds"].tensor_shape.dim.add(size=1)
    request.inputs["seconds"].float_val.append(seconds)
    with grpc.insecure_channel(server.address) as channel:
        try:
            reply = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(
                request.SerializeToString(), 60
            )
        except grpc.RpcError as error:
            return error.code().name
    return list(serving.PredictResponse.FromString(reply).outputs["done"].bool_val)


def wait_in_flight(server, count):
    eventually(lambda: server.metric("requests_in_flight") == count)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_stop_finishes_every_accepted_request(serve, pool, number):
    server = serve(SLOW, grpc=True)
    family = server.family()
    replies = [pool.submit(server.predict, [3]), pool.submit(grpc_predict, server, 3)]
    with socket.create_connection(("127.0.0.1", server.port), 30) as uploading:
        uploading.sendall(b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\n0.")
        wait_in_flight(server, 2)
        os.killpg(server.process.pid, number)  # as a terminal does
        eventually(lambda: server.ping() == 503)
        refused = eventually(lambda: (reply := server.invoke("0")).status_code == 503 and [reply])[
            0
        ]
        assert refused.headers["Retry-After"] and "shutting down" in refused.json()["error"]
        uploading.sendall(b"1")
        assert b"[true" in uploading.makefile("rb").read()
    assert [reply.result() for reply in replies] == [[True], [True]]
    assert server.process.wait(25) == 0
    assert not any(map(is_running, family))


def test_a_request_that_outlasts_the_drain_gets_an_answer(serve, pool):
    server = serve(SLOW)
    reply = pool.submit(server.invoke, "50")
    wait_in_flight(server, 1)
    server.process.terminate()
    assert server.process.wait(29) == 0
    assert reply.result().status_code == 503


def test_a_killed_supervisor_leaves_no_child(serve, tmp_path):
    wrapper = write_program(
        tmp_path / "wrapper", f"import subprocess, sys\nsubprocess.run([{ENGINE!r}, *sys.argv[1:]])"
    )
    server = serve(SLOW, SAGEMAKER_TFS_BINARY=wrapper)
    family = server.family()
    server.process.kill()
    assert eventually(lambda: not any(map(is_running, family)), 10)


def test_an_engine_dies(serve, pool):
    server = serve(SLOW, grpc=True)
    replies = [
        pool.submit(server.invoke, {"instances": [30]}),
        pool.submit(grpc_predict, server, 30),
    ]
    wait_in_flight(server, 2)
    server.engines()[0].kill()
    lost = replies[0].result()
    assert (lost.status_code, lost.headers["Retry-After"], replies[1].result()) == (
        503,
        "1",
        "UNAVAILABLE",
    )
    assert "engine" in lost.json()["error"]
    eventually(lambda: server.ping() == 503)
    assert server.ready().predict([0]) == grpc_predict(server, 0) == [True]
    assert "out of memory" in server.log and server.metric("restarts_total", process="engine") == 1


def test_the_least_busy_engine_takes_over_but_nothing_runs_twice(serve, pool, tmp_path):
    body = '{"instances": [%s]}'
    server = serve(
        export_counter(tmp_path / "counter"),
        SAGEMAKER_TFS_INSTANCE_COUNT=2,
        SAGEMAKER_GUNICORN_WORKERS=2,
    )

    def runs():
        return server.invoke(body % 0).json()["predictions"][0]

    slow = pool.submit(server.invoke, body % 60)
    wait_in_flight(server, 1)
    engines = server.engines()
    before = [sum(engine.cpu_times()[:2]) for engine in engines]
    time.sleep(2)  # it also has to get past fetching the signature
    busy = max(
        engines, key=lambda engine: sum(engine.cpu_times()[:2]) - before[engines.index(engine)]
    )
    assert [runs() for _ in range(6)] == [1, 2, 3, 4, 5, 6], "all went to the idle engine"
    busy.kill()
    assert slow.result().status_code == 503
    assert runs() == 7


def test_an_engine_freezes(serve):
    server = serve(SLOW, SAGEMAKER_TFS_FREEZE_SECONDS=4)
    (engine,) = server.engines()
    engine.suspend()
    eventually(lambda: server.ping() == 503)
    assert server.invoke("0").status_code == 503
    assert server.ready().predict([0]) == [True]
    assert not is_running(engine) and "froze" in server.log


def test_a_crash_loop_ends_the_server(serve, tmp_path):
    wrapper = write_program(tmp_path / "wrapper", f"import os, sys\nos.execv({ENGINE!r}, sys.argv)")
    server = serve(SLOW, SAGEMAKER_TFS_BINARY=wrapper)
    write_program(wrapper, "raise SystemExit('no such device')")
    server.engines()[0].kill()
    assert server.process.wait(60) == 1
    assert "crash loop" in last_line(server.log) and "no such device" in last_line(server.log)


def test_workers_and_gunicorn_are_replaced_and_no_state_is_lost(serve):
    server = serve(MODELS, SAGEMAKER_MULTI_MODEL="true", SAGEMAKER_GUNICORN_WORKERS=2)
    assert server.load("m", MODELS / "affine").ok

    def predict():
        return server.predict([2], path="/models/m/invoke")

    assert [predict() for _ in range(5)] == [[4]] * 5
    eventually(lambda: len(server.workers()) == 2)
    for victims in (server.workers, lambda: server.matching("frontend.main")):
        for process in (killed := victims()):
            process.kill()
        eventually(lambda: not any(map(is_running, killed)))
        assert predict() == [4]
        # gunicorn counts a worker when it reaps it, so it must not be killed before then.
        eventually(lambda: server.metric("restarts_total", process="worker") >= 2)
    assert (
        server.metric("requests_total", model="m", version="2", protocol="sagemaker", status="200")
        == 7
    )
    assert server.metric("stage_seconds_count", model="m", stage="model") == 7
    assert (
        server.metric("restarts_total", process="worker") >= 2
        and server.metric("loaded_models") == 1
    )


def test_one_deadline_for_every_route(serve):
    server = serve(SLOW, grpc=True, SAGEMAKER_TFS_TIMEOUT_SECONDS=2)
    for body in ('{"instances": [60]}', "60"):
        reply = server.invoke(body)
        assert reply.status_code == 504 and "SAGEMAKER_TFS_TIMEOUT_SECONDS" in reply.json()["error"]
    assert grpc_predict(server, 60) == "DEADLINE_EXCEEDED"
    assert server.predict([0]) == [True]


def test_overload_and_stalled_clients(serve, pool):
    server = serve(
        SLOW,
        grpc=True,
        SAGEMAKER_GUNICORN_WORKERS=1,
        SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=1,
        SAGEMAKER_TFS_MAX_WAITING_REQUESTS=2,
    )
    with ExitStack() as stack:
        for start in (
            b"POST /invoc",
            b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n1",
        ) * 100:
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 10)).sendall(
                start
            )
        first = pool.submit(server.invoke, "5")
        wait_in_flight(server, 1)
        others = [pool.submit(server.invoke, "0") for _ in range(8)]
        eventually(lambda: sum(reply.done() for reply in others) == 6)
        assert server.ping() == 200 and grpc_predict(server, 0) == "RESOURCE_EXHAUSTED"
        assert not first.done()
        assert Counter(reply.result().status_code for reply in [first, *others]) == {200: 3, 429: 6}
