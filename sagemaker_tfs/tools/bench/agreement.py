"""Find out whether another engine gives the default engine's answers."""

from collections.abc import Iterable, Mapping

from sagemaker_tfs.tools.harness.client import Client, Response
from sagemaker_tfs.tools.replay.comparison import Difference, Tolerance, compare

Answers = dict[bytes, Response]


def answers(origin: str, headers: Mapping[str, str], bodies: Iterable[bytes]) -> Answers:
    headers = {**headers, "X-Request-Id": "bench"}  # so that [traffic] picks one version for all
    client = Client(f"{origin}/invocations", headers, 1, is_ours=True)
    return {body: client.exchange(body, {}) for body in dict.fromkeys(bodies)}


def objection(expected: Answers, got: Answers, tolerance: Tolerance) -> str | None:
    for body, first in expected.items():
        if first.ok and not got[body].ok:
            return f"it refuses a request that the default engine answers: {got[body].message}"
        if got[body].ok and not first.ok:
            return f"it answers a request that the default engine refuses: {first.message}"
        if first.ok and (difference := compare(first, got[body], tolerance).worst):
            return f"its answers differ from the default engine's: {described(difference)}"
    return None


def described(difference: Difference) -> str:
    position = difference.position or "the reply"
    return f"{position} was {difference.expected}, and then {difference.got}"
