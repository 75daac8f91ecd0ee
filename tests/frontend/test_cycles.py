"""The budget takes a failed request's bytes for freed, so no cycle may keep them."""

import gc
import weakref
from types import SimpleNamespace

import gevent
import grpc
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.budget import Budget
from sagemaker_tfs.frontend import grpc_gateway
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.frontend.protocol import Lane
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.protos import serving
from sagemaker_tfs.transport import grpc_server
from sagemaker_tfs.transport.grpc_memory import GrpcMemory


class Work:
    def __call__(self, *_):
        gevent.sleep(60)


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


def is_freed_after(fail):
    left = weakref.ref(work := Work())
    fail(work)
    del work
    gevent.sleep(0)
    return left() is None


def test_an_interrupted_request():
    def fail(work):
        with pytest.raises(errors.Expired):
            Gate(1, 1, "").run(RequestContext(0.05), work, None)

    assert is_freed_after(fail)


def test_a_refused_grpc_request():
    wiring = SimpleNamespace(
        settings=SimpleNamespace(timeout=60),
        gates={Lane.INFERENCE: Gate(1, 1, "")},
        telemetry=SimpleNamespace(
            begin=lambda *_: None, finish=lambda *_: None, context_type=RequestContext, tracer=None
        ),
        has_several_models=lambda: False,
    )
    call = SimpleNamespace(
        time_remaining=lambda: 60, invocation_metadata=tuple, peer=str, abort=lambda *a: a
    )
    run = grpc_gateway._runner(wiring, SimpleNamespace(probes=(), label=""))
    data = serving.PredictRequest(model_spec={"name": "a" * 100_000}).SerializeToString()

    memory = GrpcMemory(Budget(1), 60)

    def fail(work):
        arguments = "Predict", serving.PredictRequest, work, run, memory, iter([data]), call
        code, _ = gevent.get_hub().threadpool.apply(grpc_server._unary, arguments)
        assert code == grpc.StatusCode.RESOURCE_EXHAUSTED

    assert is_freed_after(fail)
