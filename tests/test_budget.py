"""Who gets memory, and in which order. A request that waits tries again when a test says so."""

from dataclasses import replace
from types import SimpleNamespace

import gevent
import numpy as np
import pytest
from gevent.event import Event

from sagemaker_tfs import budget as budgets
from sagemaker_tfs.budget import (
    CELLS_PER_ROW,
    UNCOUNTED,
    Budget,
    MustWait,
    NoMemoryLeft,
    OverBudget,
    Reservation,
)
from sagemaker_tfs.errors import Cancelled
from sagemaker_tfs.inference.context import QUEUE, RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import PredictCall, Target
from sagemaker_tfs.models import faults
from sagemaker_tfs.resources import Memory
from sagemaker_tfs.settings import Limits
from tests.support.loop import Task, settle
from tests.support.samples import signature

MEGABYTE = 2**20


class Request:
    def __init__(self, budget, megabytes, owner=None):
        self.memory = Reservation(budget, owner=owner)
        self._retry, self.has_left = Event(), False
        self.grow(megabytes, has_slot=False)

    def grow(self, megabytes, has_slot=True):
        self._wanted = megabytes * MEGABYTE
        self.task = Task(self.memory.wait_for, self._wanted, "a step", self._pause, has_slot)

    def has_room(self):
        self._retry.set()
        settle()
        return self.memory.size >= self._wanted

    def _pause(self, _):
        self._retry.clear()
        self._retry.wait()
        if self.has_left:
            raise Cancelled


@pytest.fixture(autouse=True)
def _every_reading_is_new(monkeypatch):
    monkeypatch.setattr(budgets, "_READING_SECONDS", -1)


@pytest.fixture
def rows():
    """Two workers, and the calls of the first one's scripts."""
    cells = [0] * 3 * CELLS_PER_ROW
    return [Budget(100 * MEGABYTE, cells, row, peer) for row, peer in ((0, 0), (1, 0), (2, 2))]


@pytest.mark.parametrize("other", [0, 1], ids=["one worker", "two workers"])
def test_requests_get_room_in_the_order_in_which_they_asked(rows, other):
    first, large, later = Request(rows[0], 60), Request(rows[other], 90), Request(rows[0], 20)
    assert first.has_room() and not large.has_room()
    assert not later.has_room(), "it would fit, but it would starve the large one"
    first.memory.release()
    assert not later.has_room() and large.has_room()
    large.memory.release()
    assert later.has_room() and rows[0].used == 20 * MEGABYTE and not rows[0].has_waiters


def test_a_small_request_never_waits_and_is_not_counted(rows):
    Request(rows[0], 100), Request(rows[0], 100)
    assert Request(rows[0], UNCOUNTED / MEGABYTE).has_room()
    assert rows[0].used == 100 * MEGABYTE


def test_a_modest_request_passes_the_line_within_its_models_share_of_the_reserve(rows):
    full, large = Request(rows[0], 100), Request(rows[0], 100)
    slow = [Request(rows[0], 2, "slow") for _ in range(3)]
    assert [each.has_room() for each in slow] == [True, True, False]
    assert Request(rows[0], 2, "quick").has_room()
    full.memory.release()
    assert large.has_room(), "those that passed it do not hold it up"
    slow[0].memory.release()
    assert not slow[2].has_room() and rows[0].used == 100 * MEGABYTE
    slow[1].memory.release()
    assert slow[2].has_room()


def test_a_forced_reply_does_not_make_a_waiter_count_as_working(rows):
    queued, running = Request(rows[0], 60), Request(rows[0], 30)
    reply = Reservation(rows[0], 20 * MEGABYTE)
    with queued.memory.idle():
        reply.release()
        running.grow(50)
        assert running.has_room()


def test_room_for_the_declared_reply_is_waited_for_before_the_model_runs(rows):
    found = signature(x=("float32", (-1, 1)))
    found.outputs.clear()
    found.outputs["y"] = replace(found.inputs["x"], name="y", shape=(-1, MEGABYTE))
    other, calls = Request(rows[0], 90), []
    inference = Inference(SimpleNamespace(predict=lambda call, _: calls.append(call)), Limits())
    call = PredictCall(Target(None, None, found), {"x": np.zeros((3, 1), np.float32)})
    context = RequestContext(60, memory=Reservation(rows[0]))
    task = Task(inference.call, call, context)
    assert not calls
    other.memory.release()
    gevent.joinall([task.greenlet], 30)
    assert calls and context.memory.size == 4 * 12 * MEGABYTE


def test_what_can_never_fit_is_refused_without_a_wait(rows):
    Request(rows[0], 100)
    refusal = Request(rows[0], 101).task.outcome
    assert isinstance(refusal, OverBudget) and not faults.is_out_of_memory(refusal)


def test_a_request_that_leaves_gives_up_its_place(rows):
    _, leaving, last = Request(rows[0], 60), Request(rows[1], 90), Request(rows[0], 20)
    leaving.has_left = True
    assert not leaving.has_room() and last.has_room()


@pytest.mark.parametrize("other", [0, 1], ids=["one worker", "two workers"])
def test_requests_that_all_need_more_go_on_one_at_a_time(rows, other):
    first, second, third = (Request(rows[row], 30) for row in (0, other, 0))
    newcomer = Request(rows[other], 20)
    for request in (first, second, third):
        request.grow(80)
    assert [each.has_room() for each in (first, second, third, newcomer)].count(True) == 1
    for done, next_one in ((third, first), (first, second)):
        done.memory.release()
        assert next_one.has_room()
    assert newcomer.has_room()


def test_memory_whose_holder_waits_for_a_slot_blocks_only_newcomers(rows):
    queued, running = Request(rows[0], 90), Request(rows[0], 0)
    with queued.memory.idle():
        assert not Request(rows[0], 50).has_room()
        running.grow(50)
        assert running.has_room()


def test_the_calls_of_scripts_wait_only_for_each_other(rows):
    Request(rows[0], 90), Request(rows[1], 90)
    first, second = Request(rows[2], 50), Request(rows[2], 50)
    assert first.has_room() and not second.has_room()
    first.memory.release()
    assert second.has_room()


def test_a_new_worker_clears_what_a_dead_one_left():
    cells = [0] * CELLS_PER_ROW
    dead = Budget(100 * MEGABYTE, cells)
    Request(dead, 100), Request(dead, 100)
    assert Request(Budget(100 * MEGABYTE, cells), 100).has_room()


def test_a_step_whose_charge_does_not_fit_is_run_again_when_there_is_room(rows):
    other, attempts = Request(rows[0], 60), []
    context = RequestContext(60, memory=Reservation(rows[0]))

    def step():
        attempts.append(context.memory.charged)
        for _ in range(50):
            context.charge(MEGABYTE, "an image")
        return "decoded"

    task = Task(Inference(SimpleNamespace(predict=None), Limits()).compute, 0, step, context)
    assert task.outcome is None and rows[0].has_waiters
    other.memory.release()
    gevent.joinall([task.greenlet], 30)
    assert (task.outcome, attempts) == ("decoded", [0, 0]) and context.seconds[QUEUE] > 0


def test_a_models_output_is_counted_even_if_there_is_no_room(rows):
    Request(rows[0], 100)
    RequestContext(60, memory=Reservation(rows[0])).admit_reply(10 * MEGABYTE)
    assert rows[0].used == 140 * MEGABYTE


def filled(used):
    """Read a container of 1000 MB, of which requests may use half."""
    return lambda: Memory(used * MEGABYTE, 1000 * MEGABYTE)


@pytest.mark.parametrize("limit", ["read_container", "read_server"])
def test_requests_share_only_what_the_models_leave(limit):
    budget = Budget(500 * MEGABYTE, **{limit: filled(700)})
    assert [Request(budget, 100).has_room() for _ in range(4)] == [True, True, True, False]
    with pytest.raises(MustWait):
        Reservation(budget).charge(70 * MEGABYTE, "a step")


def test_a_tenth_is_there_however_full_the_container_is():
    budget = Budget(500 * MEGABYTE, read_container=filled(999))
    assert Request(budget, 60).has_room() and Request(budget, 40).has_room()


def test_a_lone_request_is_refused_only_if_the_container_itself_is_full():
    assert Request(Budget(500 * MEGABYTE, read_server=filled(900)), 150).has_room()
    budget = Budget(500 * MEGABYTE, read_container=filled(900))
    refusal = Request(budget, 150).task.outcome
    assert isinstance(refusal, NoMemoryLeft) and "may use only 100.0 MB" in str(refusal)
    assert faults.is_out_of_memory(refusal) and not budget.used  # A multi-model endpoint gives 507.
