"""The budget in a container that models have filled."""

import pytest

from sagemaker_tfs import budget as budgets
from sagemaker_tfs.budget import Budget, Holding, NoMemoryLeft, OverBudget
from sagemaker_tfs.errors import Overloaded
from sagemaker_tfs.models import faults
from sagemaker_tfs.resources import Memory

MEGABYTE = 2**20


class Container:
    """It has 1000 MB, of which requests may use half."""

    def __init__(self, used):
        self.used, self.readings = used, -1
        self.budget = Budget(500 * MEGABYTE, read_memory=self.read)

    def read(self):
        self.readings += 1
        return Memory(self.used * MEGABYTE, 1000 * MEGABYTE)

    def request(self, *steps):
        holding = Holding(self.budget)
        for size in steps:
            holding.charge(size * MEGABYTE, "a step")
            self.used += size
        return holding


@pytest.fixture(autouse=True)
def _every_reading_is_new(monkeypatch):
    monkeypatch.setattr(budgets, "_READING_SECONDS", -1)


def test_a_tenth_is_there_however_full_the_container_is():
    container = Container(used=899)
    container.request(60, 40)
    assert (container.budget.used, container.readings) == (100 * MEGABYTE, 0)


def test_requests_take_half_of_what_the_models_leave():
    container = Container(used=600)
    container.request(100, 90)
    with pytest.raises(Overloaded, match=r"other requests hold 190\.0 MB of the 210\.0 MB"):
        container.request(30)
    assert container.budget.used == 190 * MEGABYTE


def test_charges_that_are_not_yet_allocated_count_too():
    budget = Container(used=700).budget
    for _ in range(3):
        Holding(budget).charge(100 * MEGABYTE, "a reply that waits for a thread")
    with pytest.raises(Overloaded):
        Holding(budget).charge(100 * MEGABYTE, "one more")


def test_a_lone_request_is_told_that_the_container_is_full_until_a_model_leaves():
    container = Container(used=900)
    with pytest.raises(NoMemoryLeft, match=r"may use only 100\.0 MB") as caught:
        container.request(150)
    assert caught.value.status == 413
    assert faults.is_out_of_memory(caught.value)  # so a multi-model endpoint gives 507
    container.used = 600
    assert container.request(150).size == container.budget.used == 150 * MEGABYTE


def test_no_unload_would_help_a_request_beyond_the_limit():
    with pytest.raises(OverBudget) as caught:
        Container(used=0).request(400, 101)
    assert not faults.is_out_of_memory(caught.value)


def test_a_fresh_reading_serves_many_charges(monkeypatch):
    monkeypatch.setattr(budgets, "_READING_SECONDS", 600)
    container = Container(used=100)
    container.request(*[1] * 400)
    assert container.readings == 1
