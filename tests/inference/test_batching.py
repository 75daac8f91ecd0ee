from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tests.support.samples import export, export_counter, npy
from tests.support.servers import (
    Server,
    copy_model,
    eventually,
    flags_of,
    in_parallel,
    run_command,
    write,
)

# With one thread and a long timeout, requests wait only while a call is running.
BATCHING = {
    "SAGEMAKER_TFS_ENABLE_BATCHING": "true",
    "SAGEMAKER_TFS_MAX_BATCH_SIZE": 8,
    "SAGEMAKER_TFS_NUM_BATCH_THREADS": 1,
    "SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS": 100_000_000,
    "SAGEMAKER_GUNICORN_WORKERS": 1,
}


def held(x):
    """Refuse negative rows, and take x - 100 seconds when that is positive."""
    x = tf.debugging.check_numerics(tf.sqrt(x), "negative") * 0 + x
    end = tf.timestamp() + tf.cast(tf.reduce_max(x) - 100, tf.float64)
    (now,) = tf.while_loop(lambda now: now < end, lambda _: (tf.timestamp(),), (tf.timestamp(),))
    return x + 0 * tf.cast(now, tf.float32)


def export_probe(folder):
    """Each row comes back with the size of the batch that it ran in."""
    signatures = {
        "serving_default": (
            lambda x: {"y": held(x), "batch": tf.fill(tf.shape(x)[:1], tf.shape(x)[0])},
            "float32",
            None,
        ),
        "unique": (lambda x: {"y": tf.unique(held(x)).y}, "float32", [None]),
        "total": (lambda x: {"y": tf.reduce_sum(held(x))}, "float32", [None]),
    }
    return export(folder, signatures)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("batching")
    export_probe(root / "a_probe/1")
    export_counter(root / "counter/1")
    with Server(root, **BATCHING).ready() as server:
        yield server


def behind_a_slow_call(server, calls, attributes=None):
    batches = server.metric("batch_size_count")
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(server.invoke, {"inputs": [105]}, attributes=attributes)
        eventually(lambda: server.metric("requests_in_flight") == 1)
        if not attributes:  # it may still be in a script, where the others could overtake it
            eventually(lambda: server.metric("batch_size_count") > batches)
        return list(pool.map(lambda call: call(), calls))


def test_by_default_only_a_proved_signature_is_merged(serve, tmp_path):
    signatures = {
        "serving_default": (lambda x: {"y": tf.nn.softmax(x, 1)}, "float32", [None, 2]),
        "mixes": (lambda x: {"y": tf.nn.softmax(x, 0)}, "float32", [None, 2]),
    }
    export(tmp_path / "m/1", signatures)
    lines = run_command("inspect", tmp_path).stdout.splitlines()
    assert "    batched" in lines and any("not batched: " in line for line in lines)
    server = serve(tmp_path, SAGEMAKER_GUNICORN_WORKERS=1)

    def ask(name):
        body = {"signature_name": name, "instances": [[3, 3]]}
        return server.invoke(body).json()["predictions"]

    assert in_parallel(ask, ["mixes"] * 200, 32) == [[[1, 1]]] * 200
    assert not server.metric("batch_size_count")

    def has_merged():
        assert in_parallel(ask, ["serving_default"] * 100, 32) == [[[0.5, 0.5]]] * 100
        return server.metric("batch_size_sum") > server.metric("batch_size_count")

    eventually(has_merged)


def test_a_lone_or_oversized_request_does_not_wait(server):
    assert server.predict([1]) == [{"batch": 1, "y": 1}]
    assert server.predict([1] * 20) == [{"batch": 20, "y": 1}] * 20
    assert "enable_batching" not in flags_of(server.engines()[0])


def test_protocols_merge_by_trailing_shape(server):
    v2 = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [5]}]}
    replies = behind_a_slow_call(
        server,
        [
            lambda: server.predict([1, 2]),
            lambda: server.invoke(npy([3.0]), "application/x-npy").json()["predictions"],
            lambda: server.predict([4], path="/v1/models/a_probe:predict"),
            lambda: [
                o["data"]
                for o in server.post("/v2/models/a_probe/infer", json=v2).json()["outputs"]
            ],
            lambda: server.predict([[6, 7]]),
        ],
    )
    rows = [[{"batch": 5, "y": y} for y in values] for values in ([1, 2], [3], [4])]
    assert replies == [*rows, [[5], [5]], [{"batch": 1, "y": [6, 7]}]]
    assert server.metric("batch_size_bucket", le="8.0") > server.metric(
        "batch_size_bucket", le="4.0"
    )


def test_a_bad_request_fails_alone(server):
    calls = [lambda x=x: server.invoke({"instances": [x]}).status_code for x in (1, -1, 2)]
    assert behind_a_slow_call(server, calls) == [200, 400, 200]


@pytest.mark.parametrize(("signature", "expected"), [("unique", [1]), ("total", 2)])
def test_outputs_with_no_batch_dimension_run_unmerged(server, signature, expected):
    attributes = f"tfs-signature-name={signature}"
    calls = [lambda: server.invoke({"inputs": [1, 1]}, attributes=attributes).json()["outputs"]] * 3
    assert behind_a_slow_call(server, calls, attributes) == [expected] * 3


def test_a_signature_with_state_is_neither_warmed_up_nor_merged(server):
    assert server.predict([0], "tfs-model-name=counter") == [1]
    in_parallel(lambda _: server.predict([0], "tfs-model-name=counter"), range(15))
    assert server.predict([0], "tfs-model-name=counter") == [17]


def test_input_handlers_merge_and_expired_requests_never_run(serve, tmp_path):
    export_probe(tmp_path / "probe/1")
    write(tmp_path / "code/inference.py", "def input_handler(data, context): return data.read()")
    server = serve(tmp_path, grpc=True, SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES=1, **BATCHING)

    def expires():
        import numpy as np
        import tritonclient.grpc as triton

        tensor = triton.InferInput("x", [2], "FP32").set_data_from_numpy(np.ones(2, np.float32))
        with (
            triton.InferenceServerClient(server.address) as client,
            pytest.raises(Exception, match="DEADLINE"),
        ):
            client.infer("probe", [tensor], client_timeout=0.3)

    replies = behind_a_slow_call(
        server, [expires, lambda: server.predict([1]), lambda: server.predict([1])]
    )
    assert replies[1:] == [[{"batch": 2, "y": 1}]] * 2
    statuses = behind_a_slow_call(
        server, [lambda: server.invoke({"instances": [1] * 5}).status_code] * 2
    )
    assert sorted(statuses) == [200, 429]


@pytest.mark.parametrize("switch", ["true", "false"])
def test_warm_up_runs_before_ping_and_may_fail(serve, tmp_path, switch):
    def fails(x):
        return {"y": tf.debugging.check_numerics(1 / x, "zero")}

    export(tmp_path / "a/1", {"serving_default": (fails, "float32", [None, 3])})
    copy_model("tabular", tmp_path / "b")
    server = serve(tmp_path, SAGEMAKER_TFS_WARMUP=switch)
    assert ("refused synthetic warm-up input" in server.log) == (switch == "true")
    assert server.predict([[1, 1, 1]]) == [[1, 1, 1]]
