"""Find out whether batching changes a model's answers.

Copies of one request prove nothing: a model that subtracts the batch's mean answers them the same
whether or not they are merged. So different rows are sent, first one by one and then together.
"""

from collections.abc import Mapping, Sequence

import requests
from prometheus_client.parser import text_string_to_metric_families

from sagemaker_tfs.bench.load import Generator
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.harness.client import Client, Response
from sagemaker_tfs.replay.comparison import Difference, Tolerance, compare

TOO_FEW_ROWS = (
    "it can be checked only on two or more different rows that are each answered alone; "
    "give a file with several rows, or more requests with --also"
)
_CONNECTIONS = 32
_REQUESTS = 128  # in each attempt
_ATTEMPTS = 5


def objection(
    origin: str, headers: Mapping[str, str], rows: Sequence[bytes], tolerance: Tolerance
) -> str | None:
    """Return why batching must not be recommended, if there is a reason. The server must batch."""
    url = f"{origin}/invocations"
    client = Client(url, headers, 1, is_ours=True)
    alone = {row: reply for row in dict.fromkeys(rows) if (reply := client.exchange(row, {})).ok}
    if len(alone) < 2:
        return TOO_FEW_ROWS
    before = _batches(origin)
    for row, first in alone.items():
        if difference := compare(first, client.exchange(row, {}), tolerance).worst:
            return f"the same row gets different answers even alone: {_described(difference)}"
    calls_each_round = _batches(origin) - before
    if not calls_each_round:
        return (
            "the batch_size metric shows no batches, so no merging can be seen. That is so if "
            "a script calls the engine itself, or the signature has state or no batch dimension"
        )
    expected = list(alone.values())
    generator = Generator(url, headers, list(alone))
    rounds, saved_calls = -(-_REQUESTS // len(alone)), 0
    for _ in range(_ATTEMPTS):
        before = _batches(origin)
        if problem := _send_together(generator, rounds, expected, tolerance):
            return problem
        # Each batch that merges n requests saves n - 1 calls. None are counted once the server
        # finds that a signature's outputs cannot be parted, so it must still count afterwards.
        saved_calls += rounds * calls_each_round - ((after := _batches(origin)) - before)
        client.exchange(next(iter(alone)), {})
        if _batches(origin) == after:
            return "the model's outputs do not have a row for each row of its inputs"
        if saved_calls >= max(2 * calls_each_round, _CONNECTIONS):
            break
    else:
        return "too few requests were merged to check their answers"
    if not any(compare(expected[0], other, tolerance).worst for other in expected[1:]):
        return "all rows get the same answer, so mixing them would not show; give rows that differ"
    return None


def _send_together(
    generator: Generator, rounds: int, expected: Sequence[Response], tolerance: Tolerance
) -> str | None:
    # Compared afterwards, so that the requests follow each other closely enough to be merged.
    replies: set[tuple[int, Response]] = set()
    step = generator.for_rounds(_CONNECTIONS, rounds, lambda *reply: replies.add(reply))
    for index, reply in sorted(replies):
        if difference := compare(expected[index], reply, tolerance).worst:
            return f"merged answers differ from separate ones: {_described(difference)}"
    return f"requests failed when sent together, with {step.first_error}" if step.errors else None


def _described(difference: Difference) -> str:
    position = difference.position or "the reply"
    return f"{position} was {difference.expected}, and then {difference.got}"


def _batches(origin: str) -> int:
    with requests.Session() as session:
        session.trust_env = False
        try:
            text = session.get(f"{origin}/metrics", timeout=60).text
        except requests.RequestException as error:
            raise SetupError(f"cannot read the server's metrics: {error}") from None
    return sum(
        int(sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "sagemaker_tfs_batch_size_count"
    )
