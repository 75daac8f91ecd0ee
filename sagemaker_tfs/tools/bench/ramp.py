"""Load one server at rising concurrency."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.bench.load import Generator, Step
from sagemaker_tfs.tools.harness.client import Client

_WARM_UP_CONNECTIONS = 8  # enough to reach several workers and engines


@dataclass(frozen=True)
class Ramp:
    body: bytes
    headers: Mapping[str, str]
    seconds: float  # at each concurrency
    most_connections: int
    p99_ms: float | None

    def run(self, url: str, is_ours: bool, show: Callable[[Step], object]) -> list[Step]:
        """Stop early once requests fail, or once the budget is clearly out of reach."""
        client = Client(url, self.headers, 1, is_ours, is_direct=True)  # the load uses no proxy
        if not (reply := client.exchange(self.body, {})).ok:
            raise SetupError(f"{client.name} answered {reply.status}: {reply.message}")
        generator = Generator(url, self.headers, [self.body])
        generator.for_seconds(min(_WARM_UP_CONNECTIONS, self.most_connections), self.seconds / 3)
        steps: list[Step] = []
        for connections in doublings(self.most_connections):
            steps.append(step := generator.for_seconds(connections, self.seconds))
            show(step)
            if step.errors or (len(steps) > 1 and not any(map(self.allows, steps[-2:]))):
                break
        return steps

    def allows(self, step: Step) -> bool:
        p99 = step.latencies.milliseconds(99)
        return p99 is not None and not step.errors and (self.p99_ms is None or p99 <= self.p99_ms)

    def best(self, steps: Iterable[Step]) -> Step | None:
        return max(filter(self.allows, steps), key=lambda step: step.rate, default=None)


def doublings(most: int) -> list[int]:
    return sorted({most, *(1 << power for power in range(most.bit_length()))})
