"""Find out whether batching changes a model's answers.

Copies of one request prove nothing: a model that subtracts the batch's mean answers them the same
whether or not they are merged. So different rows are sent, first one by one and then together.
Rows of different shapes are merged only with their own copies, so the metrics must also show
batches that are too large to have held only copies.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import requests
from prometheus_client.parser import text_string_to_metric_families

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.bench.agreement import described
from sagemaker_tfs.tools.bench.load import Generator
from sagemaker_tfs.tools.harness.client import Client, Response
from sagemaker_tfs.tools.replay.comparison import Tolerance, compare

TOO_FEW_ROWS = (
    "it can be checked only on two or more different rows that are each answered alone; "
    "give a file with several rows, or more requests with --also"
)
_CONNECTIONS = 32
_REQUESTS = 128  # among which every row is sent
_COPIES = 2  # of each row in a burst. The first request finds the engine idle, and runs alone.
_BURSTS = 100
_MIXED_BATCHES = 3
_Batches = Counter[tuple[str, float]]  # by model, and by the most rows that they had


def objection(
    origin: str, headers: Mapping[str, str], rows: Sequence[bytes], tolerance: Tolerance
) -> str | None:
    """Return why batching must not be recommended, if there is a reason. The server must batch."""
    url = f"{origin}/invocations"
    headers = {**headers, "X-Request-Id": "bench"}  # so that [traffic] picks one version for all
    client = Client(url, headers, 1, is_ours=True)
    alone = {row: reply for row in dict.fromkeys(rows) if (reply := client.exchange(row, {})).ok}
    if len(alone) < 2:
        return TOO_FEW_ROWS
    before = _batches(origin)
    for row, first in alone.items():
        if difference := compare(first, client.exchange(row, {}), tolerance).worst:
            return f"the same row gets different answers even alone: {described(difference)}"
    # A script may call several models, and make several rows of one.
    most_rows = dict(sorted(_batches(origin) - before))
    if not most_rows:
        return (
            "the batch_size metric shows no batches, so no merging can be seen. That is so if "
            "the signature has state or no batch dimension, or if the engine does the batching"
        )

    def send_together(bodies: Sequence[bytes], rounds: int) -> str | None:
        expected = [alone[body] for body in bodies]
        return _send_together(Generator(url, headers, bodies), rounds, expected, tolerance)

    if problem := send_together(list(alone), math.ceil(_REQUESTS / len(alone))):
        return problem
    if len(distinct := _with_different_answers(alone, tolerance)) < 2:
        return "all rows get the same answer, so mixing them would not show; give rows that differ"
    before = _batches(origin)
    for _ in range(_BURSTS):
        if problem := send_together(distinct, _COPIES):
            return problem
        mixed: Counter[str] = Counter()
        for (model, size), count in (_batches(origin) - before).items():
            if size > _COPIES * most_rows.get(model, math.inf):
                mixed[model] += count
        if all(mixed[model] >= _MIXED_BATCHES for model in most_rows):
            return None
    return (
        "too few different requests were merged to check their answers. Only rows of one shape "
        "are merged, so give more of those with --also"
    )


def _with_different_answers(alone: Mapping[bytes, Response], tolerance: Tolerance) -> list[bytes]:
    found: list[bytes] = []
    for row, reply in alone.items():
        has_room = len(found) < _CONNECTIONS // _COPIES
        if has_room and all(compare(alone[other], reply, tolerance).worst for other in found):
            found.append(row)
    return found


def _send_together(
    generator: Generator, rounds: int, expected: Sequence[Response], tolerance: Tolerance
) -> str | None:
    # Replies are compared afterwards, so that requests follow closely enough to be merged.
    replies: set[tuple[int, Response]] = set()
    connections = min(rounds * len(expected), _CONNECTIONS)
    step = generator.for_rounds(connections, rounds, lambda *reply: replies.add(reply))
    for index, reply in sorted(replies):
        if difference := compare(expected[index], reply, tolerance).worst:
            return f"merged answers differ from separate ones: {described(difference)}"
    return f"requests failed when sent together, with {step.first_error}" if step.errors else None


def _batches(origin: str) -> _Batches:
    with requests.Session() as session:
        session.trust_env = False
        try:
            text = session.get(f"{origin}/metrics", timeout=60).text
        except requests.RequestException as error:
            raise SetupError(f"cannot read the server's metrics: {error}") from None
    found: _Batches = Counter()
    smaller: Counter[str] = Counter()  # each bucket includes those before it
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name == "sagemaker_tfs_batch_size_bucket":
                model = sample.labels["model"]
                found[model, float(sample.labels["le"])] = int(sample.value) - smaller[model]
                smaller[model] = int(sample.value)
    return found
