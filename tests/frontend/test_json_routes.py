"""TF Serving's JSON means the same on /invocations and on its own route.

The model echoes its input, so the right answers are worked out here, without our decoder.
"""

import base64
import json
import math
import random
import struct
from collections import Counter

import pytest

from tests.support.replay import same
from tests.support.servers import MODELS, Server

PATHS = ("/invocations", "/v1/models/echo:predict")
LEAVES = {
    "float32": [0, -7, 0.1, 2.5e-7, 1e39, -1e-50, 2**24 + 1, 2**63, math.nan, -math.inf],
    "float64": [3, 0.1, 1e308, 5e-324, 2**53 + 1, math.nan, math.inf],
    "int32": [0, -1, 2**31 - 1, -(2**31)],
    "uint8": [0, 44, 255],
    "uint64": [0, 2**53 + 1, 2**64 - 1],
    "bool": [True, False],
    "string": ["", "12:00", 'a"]\\', "é\U0001f600", {"b64": "aGk="}],
    "bytes": ["", "é", {"b64": "/w=="}],
}
# None of these is another spelling of a right value, which only /invocations would take.
STRAYS = [None, "true", -1, 300, 2**31, 1.5, "1", [], [2], {"b64": "!"}]


@pytest.fixture(scope="module")
def server():
    with Server(MODELS / "echo").ready() as server:
        yield server


def replies(server, text):
    return [server.invoke(text.encode(), path=path) for path in PATHS]


class RefusedError(Exception):
    pass


def echoed(value, name):
    """Return the shape and the echo of a value."""
    if type(value) is not list:
        return (), echoed_leaf(value, name)
    items = [echoed(item, name) for item in value]
    if len(shapes := {shape for shape, _ in items}) > 1:
        raise RefusedError
    return (len(value), *next(iter(shapes), ())), [echo for _, echo in items]


def echoed_leaf(value, name):
    if name == "float64" and type(value) in (int, float):
        return float(value)
    if name == "float32" and type(value) in (int, float):
        return (
            value * math.inf
            if abs(value) > 3.5e38
            else struct.unpack("f", struct.pack("f", value))[0]
        )
    ranges = {"int32": range(-(2**31), 2**31), "uint8": range(256), "uint64": range(2**64)}
    if type(value) is int and value in ranges.get(name, ()):
        return value
    if name == "bool" and type(value) is bool:
        return value
    if name in ("string", "bytes") and type(value) in (str, dict) and value != {"b64": "!"}:
        data = value.encode() if type(value) is str else base64.b64decode(value["b64"])
        return data.decode() if name == "string" else {"b64": base64.b64encode(data).decode()}
    raise RefusedError


def drawn(chance, name, shape, stray_rate):
    if chance.random() < stray_rate:
        return chance.choice(STRAYS)
    if not shape:
        return chance.choice(LEAVES[name])
    return [drawn(chance, name, shape[1:], stray_rate) for _ in range(shape[0])]


def test_the_two_routes_give_the_right_answers(server):
    chance, counts = random.Random(0), Counter()
    for _ in range(300):
        name, key = chance.choice(list(LEAVES)), chance.choice(["instances", "inputs"])
        shape = [chance.choice([0, 1, 1, 2, 2, 3, 3]) for _ in range(chance.randint(0, 3))]
        value = drawn(chance, name, shape, chance.choice([0, 0, 0.3]))
        members = [("signature_name", name), (key, value)]
        members += chance.choice([[], [], [(key, [1])], [("signature_name", "int64")]])
        members += chance.choice([[], [], [("padding", " " * 40_000)]])
        text = "{" + ", ".join(f'"{k}": {json.dumps(v)}' for k, v in members) + "}"
        try:
            if key == "instances" and (type(value) is not list or not value):
                raise RefusedError
            expected = {"outputs" if key == "inputs" else "predictions": echoed(value, name)[1]}
        except RefusedError:
            expected = None
        for reply in replies(server, text):
            assert reply.status_code == (200 if expected else 400), (text[:300], reply.text)
            assert not expected or same(reply.json(), expected), (text[:300], reply.text)
        counts[name if expected else "refused"] += 1
    assert counts.pop("refused") >= 40
    assert counts.total() >= 150 and min(counts[name] for name in LEAVES) >= 10


@pytest.mark.parametrize("padding", [0, 40_000, 1_100_000])
@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ('"signature_name": "uint8", "signature_name": "float32", "inputs": [300]', None),
        ('"signature_name": "uint8", "signature_n\\u0061me": "int32", "inputs": [300]', None),
        ('"signature_name": "uint8", "inputs": [300], "inputs": [1]', None),
        ('"signature_name": "int32", "signature_name": "uint8", "inputs": [300]', [300]),
        ('"inputs": {"x": [1], "x": [2]}', [1.0]),
        ('"instances": [{"x": 1, "x": 2}, {"x": 3}]', [1.0, 3.0]),
    ],
)
def test_a_repeated_key_means_its_first_value(server, members, expected, padding):
    for reply in replies(server, "{" + members[:-1] + " " * padding + members[-1] + "}"):
        if expected is None:
            assert reply.status_code == 400 and "300 is out of range" in reply.json()["error"]
        else:
            assert same(list(reply.json().values()), [expected])


@pytest.mark.parametrize("padding", [0, 40_000])
@pytest.mark.parametrize(
    ("template", "added"),
    [('{"inputs": %s}', 0), ('{"instances": %s}', 0), ('{"instances": [{"x": %s}]}', 1)],
)
def test_no_route_takes_more_than_32_dimensions(server, template, added, padding):
    def nested(lists):
        return "[" * lists + "1.0" + " " * padding + "]" * lists

    for reply in replies(server, template % nested(32 - added)):
        assert list(reply.json().values()) == [json.loads(nested(32))]
    for reply in replies(server, template % nested(33 - added)):
        assert reply.status_code == 400 and "at most 32" in reply.json()["error"]
