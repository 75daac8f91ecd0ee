"""Take memory, slots and descriptors back from stalled clients, when others need them."""

from time import monotonic

from sagemaker_tfs import errors
from sagemaker_tfs.budget import UNCOUNTED
from sagemaker_tfs.transport.http_server import Server

_SHORT_SHARE = 0.25  # of the budget. A single request may well need all the rest.
_PATIENCE_WHEN_SHORT = 3.0
_PATIENCE_WHEN_OUT = 0.25


def free_memory(http: Server) -> None:
    budget = http.budget
    enough = budget.limit * _SHORT_SHARE
    used, now = budget.used, monotonic()
    if used + len(http.connections) * UNCOUNTED <= enough:
        return
    holders = [each for each in http.connections if each.holding.size]
    # The budget leaves small bodies out, but no limit on requests bounds the unfinished ones.
    small = sum([each.holding.size for each in holders if each.holding.size <= UNCOUNTED])
    used += small
    if small <= enough:
        holders = [each for each in holders if each.holding.size > UNCOUNTED]
    for connection in sorted(holders, key=lambda each: each.waiting_since):
        # A reply is counted even if it does not fit, since it exists by then.
        patience = _PATIENCE_WHEN_OUT if used > budget.limit else _PATIENCE_WHEN_SHORT
        if used > enough and connection.is_stalled(now - patience):
            used -= connection.holding.size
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
