"""What the clients send. Every valid body has numbers of its own, so a mix-up shows."""

import gzip
import random
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import orjson

from tests.support.samples import npy

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
_GZIP = {"Content-Encoding": "gzip"}


@dataclass(frozen=True)
class Body:
    kind: str
    data: bytes
    values: np.ndarray | None = None  # None if it must be refused
    refusals: tuple[int, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)


_BAD = (
    Body(JSON, b'{"instances": [[1], 2]}', refusals=(400,)),
    Body(JSON, b"[" * 5000, refusals=(400,)),
    Body(CSV, b"1\nabc", refusals=(400,)),
    Body(NPY, b"\x93NUMPY", refusals=(400,)),
    Body("image/png", b"\x89PNG", refusals=(400, 415)),
    Body("a/b", b"", refusals=(400, 415)),
)


def valid(chance: random.Random, rows: int, only_json: bool) -> Body:
    values = np.random.default_rng(chance.getrandbits(32)).integers(100_000, size=rows) * 10
    kind = JSON if only_json else chance.choice((JSON, CSV, NPY))
    if kind == NPY:
        data = npy(values)
    else:
        text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
        data = b'{"instances":%b}' % text if kind == JSON else text[1:-1].replace(b",", b"\n")
    if chance.random() < 0.1:
        return Body(kind, gzip.compress(data, 1), values, headers=_GZIP)
    return Body(kind, data, values)


def bad(chance: random.Random) -> Body:
    return chance.choice(_BAD)


@cache
def greedy() -> tuple[Body, ...]:
    """Small bodies that would take gigabytes, or minutes."""
    return (
        Body(CSV, gzip.compress(b"1\n" * (1 << 20)) * 200, refusals=(413,), headers=_GZIP),
        Body(CSV, gzip.compress(b"1\n" * (30 << 20)), refusals=(413,), headers=_GZIP),
        Body(NPY, npy(np.empty((1 << 28, 0))), refusals=(400, 413)),
        Body(f"{CSV}; charset=punycode", b"a" * (2 << 20), refusals=(415,)),
    )
