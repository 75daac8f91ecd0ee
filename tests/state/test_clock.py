from types import SimpleNamespace

from sagemaker_tfs.state.clock import RunningClock


def test_only_time_in_which_the_clock_was_read_counts():
    real = SimpleNamespace(now=100)
    clock = RunningClock(1, lambda: real.now)
    for real.now, running in ((101, 101), (167, 101), (168, 102), (200, 102), (201, 103)):
        assert clock.now() == running
    assert [clock.since(moment) for moment in (100, 130, 167, 200, 201)] == [3, 2, 2, 1, 0]
    assert [clock.paused_since(moment) for moment in (100, 130, 200)] == [98, 69, 0]
