"""The batcher on its own, before an engine that answers when a test says so."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gevent.event import AsyncResult

from sagemaker_tfs import errors
from sagemaker_tfs.inference.batching import Batcher
from sagemaker_tfs.inference.batching_gain import Gain
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.target import ModelVersion, PredictCall, Prediction, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.settings import Batching
from sagemaker_tfs.tensors.traits import Traits
from tests.support.loop import Task, settle
from tests.support.samples import signature


class Engine:
    def __init__(self, max_enqueued=100, shape=None, obstacle="an op", **settings):
        self.calls = []
        found = replace(signature(x=("float32", shape)), traits=Traits(obstacle=obstacle))
        model = ModelVersion("m", 1, {found.name: found}, None)
        self.target = Target(TfsUri(ModelRef("m")), model, found)
        self.batcher = Batcher(
            self, Batching(4, 10**9, 1, max_enqueued, **settings), lambda *_: None
        )

    def table(self):
        return SimpleNamespace(models={"m": SimpleNamespace(engines=[1])})

    def predict(self, call, _):
        self.calls.append((call.inputs["x"], result := AsyncResult()))
        return Prediction({"y": result.get()}, 1)

    def ask(self, *rows, timeout=100):
        context = RequestContext(timeout)

        def ask():
            call = PredictCall(self.target, {"x": np.array(rows, np.float32)})
            return self.batcher.predict(call, context).outputs["y"].tolist()

        task = Task(ask)
        task.context = context
        return task

    def answer(self, work=lambda x: 2 * x):
        """Answer the oldest call, and return its rows."""
        x, result = self.calls.pop(0)
        result.set_exception(work) if isinstance(work, Exception) else result.set(work(x))
        settle()
        return x.tolist()


@pytest.fixture
def engine():
    """Busy with one call, so that the next ones wait."""
    engine = Engine()
    engine.first = engine.ask(0)
    return engine


def test_waiting_calls_merge_up_to_the_size_and_get_their_own_rows(engine):
    tasks = [engine.ask(1, 2), engine.ask(3), engine.ask(4, 5)]
    assert [engine.answer() for _ in range(3)] == [[0], [1, 2, 3], [4, 5]]
    assert [task.outcome for task in tasks] == [[2, 4], [6], [8, 10]]


def test_other_shapes_no_rows_and_too_many_rows_go_alone(engine):
    for rows in ([[1, 2]], [], [1] * 5):
        engine.ask(*rows)
    assert [engine.answer() for _ in range(4)] == [[0], [[1, 2]], [], [1] * 5]


def test_members_of_a_failed_batch_find_out_alone(engine):
    good, bad = engine.ask(1), engine.ask(-1)
    engine.answer()
    assert engine.answer(errors.InvalidInput("negative")) == [1, -1]
    assert [engine.answer(), engine.answer(errors.InvalidInput("negative"))] == [[1], [-1]]
    assert good.outcome == [2] and str(bad.outcome) == "negative"


def test_a_lost_engine_is_not_asked_again(engine):
    tasks = [engine.ask(1), engine.ask(2)]
    engine.answer()
    engine.answer(errors.Unavailable("died"))
    assert [task.outcome.status for task in tasks] == [503, 503] and not engine.calls


def test_outputs_without_the_rows_are_never_split(engine):
    tasks = [engine.ask(1), engine.ask(2)]
    engine.answer()
    for _ in range(3):
        engine.answer(lambda x: x.sum(keepdims=True))
    assert [task.outcome for task in tasks] == [[1], [2]]


def test_expired_and_withdrawn_calls_never_run(engine):
    expired, withdrawn, _ = engine.ask(1, timeout=0), engine.ask(2), engine.ask(3)
    withdrawn.greenlet.kill()
    assert [engine.answer(), engine.answer()] == [[0], [3]]
    assert expired.outcome.status == 504


def test_a_member_that_leaves_a_running_batch_is_retained_until_it_ends(engine):
    leaving, staying = engine.ask(1), engine.ask(2)
    engine.answer()
    leaving.greenlet.kill()
    settled = []
    leaving.context.when_settled(settled.append, True)
    assert not settled
    engine.answer()
    assert settled and staying.outcome == [4]


def test_a_full_queue_refuses_and_a_withdrawn_call_makes_room():
    engine = Engine(max_enqueued=1)
    engine.ask(0)
    queued = engine.ask(1, 2, 3)
    assert isinstance(engine.ask(4, 5).outcome, errors.Overloaded)
    queued.greenlet.kill()
    assert engine.ask(4, 5).outcome is None


@pytest.mark.parametrize(
    ("obstacle", "row", "sizes"),
    [(None, [1, 2], [1, 10, 2]), ("an op", [1, 2], [1] * 13), (None, [1, 2, 3], [1] * 13)],
    ids=["proved", "not proved", "not the shape that was proved"],
)
def test_auto_merges_only_what_is_proved(obstacle, row, sizes):
    engine = Engine(shape=(-1, 2), obstacle=obstacle, is_auto=True, max_small_rows=10)
    tasks = [engine.ask(row) for _ in range(13)]
    assert [len(engine.answer()) for _ in sizes] == sizes
    assert all(task.outcome == [[2 * value for value in row]] for task in tasks)


@pytest.mark.parametrize(
    ("alone", "eight_rows", "stops"),
    [(0.040, 0.300, True), (0.040, 0.080, False), (0.001, 0.300, False)],
    ids=["heavy", "mostly overhead", "quick, on a busy machine"],
)
def test_merging_stops_for_a_while_where_it_gains_nothing(alone, eight_rows, stops):
    gain = Gain()
    gain.record_alone(alone, 1)
    gain.record_alone(eight_rows, 8)  # A large call is a batch already, and says nothing.
    for _ in range(8):
        assert not gain.is_none(100)
        gain.record_merged(eight_rows, [1] * 8, 100)
    assert gain.is_none(101) == stops and not gain.is_none(161)
