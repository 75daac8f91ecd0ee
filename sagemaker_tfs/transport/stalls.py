"""Take memory, slots and descriptors back from stalled clients, when others need them."""

from time import monotonic

from sagemaker_tfs import errors
from sagemaker_tfs.budget import UNCOUNTED
from sagemaker_tfs.transport.http_server import Server

_SMALL_BODIES_SHARE = 0.25  # of the budget
_PATIENCE_WHEN_SHORT = 3.0
_PATIENCE_WHEN_OUT = 0.25


def free_memory(http: Server) -> None:
    budget, now = http.budget, monotonic()
    enough = budget.limit * _SMALL_BODIES_SHARE
    if not budget.has_waiters and len(http.connections) * UNCOUNTED <= enough:
        return
    holders = [each for each in http.connections if each.held_bytes]
    # The budget leaves small bodies out, but no limit on requests bounds the unfinished ones.
    small = sum([each.held_bytes for each in holders if each.held_bytes <= UNCOUNTED])
    for connection in sorted(holders, key=lambda each: each.waiting_since):
        is_small = connection.held_bytes <= UNCOUNTED
        is_needed = small > enough if is_small else budget.has_waiters
        if is_needed and connection.is_stalled(now - _PATIENCE_WHEN_SHORT):
            if is_small:
                small -= connection.held_bytes
            connection.cut(_too_slow("memory"))


def free_slots(http: Server, slots: int) -> None:
    """A streamed reply counts as running, so those that nobody reads may have only half."""
    since = monotonic() - _PATIENCE_WHEN_SHORT
    stalled = [each for each in http.streaming if each.is_stalled(since)]
    stalled.sort(key=lambda each: each.waiting_since, reverse=True)
    for connection in stalled[slots // 2 :]:
        connection.cut(_too_slow("slot"))


def free_descriptors(http: Server) -> None:
    since = monotonic() - _PATIENCE_WHEN_OUT
    for connection in http.connections:
        if connection.is_stalled(since):
            connection.cut(_too_slow("connection"))


def _too_slow(needed: str) -> errors.ServingError:
    return errors.from_status(408, f"the request came too slowly, and others needed its {needed}")
