import io

import numpy as np
import pytest

from sagemaker_tfs.tools.harness.client import Response
from sagemaker_tfs.tools.replay.comparison import Tolerance, compare

JSON, LINES, CSV = "application/json", "application/jsonlines", "text/csv"
NPY, NPZ = "application/x-npy", "application/x-npz"
BIG = 2**53


def outcome(kind, expected, got, **tolerance):
    sides = (Response(200, as_bytes(body), kind) for body in (expected, got))
    return compare(*sides, Tolerance(**tolerance))


def as_bytes(value):
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    stream = io.BytesIO()
    np.savez(stream, **value) if isinstance(value, dict) else np.save(stream, value)
    return stream.getvalue()


@pytest.mark.parametrize(
    "kind, expected, got",
    [
        (JSON, '{\n  "a": [0.333333343], "b": "é"\n}', '{"b":"\\u00e9","a":[0.33333334]}'),
        (JSON, "[1, 1.0, 0.99999994, -0.0, 1e-9]", "[1.0, 1, 1, 0, 2e-9]"),
        (JSON, "[NaN, Infinity, -Infinity, null]", "[NaN,Infinity,-Infinity,null]"),
        (JSON, f"[{2**64 + 1}]", f"[ {2**64 + 1} ]"),
        (JSON, "not JSON", "not JSON"),
        ("*/*", '{\n  "a": [0.333333343]\n}', '{"a":[0.33333334]}'),
        (LINES, '{"a": 0.333333343}\r\n[1]', '{"a":0.33333334}\n[1]\n'),
        (CSV, '0.333333343,"a b",007,nan,1e-05\r\n', "0.33333334,a b,007,NaN,0.00001"),
        (CSV, "0.333333343\t1\n", "0.33333334\t1\n"),
        (NPY, np.float32([1 / 3, np.nan, np.inf]), np.float64([1 / 3, np.nan, np.inf])),
        (NPY, np.int32([[1, 2], [3, 4]]), np.asfortranarray(np.uint64([[1, 2], [3, 4]]))),
        (
            NPZ,
            {"a": np.array(["x"]), "b": np.ones(0)},
            {"b": np.ones(0), "a": np.array(["x"], "U9")},
        ),
        ("image/png", b"\x89\x00", b"\x89\x00"),
    ],
)
def test_the_same_answer_in_another_spelling(kind, expected, got):
    assert outcome(kind, expected, got).worst is None
    assert outcome(kind, got, expected).worst is None


@pytest.mark.parametrize(
    "kind, expected, got, position",
    [
        (JSON, '{"p": [[0.5, 0.25]]}', '{"p": [[0.5, 0.2501]]}', "p[0][1]"),
        (JSON, "[NaN]", "[0.5]", "[0]"),
        (JSON, "[NaN]", "[null]", "[0]"),
        (JSON, "[NaN]", "[Infinity]", "[0]"),
        (JSON, "[Infinity]", "[3e38]", "[0]"),
        (JSON, "[Infinity]", "[-Infinity]", "[0]"),
        (JSON, f"[{BIG}]", f"[{BIG + 1}]", "[0]"),
        (JSON, f"[{BIG}.0]", f"[{BIG + 1}]", "[0]"),
        (JSON, f"[{2**64}]", f"[{2**64 + 1}]", "[0]"),
        (JSON, "[12345678]", "[12345679]", "[0]"),
        (JSON, "[true]", "[1]", "[0]"),
        (JSON, '["1"]', "[1]", "[0]"),
        (JSON, '["007"]', '["7"]', "[0]"),
        (JSON, "[[1], [1]]", "[1, 1]", "[0]"),
        (JSON, "[1]", "[1, 1]", ""),
        (JSON, "[]", "{}", ""),
        (JSON, '{"a": 1}', '{"a": 1, "b c": null}', '["b c"]'),
        (JSON, '{"a":2,"a":1}', '{"a":1}', "byte 5"),
        (JSON, "[1]", "[1][2]", "byte 3"),
        (JSON, "[1]", "", "byte 0"),
        (JSON, "[1]", "[1]".encode("utf-16"), "byte 0"),
        ("*/*", "0.5,1", "0.50,1", "byte 3"),
        (LINES, '1\n{"a": 2}', '1\n{"a": 3}', "line 2, a"),
        (LINES, "1\n2", "1\n\n2", ""),
        (CSV, "a,007", "a,7", "row 1, column 2"),
        (CSV, "007", "0007", "row 1, column 1"),
        (CSV, "00.5", "0.5", "row 1, column 1"),
        (CSV, "+47", "47", "row 1, column 1"),
        (CSV, "1_0", "10", "row 1, column 1"),
        (CSV, "1234567e10", "1234568e10", "row 1, column 1"),
        (CSV, "1e400", "2e400", "row 1, column 1"),
        (CSV, f"{BIG}", f"{BIG + 1}", "row 1, column 1"),
        (CSV, "1,nan", "1,", "row 1, column 2"),
        (CSV, "1,2\n", "1\n2\n", ""),
        (CSV, "1,2\n3\n", "1,2\n3,\n", "row 2"),
        (CSV, "1,2\n", "1;2\n", ""),
        (CSV, b"\xff", b"\xfe", "row 1, column 1"),
        (NPY, np.int64([0, BIG]), np.int64([0, BIG + 1]), "[1]"),
        (NPY, np.int64([2**63 - 1]), np.uint64([2**63]), "[0]"),
        (NPY, np.int64([BIG + 1]), np.float64([BIG]), ""),
        (NPY, np.float32([[0, np.nan]]), np.float32([[0, 1]]), "[0][1]"),
        (NPY, np.float32([np.inf]), np.float32([1]), "[0]"),
        (NPY, np.float16([6e4]), np.float16([-6e4]), "[0]"),
        (NPY, np.complex64([1 + 1j]), np.complex64([1 - 1j]), "[0]"),
        (NPY, np.ones((2, 1)), np.ones(2), ""),
        (NPY, np.ones((0, 1)), np.ones((0, 2)), ""),
        (NPY, np.array(1.0), np.array(2.0), ""),
        (NPY, np.array([True]), np.array([1]), ""),
        (NPY, np.array(["007"]), np.array(["7"]), "[0]"),
        (NPZ, {"a": np.ones(1)}, {"a": np.ones(1), "b": np.ones(1)}, "b"),
        ("text/plain", "0.5", "0.50", "byte 3"),
    ],
)
def test_another_answer(kind, expected, got, position):
    assert outcome(kind, expected, got).worst.position == position
    assert outcome(kind, got, expected).worst.position == position


@pytest.mark.parametrize("kind, write", [(JSON, str), (NPY, np.array)])
def test_the_largest_difference_and_the_tolerance(kind, write):
    sides = write([1.0, 100.0, 5.0, 0.0]), write([1.5, 102.0, 5.0, 0.25])
    found = outcome(kind, *sides)
    assert (found.worst, found.differing_values) == (("[1]", "100.0", "102.0", 2), 3)
    found = outcome(kind, *sides, rtol=0.02, atol=0.25)
    assert (found.worst.position, found.tolerated.position) == ("[0]", "[1]")
    assert outcome(kind, *sides, atol=2).worst is None
    assert outcome(kind, write([1]), write([2]), atol=9).worst.size == 1


def test_content_types():
    def worst(expected, got):
        return compare(Response(200, b"1", expected), Response(200, b"1", got), Tolerance()).worst

    assert worst(CSV, JSON).position == "Content-Type"
    assert worst("Text/CSV; charset=utf-8", CSV) is None
    assert worst("", CSV) is None


def test_a_pickle_is_never_loaded():
    sides = (np.array([value], object) for value in (1.0, 1.0000001))
    assert outcome(NPY, *sides).as_bytes


def ranking(first, second):
    return f'[[{{"label": "{first}", "score": 0.9}}, {{"label": "{second}", "score": 0.1}}]]'


@pytest.mark.parametrize(
    "kind, expected, got, changes",
    [
        (JSON, '{"predictions": [[0.9, 0.1]]}', '{"predictions": [[0.6, 0.4]]}', False),
        (JSON, '{"outputs": [[9, 1], [1, 2]]}', '{"outputs": [[9, 1], [2, 1]]}', True),
        (JSON, '{"predictions": [0.9, 0.1]}', '{"predictions": [0.1, 0.9]}', None),
        (JSON, '{"predictions": [[0.9], [0.1]]}', '{"predictions": [[0.1], [0.9]]}', None),
        (JSON, '[{"a": [1, 2], "b": [1, 2]}]', '[{"a": [2, 1], "b": [1, 2]}]', None),
        (JSON, '[{"a": [1, 2], "logits": [1, 2]}]', '[{"a": [2, 1], "logits": [1, 3]}]', False),
        (
            JSON,
            '{"outputs": {"p": [[1, 2]], "n": [1]}}',
            '{"outputs": {"p": [[2, 1]], "n": [1]}}',
            True,
        ),
        (JSON, ranking("cat", "dog"), ranking("dog", "cat"), True),
        (JSON, ranking("cat", "dog"), ranking("cat", "fox"), False),
        (JSON, '{"results": [[["a", 1], ["b", 2]]]}', '{"results": [[["a", 3], ["b", 2]]]}', True),
        (LINES, '{"label": "a"}\n{"label": "b"}', '{"label": "a"}\n{"label": "a"}', True),
        (LINES, "[0.1, 0.9]", "[0.2, 0.8]", False),
        (CSV, "7,0.9,0.1", "7,0.1,0.9", True),
        (CSV, "0.9,0.1,setosa", "0.8,0.2,setosa", False),
        (CSV, "-1.5,2.5", "3.5,2.5", True),
        (CSV, "7,cat,0.9,dog,0.1", "7,dog,0.9,cat,0.1", True),
        (CSV, "7,3.5", "7,9.5", None),
        (NPY, np.array([[0.1, 0.9]]), np.array([[0.9, 0.1]]), True),
        (NPY, np.array([0.1, 0.9]), np.array([0.9, 0.1]), None),
        (
            NPZ,
            {"y.label": [["a", "b"]], "y.score": [[0.9, 0.1]]},
            {"y.label": [["b", "a"]], "y.score": [[0.9, 0.1]]},
            True,
        ),
    ],
)
def test_the_top_class(kind, expected, got, changes):
    assert outcome(kind, expected, got).changes_class is changes


@pytest.mark.parametrize(
    "kind, expected, got, distance",
    [
        (JSON, "[1, 0.5, NaN]", "[9, 0.75, 1.0]", 0.25),
        (JSON, "[1, 2]", "[1, 5]", 3),
        (JSON, '["a"]', '["b"]', None),
        (NPY, np.array([0.5, np.inf]), np.array([0.75, 1]), 0.25),
        (NPY, np.array([1, 2]), np.array([1, 2]), 0),
    ],
)
def test_the_distance(kind, expected, got, distance):
    assert outcome(kind, expected, got).distance == distance
