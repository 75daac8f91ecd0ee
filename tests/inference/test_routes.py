"""Which requests go to an engine's REST port. Its JSON has spaces in it, and ours has none."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tests.support.samples import export, npy
from tests.support.servers import MODELS, Server, copy_model, eventually, in_parallel


def was_relayed(reply):
    assert reply.status_code == 200, reply.text
    return b" " in reply.content


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("routes")
    for name in ("affine", "slow"):
        copy_model(name, root / name)
    wide = (lambda x: {"y": tf.tile(x / 3, [1, 1000])}, "float32", [None, 1])
    export(root / "wide/1", {"serving_default": wide})
    variables = {"SAGEMAKER_TFS_MAX_RUNNING_REQUESTS": 1, "SAGEMAKER_TFS_TIMEOUT_SECONDS": 40}
    with Server(root, SAGEMAKER_GUNICORN_WORKERS=1, **variables).ready() as server:
        yield server


def test_a_request_that_has_waited_goes_by_grpc_which_carries_its_deadline(server):
    assert was_relayed(server.invoke({"instances": [[2]]}))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.predict, [8], "tfs-model-name=slow")
        eventually(lambda: server.metric("requests_in_flight") == 1)
        reply = server.invoke({"instances": [[2]]})
    assert not was_relayed(reply) and reply.json() == {"predictions": [[4]]}


def test_bodies_that_bring_large_replies_go_by_grpc_after_the_first(server):
    def ask(rows):
        return server.invoke({"instances": [[1]] * rows}, attributes="tfs-model-name=wide")

    first, second, small = ask(100), ask(100), ask(1)
    assert list(map(was_relayed, (first, second, small))) == [True, False, True]
    for reply in (first, second):
        assert reply.json()["predictions"] == [pytest.approx([1 / 3] * 1000)] * 100


def test_a_charset_that_is_no_text_encoding_holds_no_thread(server):
    def ask(_):
        return server.invoke(b"a-" + b"9" * 2_000_000, "text/csv; charset=punycode").status_code

    assert in_parallel(ask, range(3)) == [415] * 3


def test_an_engine_that_batches_is_never_sent_zero_rows(serve):
    server = serve(MODELS / "affine", SAGEMAKER_TFS_EXTRA_ARGS="--enable_batching")
    for reply in (
        server.invoke({"inputs": []}, path="/v1/models/affine:predict"),
        server.invoke(npy([]), "application/x-npy"),
    ):
        assert reply.status_code == 400 and "--enable_batching" in reply.json()["error"]
    assert server.predict([2]) == [4]
