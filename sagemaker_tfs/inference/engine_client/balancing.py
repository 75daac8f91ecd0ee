"""Pick the least busy engine, counting the requests of every worker."""

from collections.abc import Sequence

from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.table import EngineAddress


class Balancer:
    def __init__(self, in_flight: InFlight) -> None:
        self._in_flight = in_flight
        self._turn = in_flight.worker

    def ranked(self, engines: Sequence[EngineAddress]) -> Sequence[EngineAddress]:
        """Order engines from least to most busy. Equals take turns."""
        if len(engines) < 2:
            return engines
        self._turn = (self._turn + 1) % len(engines)
        in_turn = (*engines[self._turn :], *engines[: self._turn])
        return sorted(in_turn, key=lambda engine: self._in_flight.count(engine.serial))
