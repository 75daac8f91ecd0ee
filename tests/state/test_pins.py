import multiprocessing
import time

from sagemaker_tfs.state.counters import shared_counters
from sagemaker_tfs.state.pins import Pins, Slot

SLOT = Slot(1, 7)
STOP, IS_EVICTED, USES, FAULTS = range(4)


def worker(folder, number=0):
    pins = Pins(folder, 2)
    pins.act_as(number)
    return pins


def test_a_slot_admits_only_its_own_load_and_closes_only_when_unused(tmp_path):
    supervisor, pins = Pins(tmp_path, 2), worker(tmp_path)
    assert not pins.pin(SLOT)
    supervisor.open(SLOT)
    assert not pins.pin(SLOT._replace(serial=6)) and pins.pin(SLOT)
    supervisor.drain(SLOT)
    assert not pins.pin(SLOT) and pins.pin(SLOT, even_if_draining=True)
    pins.unpin(SLOT)
    assert not supervisor.close_if_unused(SLOT)
    worker(tmp_path)  # its successor
    assert supervisor.close_if_unused(SLOT) and not pins.pin(SLOT, even_if_draining=True)


def test_only_pins_on_earlier_snapshots_hold_up_a_change(tmp_path):
    supervisor, first, second = Pins(tmp_path, 2), worker(tmp_path), worker(tmp_path, 1)
    later = SLOT._replace(serial=9)
    supervisor.open(SLOT)
    assert first.pin(SLOT) and first.pin(SLOT) and second.pin(SLOT)
    assert first.pin(later), "a worker may read the table before the slot is told"
    supervisor.refuse_older(later)
    assert not second.pin(SLOT)
    for pins in (first, second, first):
        assert supervisor.has_older(later)
        pins.unpin(SLOT)
    assert not supervisor.has_older(later) and not supervisor.close_if_unused(later)


def use(folder):
    pins, cells = worker(folder), shared_counters(folder / "test", 4)
    while not cells[STOP]:
        if pins.pin(SLOT):
            cells[FAULTS] += cells[IS_EVICTED]
            cells[USES] += 1
            pins.unpin(SLOT)


def test_no_request_is_in_a_closed_slot_while_two_processes_race(tmp_path):
    supervisor, cells = Pins(tmp_path, 2), shared_counters(tmp_path / "test", 4)
    process = multiprocessing.get_context("spawn").Process(target=use, args=(tmp_path,))
    process.start()
    closings, deadline = 0, time.monotonic() + 60
    try:
        while min(closings, cells[USES]) < 50_000 and time.monotonic() < deadline:
            supervisor.open(SLOT)
            if supervisor.close_if_unused(SLOT):
                closings += 1
                cells[IS_EVICTED] = 1
                supervisor.last_used(SLOT)
                cells[IS_EVICTED] = 0
    finally:
        cells[STOP] = 1
        process.join()
    assert closings and cells[USES] and not cells[FAULTS]
