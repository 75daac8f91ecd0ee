import multiprocessing
import time

from sagemaker_tfs.state.counters import shared_counters
from sagemaker_tfs.state.pins import Pins, Seat

SEAT = Seat(1, 7)
STOP, IS_EVICTED, USES, FAULTS = range(4)


def worker(folder, number=0):
    pins = Pins(folder, 2, 2)
    pins.act_as(number)
    return pins


def test_a_seat_admits_only_its_own_load_and_closes_only_when_unused(tmp_path):
    supervisor, pins = Pins(tmp_path, 2, 2), worker(tmp_path)
    assert not pins.pin(SEAT)
    supervisor.open(SEAT)
    assert not pins.pin(SEAT._replace(serial=6)) and pins.pin(SEAT)
    supervisor.drain(SEAT)
    assert not pins.pin(SEAT) and pins.pin(SEAT, even_if_draining=True)
    pins.unpin(SEAT)
    assert not supervisor.close_if_unused(SEAT)
    worker(tmp_path)  # its successor
    assert supervisor.close_if_unused(SEAT) and not pins.pin(SEAT, even_if_draining=True)


def use(folder):
    pins, cells = worker(folder), shared_counters(folder / "test", 4)
    while not cells[STOP]:
        if pins.pin(SEAT):
            cells[FAULTS] += cells[IS_EVICTED]
            cells[USES] += 1
            pins.unpin(SEAT)


def test_no_request_is_in_a_closed_seat_while_two_processes_race(tmp_path):
    supervisor, cells = Pins(tmp_path, 2, 2), shared_counters(tmp_path / "test", 4)
    process = multiprocessing.get_context("spawn").Process(target=use, args=(tmp_path,))
    process.start()
    closings, deadline = 0, time.monotonic() + 60
    try:
        while min(closings, cells[USES]) < 50_000 and time.monotonic() < deadline:
            supervisor.open(SEAT)
            if supervisor.close_if_unused(SEAT):
                closings += 1
                cells[IS_EVICTED] = 1
                supervisor.last_used(SEAT)
                cells[IS_EVICTED] = 0
    finally:
        cells[STOP] = 1
        process.join()
    assert closings and cells[USES] and not cells[FAULTS]
