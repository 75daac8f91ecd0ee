"""Time passes here only when a test says so."""

from time import monotonic

import gevent
import pytest
from gevent.event import Event

from sagemaker_tfs import errors
from sagemaker_tfs.frontend.admission import Gate
from sagemaker_tfs.inference.context import QUEUE, RequestContext
from sagemaker_tfs.settings import OVERCOMMIT
from tests.support.loop import Task, settle


class Client(Task):
    """A request that runs until it is let go."""

    def __init__(self, gate, timeout=100, goes_on=False, work=None, model=""):
        self.has_left = self.has_started = False
        self.context = RequestContext(timeout, client_has_gone=lambda: self.has_left)
        self.context.queue = model
        self.go, self.goes_on, self.end_work = Event(), goes_on, None
        super().__init__(gate.run, self.context, work or self.work, self)

    def work(self, _):
        self.has_started = True
        try:
            self.go.wait()
        except BaseException:
            self.end_work = self.context.retain() if self.goes_on else None
            raise
        return "done"

    def finish(self):
        self.go.set()
        settle()


@pytest.fixture
def gate():
    gate = Gate(1, 2, "THE_VARIABLE")
    yield gate
    gate.interrupt()
    settle()
    assert gate.is_idle and gate.running == 0


def after(gate, seconds):
    gevent.get_hub().loop.run_callback(gate.sweep, monotonic() + seconds)
    settle()


def test_slots_pass_on_in_order_and_the_rest_are_refused(gate):
    first, second, third, fourth = (Client(gate) for _ in range(4))
    assert isinstance(fourth.outcome, errors.Overloaded)
    first.finish()
    assert (first.outcome, second.has_started, third.has_started) == ("done", True, False)


def test_a_deadline_ends_running_and_waiting_requests(gate):
    running, waiting, patient = Client(gate, 50), Client(gate, 50), Client(gate, 500)
    after(gate, 60)
    for client in (running, waiting):
        assert str(client.outcome) == "no answer within the deadline of 50 s (THE_VARIABLE)"
        assert client.outcome.status == 504 and client.context.is_abandoned
    assert not waiting.has_started and patient.has_started
    assert waiting.context.seconds[QUEUE] > 0


def test_a_request_that_has_expired_never_starts(gate):
    client = Client(gate, 0)
    assert client.outcome.status == 504 and not client.has_started


def test_a_client_that_leaves_frees_its_place(gate):
    running, waiting, staying = (Client(gate) for _ in range(3))
    running.has_left = waiting.has_left = True
    after(gate, 1)
    assert running.outcome.status == waiting.outcome.status == 499
    assert not waiting.has_started and staying.has_started


def test_work_that_goes_on_keeps_its_slot(gate):
    first, second = Client(gate, 50, goes_on=True), Client(gate, 500)
    after(gate, 60)
    assert first.outcome.status == 504 and not second.has_started
    first.end_work()
    settle()
    assert second.has_started


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_a_model_that_holds_every_slot_keeps_no_other_waiting(gate, is_abandoned):
    slow = [Client(gate, goes_on=is_abandoned, model="slow") for _ in range(4)]
    slow[0].has_left = is_abandoned
    after(gate, 1)
    assert isinstance(slow[3].outcome, errors.Overloaded) and not slow[1].has_started
    first, second, third = (Client(gate, model="quick") for _ in range(3))
    assert first.has_started and second.outcome is None
    assert isinstance(third.outcome, errors.Overloaded), "it has had its half of the queue"
    first.finish()
    assert second.has_started and not slow[1].has_started
    if is_abandoned:
        gate.interrupt()
        settle()
        slow[0].end_work()


def test_two_busy_models_come_to_equal_shares():
    gate = Gate(4, 8, "")
    old, new = ([Client(gate, model=model) for _ in range(6)] for model in ("old", "new"))
    assert [client.has_started for client in new].count(True) == 2
    old[0].finish(), old[1].finish()
    assert not old[4].has_started and gate.running == 4
    old[2].finish()
    assert old[4].has_started and not new[2].has_started


def test_all_models_together_are_bounded(gate):
    clients = [Client(gate, model=str(number)) for number in range(20)]
    assert [client.has_started for client in clients].count(True) == OVERCOMMIT
    assert [client.outcome for client in clients].count(None) == 3 * OVERCOMMIT


def test_a_steps_own_time_limit_keeps_its_words(gate):
    def load(_):
        raise errors.DeadlineExceeded("did not load within 6 s")

    assert str(Client(gate, 3600, work=load).outcome) == "did not load within 6 s"


def test_a_request_that_stands_aside_holds_no_slot_and_returns_first(gate):
    loaded = Event()

    def cold(client):
        client.context.without_slot(loaded.wait)
        return client.work(client)

    first, second, third = Client(gate, work=cold), Client(gate), Client(gate)
    assert second.has_started
    before = first.context.seconds[QUEUE]
    loaded.set()
    settle()
    assert not first.has_started
    second.finish()
    assert first.has_started and not third.has_started
    assert first.context.seconds[QUEUE] > before


def test_requests_that_return_from_a_load_take_no_others_place_in_the_queue(gate):
    loaded = Event()
    cold = [Client(gate, work=lambda c: c.context.without_slot(loaded.wait)) for _ in range(3)]
    running = Client(gate)
    loaded.set()
    settle()
    warm = [Client(gate) for _ in range(3)]
    assert [client.outcome for client in (*cold, *warm[:2])] == [None] * 5
    assert isinstance(warm[2].outcome, errors.Overloaded)
    running.finish()
    assert warm[0].has_started and Client(gate).outcome is None
    assert isinstance(Client(gate).outcome, errors.Overloaded)


def test_standing_aside_is_bounded_and_loses_no_slot(gate):
    clients = [Client(gate, 50, work=lambda c: c.context.without_slot(c.go.wait)) for _ in range(4)]
    assert [client.outcome for client in clients[:3]] == [None] * 3
    assert isinstance(clients[3].outcome, errors.Overloaded)
    other = Client(gate, 500)
    after(gate, 60)
    assert other.has_started and gate.running == 1


def test_a_stop_answers_every_request(gate):
    clients = [Client(gate) for _ in range(3)]
    gate.closes_at = 0
    gate.interrupt()
    assert [client.outcome.status for client in [Client(gate), *clients]] == [503] * 4
