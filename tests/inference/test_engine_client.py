"""What must never reach an engine, or hold up a worker."""

from tests.support.samples import npy
from tests.support.servers import MODELS, in_parallel


def test_a_charset_that_is_no_text_encoding_holds_no_thread(serve):
    server = serve(MODELS / "affine", SAGEMAKER_TFS_MAX_RUNNING_REQUESTS=1)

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
