"""The C reader agrees with Python's own parser, bit for bit, or declines."""

import json
import random
from decimal import Decimal

import numpy as np
import pytest

from sagemaker_tfs.formats.json import _numbers, compiled

TYPES = ["float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"]


def read(text, dtype="float32", slots=None):
    """Digits round the text, and guards round the array, show a step outside either."""
    body = b"[9" + text.encode("latin-1") + b"99999999]"
    guarded = np.full((text.count(",") + 1 if slots is None else slots) + 2, 77, dtype)
    shape = _numbers.read_into(guarded[1:-1], guarded.dtype.kind, body, 2, 2 + len(text))
    assert guarded[0] == guarded[-1] == 77
    return guarded[1:-1].reshape(shape) if shape else None


def check(text, dtype):
    """Return whether it was read."""
    if (found := read(text, dtype)) is not None:
        with np.errstate(over="ignore"):
            values = json.loads(text)
            expected = np.array(values, float if found.dtype.kind == "f" else object).astype(dtype)
        assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes()), text
        assert found.dtype.kind == "f" or not set(text) & set(".eE"), text
    return found is not None


@pytest.mark.parametrize(
    "text",
    [
        *("[]", "[[]]", "[[],[]]", "[[1],[]]", "[1,]", "[,1]", "[1 2]", "[[1][2]]", "[1]]", "[[1]"),
        *("[[1],2]", "[1,[2]]", "[[1,2],[3]]", "[[1],[2,3]]", "[[1],[[2]]]", "[1],[2]", "1]", "]"),
        *("[01]", "[-]", "[+1]", "[.5]", "[1.]", "[1e]", "[1e+]", "[1.e1]", "[0x1]", "[1_0]"),
        *("[NaN]", "[Infinity]", "[true]", "[null]", '["1"]', "[1\f]", "[1\0]", "[1.5\xb5]", ""),
        *("[-0]", "[1e999]", "[1e99999999999999999999]", "[" * 33 + "1" + "]" * 33, "[1] "),
    ],
)
def test_declines(text):
    assert read(text) is None and read(text, "int64") is None


def test_fills_the_array_exactly():
    assert read("[1,2,3]", slots=2) is None and read("[1,2,3]", slots=4) is None
    assert read("[1]", slots=0) is None and read("[1]", "float16") is None
    assert read("[ [ 1 ,\n2 ] ,\t[3,4\r] ]").tolist() == [[1, 2], [3, 4]]
    assert read("[" * 32 + "1" + "]" * 32).shape == (1,) * 32


@pytest.mark.parametrize("dtype", TYPES[2:])
def test_integers_at_their_bounds(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    for value in (low - 1, low, 0, high, high + 1, 10**18 - 1, 10**18, 2**64 + 5, -(2**64) - 5):
        assert check(f"[{value}]", dtype) == (low <= value <= high and abs(value) < 10**18)
    assert not check("[1.0]", dtype) and not check("[1e2]", dtype)


def test_floats_as_programs_write_them_are_read():
    values = np.random.default_rng(0).normal(size=2000) * np.logspace(-45, 40, 2000)
    for form in ("{!r}", "{:.6E}", "{:.25e}", "{:.20f}", "{:.4f}"):
        assert check(f"[{', '.join(map(form.format, values.tolist()))}]", "float32")
    assert check("[-0.0, 0.0, 0e0, 16777217, 0.1, 1e22, 123456.789]", "float64")
    assert check("[-0.0, 0.0, 0e0, 16777217, 16777219, 3.5e38, -1e-60]", "float32")


def test_halfway_between_two_floats_is_never_rounded_the_wrong_way():
    bits = np.random.default_rng(1).integers(0, 0x7F7FFFFF, 1500, np.uint32)
    pairs = zip(bits.view(np.float32).tolist(), (bits + 1).view(np.float32).tolist(), strict=True)
    results = [
        check(f"[{Decimal((low + high) / 2) * (1 + Decimal(nudge) / 10**16):.{digits}e}]", "f4")
        for low, high in pairs
        for nudge, digits in ((0, 16), (0, 30), (1, 17), (-1, 17), (9, 16), (-12, 18), (0, 14))
    ]
    assert any(results) and not all(results)


def test_doubles_of_seventeen_digits_are_read_exactly():
    chance = random.Random(4)
    texts = [f"{chance.randrange(-(10**17) + 1, 10**17)}e-{n % 28}" for n in range(50_000)]
    ties = [f"{2**53 + n}" for n in range(8)] + [f"{2**52 + n}.5" for n in range(8)]
    assert check(f"[{','.join(texts + ties)},1e-27,99999999999999999]", "float64")
    for text in ("1e-28", "0e-25", "9007199254740993.0000001", "9007199254740993e1"):
        assert not check(f"[{text}]", "float64")


def test_damaged_text():
    chance, taken = random.Random(2), 0
    for _ in range(20_000):
        shape = [chance.randint(1, 3) for _ in range(chance.randint(1, 3))]
        numbers = [
            round(chance.uniform(-300, 300), chance.choice([None, None, 2, 9, 17]))
            for _ in range(np.prod(shape))
        ]
        text = list(json.dumps(np.array(numbers, object).reshape(shape).tolist()))
        for _ in range(chance.randint(0, 2)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.randint(0, 1)] = chance.choice(["", *"[],0 9.-eE+:/"])
        taken += check("".join(text), chance.choice(["float32", chance.choice(TYPES)]))
    assert taken > 3000


def test_python_surveys_alike():
    chance = random.Random(3)
    for _ in range(500):
        weights = [chance.randint(1, 3000) for _ in range(4)] + [1] * 3
        text = bytes(chance.choices(b'[],1"{}', weights, k=chance.randint(0, 2000)))
        span = sorted(chance.choices(range(len(text) + 1), k=2))
        assert _numbers.survey(text, *span) == compiled.survey_in_python(text, *span)
