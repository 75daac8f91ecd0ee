"""What reading JSON charges, against what it takes, and that it stops when it is told to."""

import json
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest

from sagemaker_tfs.errors import Cancelled, TooLarge
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.formats.json import body as json_body
from sagemaker_tfs.formats.json import compiled, document, numbers, syntax, tables, writer
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json.tensors import to_bytes
from sagemaker_tfs.formats.options import ModelOptions, TableOptions
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import Ragged
from tests.support.samples import signature

SIZE, PIECE = 60_000, 1024
ONE_PIECE = 160_000  # the work on one piece is not charged: the number of threads bounds it


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Tracing allocations is slow, so everything is scaled down."""
    monkeypatch.setattr(document, "LONG_BYTES", PIECE)
    monkeypatch.setattr(document, "_LINES_AT_ONCE", 2 * PIECE)
    monkeypatch.setattr(numbers, "PIECE_BYTES", 4 * PIECE)
    monkeypatch.setattr(syntax, "_FIRST_SCAN", PIECE)
    monkeypatch.setattr(syntax, "_LARGEST_SCAN", 2 * PIECE)


class Recorder:
    def __init__(self, limit=2**40, checks=2**40):
        self.held = self.peak = 0
        self.limit, self.checks = limit, checks

    def charge(self, size, what):
        if self.held + size > self.limit:
            raise TooLarge(what)
        self.held += size
        self.peak = max(self.peak, self.held)

    def refund(self, size):
        self.held -= size
        assert self.held >= 0

    def check(self):
        self.checks -= 1
        if self.checks < 0:
            raise Cancelled("gone")


def many(item, size=SIZE):
    return "[" + ",".join([item] * (size // (len(item) + 1))) + "]"


def rows(item):
    return f'{{"instances": {many(item)}}}'


def members(item):
    """Lists that are too short to be left as text."""
    return '{"inputs": {"x": 1, ' + ",".join(f'"{n}": {many(item, 1000)}' for n in range(50)) + "}}"


def wide_object(item):
    return '{"inputs": {"x": 1, ' + ",".join(f'"{n}":{item}' for n in range(6000)) + "}}"


def loosely(body, model):
    return tables.decode(json_body.read(body), model, body)


def strictly(body, model):
    return tfs_json.decode(json_body.read(body).document, model, body.limits)


def keeping(body, model):
    return loosely(replace(body, options=ModelOptions(table=TableOptions(keep=("id",)))), model)


CASES = {
    "digits": (lambda: rows("1"), "float64", loosely),
    "wide rows": (lambda: rows(many("1", 200)), "float64", loosely),
    "empty lists": (lambda: rows("[]"), "float32", loosely),
    "short strings": (lambda: rows('"ab"'), "string", loosely),
    "a string in each row": (lambda: rows('["ab"]'), "string", loosely),
    "long rows of strings": (lambda: rows(many('"ab"', 1500)), "string", loosely),
    "records": (lambda: rows('{"x":"ab"}'), "string", loosely),
    "records, strictly": (lambda: rows('{"x":"ab"}'), "string", strictly),
    "kept cells": (lambda: rows('{"x":1,"id":[[],{},[]]}'), "float32", keeping),
    "uneven rows": (lambda: rows("[1,2],[]"), "float64", loosely),
    "one uneven row": (lambda: f'{{"instances": [[[1]], {many("[]")}]}}', "float64", loosely),
    "members of []": (lambda: members("[]"), "float32", strictly),
    "members of {}": (lambda: members("{}"), "float32", strictly),
    "members of records": (lambda: members('{"a":0.5}'), "float32", strictly),
    "members of strings": (lambda: members('"ab"'), "float32", strictly),
    "a wide object": (lambda: wide_object("{}"), "float32", strictly),
    "a wide object with a repeat": (lambda: wide_object('{"a":1,"a":2}'), "float32", strictly),
    "a long string": (lambda: json.dumps({"inputs": "a" * 4 * SIZE}), "string", loosely),
    "base64": (lambda: json.dumps({"inputs": {"b64": "a" * 4 * SIZE}}), "string", loosely),
    "an emoji": (lambda: json.dumps({"inputs": "a" * 2 * SIZE + "\U0001f600"}), "string", loosely),
    "lines": (lambda: "1\n" * (SIZE // 2), "float64", loosely),
    "values side by side": (lambda: '{"x":1}' * (SIZE // 7), "float32", loosely),
    "values after spaces": (lambda: "0.5 " * (SIZE // 8), "float32", loosely),
}


def read(case, meter):
    """Return the peak of memory."""
    text, dtype, decode = CASES[case]
    body, model = Body(text().encode(), meter=meter), signature(x=(dtype, (-1, -1, -1)))
    tracemalloc.start()
    try:
        with suppress(*(() if meter.limit == 2**40 else (TooLarge,))):
            decode(body, model)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", CASES)
def test_the_charge_is_near_the_peak(case):
    peak = read(case, meter := Recorder())
    if case in ("a long string", "base64", "an emoji"):
        peak -= 11 * len(CASES[case][0]())  # orjson reserves this for values, and never touches it
    assert peak - ONE_PIECE <= meter.peak <= 6 * peak


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_comes_before_the_memory_is_spent(case):
    assert read(case, Recorder(limit=80_000)) <= 80_000 + ONE_PIECE


@pytest.mark.parametrize("item", ["1", many("1", 200), '"ab"', '{"x": 1}'], ids=lambda i: i[:4])
def test_parsing_and_decoding_stop_when_nobody_waits(item, monkeypatch):
    monkeypatch.setattr(compiled, "read_into", compiled.decline)  # which is one quick step
    model = signature(x=("string" if item == '"ab"' else "float32", None))
    steps = 5 if '"' in item else 0  # finding the end of a list of numbers takes only one
    with pytest.raises(Cancelled):
        json_body.read(Body(rows(item).encode(), meter=Recorder(checks=steps)))
    request = json_body.read(body := Body(rows(item).encode(), meter=(meter := Recorder())))
    meter.checks = 5
    with pytest.raises(Cancelled):
        tables.decode(request, model, body)


@pytest.mark.parametrize("encode", [writer.encode, writer.encode_lines])
@pytest.mark.parametrize(
    "arrays",
    [
        {"y": np.zeros((1000, 1000))},
        {"y": np.zeros((1000, 1000)), "z": np.zeros(1000)},
        {"y": dtypes.strings([b"a"] * 20_000)},
        {"y": Ragged.from_lengths(np.zeros(20_000), [1] * 20_000)},
    ],
)
def test_writing_stops_when_nobody_waits(encode, arrays):
    with pytest.raises(Cancelled):
        encode(Answer("rows", arrays, Recorder(checks=2)), None)


def test_a_long_text_leaves_no_memory_in_the_parser():
    text, process = b"[%b1]" % (b"1," * 8_000_000), psutil.Process()
    before = process.memory_info().rss
    assert numbers.read_numbers(text, dtypes.of(np.ones(1))).size == 8_000_001
    assert process.memory_info().rss - before < 4 * len(text)


def test_spaces_in_base64_take_no_memory():
    text = "QU JD\r\n" * 100_000
    tracemalloc.start()
    try:
        decoded, peak = to_bytes({"b64": text}, "x"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert decoded == b"ABC" * 100_000
    assert peak < 3 * len(text)


def test_a_string_of_escaped_quotes_can_be_stopped():
    value = '"\\' * 5000
    body = json.dumps(value).encode()
    assert document.parse(body, 64) == value
    with pytest.raises(Cancelled):
        document.parse(body, 64, Recorder(checks=100))


def test_objects_inside_objects_are_not_read_a_member_at_a_time():
    value = {str(outer): {str(inner): [""] for inner in range(100)} for outer in range(100)}
    assert document.parse(json.dumps(value).encode(), 64, Recorder(checks=5000)) == value
