import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import numbers as json_numbers
from sagemaker_tfs.formats.json import syntax as json_syntax
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.columns import Kept
from tests.support.samples import signature

LIMITS = Limits()


@pytest.fixture(params=["whole", "in pieces", "in pieces, not compiled"])
def reading(request, monkeypatch):
    """Run a case as a short body, and again as if it were a long one."""
    if request.param.endswith("not compiled"):
        monkeypatch.setattr(compiled, "read_into", compiled.decline)
        monkeypatch.setattr(compiled, "survey", compiled.survey_in_python)
    if request.param != "whole":
        monkeypatch.setattr(json_document, "LONG_BYTES", 4)
        monkeypatch.setattr(json_numbers, "PIECE_BYTES", 3)
        monkeypatch.setattr(json_syntax, "_FIRST_SCAN", 3)
        monkeypatch.setattr(json_syntax, "_LARGEST_SCAN", 5)


def decode(body, dtype="float32", limits=LIMITS):
    document = json_document.parse(body.encode(), limits.json_depth)
    return tfs_json.decode(document, signature(x=(dtype, None)), limits)["x"]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("[[1, 2.5], [3e1, -4]]", "float32", [[1, 2.5], [30, -4]]),
        ("[1e39, -Infinity, Inf]", "float32", [math.inf, -math.inf, math.inf]),
        ("[[], []]", "float32", [[], []]),
        ("[100000000000000000000000]", "float64", [1e23]),
        ("[9007199254740993]", "int64", [9007199254740993]),
        ("[18446744073709551615]", "uint64", [2**64 - 1]),
        ("[[true], [false]]", "bool", [[True], [False]]),
        ("[0.5, 2]", "float16", [0.5, 2]),
        ('["a]", {"b64": "aGk"}, "q\\"\\\\", "Inf"]', "string", [b"a]", b"hi", b'q"\\', b"Inf"]),
        ('[{"x": [1, 2]}, {"x": [3, 4]}]', "int8", [[1, 2], [3, 4]]),
    ],
)
def test_values(reading, text, dtype, expected):
    array = decode(f'{{"other": [{{}}], "instances": {text}, "z": "]"}}', dtype)
    assert array.tolist() == expected


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("[[1, 2], [3]]", "float32"),
        ("[[1, 2, 3], [4], [5, 6]]", "float32"),
        ("[[1, [2]], [[3], 4]]", "float32"),
        ("[[1], []]", "float32"),
        ("[[], [1]]", "float32"),
        ("[[1,], [2, 3]]", "float32"),
        ("[[1, 2], 5[3, 4]]", "float32"),
        ("[[1, 2] [3, 4]]", "float32"),
        ("[1, , 2]", "float32"),
        ("[1 2]", "float32"),
        ("[1, 2", "float32"),
        ("[01, 2]", "float32"),
        ("[1e400, 2]", "float64"),
        ("[1, true]", "float32"),
        ("[1, null]", "float32"),
        ('[1, "2"]', "float32"),
        ("[1, 2.0]", "int32"),
        ("[1, 2147483648]", "int32"),
        ("[1, 300]", "uint8"),
        ("[1, -1]", "uint64"),
        ("[true, 1]", "bool"),
        ('["a", 1]', "string"),
        ('["a", "b",]', "string"),
        ('["a", "b"}', "string"),
        ('["\\ud800"]', "string"),
        ('[{"b64": "!!"}]', "string"),
        ('[{"x": 1}, 2]', "float32"),
        ("[" * 40 + "1" + "]" * 40, "float32"),
    ],
)
def test_refusals(reading, text, dtype):
    with pytest.raises(InvalidInput):
        decode(f'{{"instances": {text}}}', dtype)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"[1, 2]\r\n\r\n[3, 4]\r\n", [[1, 2], [3, 4]]),
        (b"\xef\xbb\xbf1\n2\n3333333", [1, 2, 3333333]),
        (b'{"x": 1}\n{"x": 2}\n', [1, 2]),
        (b'{\n"x": 1\n}\n{\n"x": 2\n}', [1, 2]),
        (b'{"x": 1}{"x": 2}', [1, 2]),
    ],
)
def test_json_lines(reading, body, expected):
    rows, several = json_document.read_records(body, 64)
    assert several
    assert (
        tfs_json.decode({"instances": rows}, signature(x=("int32", None)), LIMITS)["x"].tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"inputs": [1], "inputs": [2]}', [1]),
        ('{"inputs": [1], "\\u0069nputs": [2]}', [1]),
        ('{"inputs": {"x": [1], "x": [2]}}', [1]),
        ('{"instances": [{"x": 1, "x": 2}, {"x": 3}]}', [1, 3]),
        ('{"inputs": [1], "inputs": [NaN]}', [1]),
        ('{"inputs": [1], "inputs": [2], "time": "12:00"}', [1]),
        ('{"inputs": [1], "inputs": [2], "colon": "\\u003a"}', [1]),
        ('{"inputs": [1], "inputs": [2], "colon": "\\\\\\u003A"}', [1]),
        ('{"inputs": [1], ' + "".join(f'"{n}": 0, ' for n in range(300)) + '"inputs": [2]}', [1]),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_repeated_key_means_its_first_value(reading, body, expected):
    assert decode(body).tolist() == expected


def test_a_repeated_key_in_json_lines(reading):
    for separator in (b"\n", b" "):
        rows, *_ = json_document.read_records(separator.join([b'{"x": 1, "x": 2}'] * 2), 64)
        assert json_document.all_items(rows) == [{"x": 1}] * 2


@given(st.lists(st.tuples(*[st.sampled_from(["a", ":", "\\u003a", "\\\\u003a", "\\\\"])] * 2)))
def test_colons_and_escapes_hide_no_repeated_key(members):
    text = '{"inputs": {' + ",".join(f'"{key}": "{value}"' for key, value in members) + "}}"
    pairs = json.loads(text, object_pairs_hook=list)[0][1]
    first = dict(reversed(pairs))
    assert json_document.parse(text.encode(), 64) == {"inputs": first}


WIDE = ", ".join(["1"] * 60)


@pytest.mark.parametrize("piece_bytes", [3, 200, 1 << 17])
@pytest.mark.parametrize(
    "rest",
    [
        f"[{WIDE}, 2], [{WIDE[3:]}]",
        f"[{WIDE}], 2",
        f"[[2], {WIDE[3:]}]",
        f"[[], [2, 2], {WIDE[6:]}]",
        f"[[{WIDE}]]",
        f"[{WIDE}, {WIDE}]",
        f"[[{WIDE}, {WIDE}]]",
        f"[{WIDE}, {WIDE}], []",
        f"[{WIDE}], ",
        f"[{WIDE}]], [[{WIDE}]",
        f"[{WIDE}] [{WIDE}]",
        f"[true, {WIDE[3:]}]",
        "[]",
    ],
    ids=range(13),
)
def test_wide_rows_must_be_regular_too(monkeypatch, piece_bytes, rest):
    monkeypatch.setattr(json_document, "LONG_BYTES", 4)
    monkeypatch.setattr(json_numbers, "PIECE_BYTES", piece_bytes)
    with pytest.raises(InvalidInput):
        decode(f'{{"instances": [[{WIDE}], [{WIDE}], {rest}]}}')


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_regular_list_needs_no_skeleton(indent, dtype):
    array = np.random.default_rng(0).normal(size=(400, 100))
    body = json.dumps({"instances": array.tolist()}, indent=indent)
    rows = json_document.parse(body.encode(), 64)["instances"]
    decoded = tfs_json.decode({"instances": rows}, signature(x=(dtype, None)), LIMITS)["x"]
    np.testing.assert_array_equal(decoded, array.astype(dtype), strict=True)
    assert "skeleton" not in vars(rows)
    array[399, 99] = np.nan
    np.testing.assert_array_equal(decode(json.dumps({"inputs": array.tolist()}), "float64"), array)


def test_a_value_split_over_lines_is_not_two_numbers(reading):
    with pytest.raises(InvalidInput):
        json_document.read_records(b"[1, 2]\n[3\n4]", 64)


def test_errors_say_where():
    with pytest.raises(InvalidInput, match=r"expected a list of 2 at \[1\], got a list of 1"):
        decode('{"instances": [[1, 2], [3]]}')
    rows = [[1, 2]] * 20_000 + [[3]] + [[1, 2]] * 5
    with pytest.raises(InvalidInput, match=r"shape \[2\], but item 20000"):
        decode(json.dumps({"instances": rows}))


def test_limits(reading):
    with pytest.raises(InvalidInput, match="MAX_JSON_DEPTH"):
        decode('{"junk": ' + '{"a":' * 100_000)
    with pytest.raises(InvalidInput, match="MAX_JSON_DEPTH"):
        decode('{"instances": ' + "[" * 100_000)
    with pytest.raises(TooLarge, match="MAX_TENSOR_ELEMENTS"):
        decode('{"instances": [1, 2, 3]}', limits=Limits(tensor_elements=2))
    assert decode(json.dumps({"instances": ["[" * 200]}), "string").tolist() == [b"[" * 200]


def test_a_long_numeric_list_stays_text():
    document = json_document.parse(json.dumps({"instances": [[0.5] * 100] * 500}).encode(), 64)
    assert isinstance(document["instances"], json_numbers.NumberList)


@given(
    arrays.arrays(np.float32, arrays.array_shapes(max_dims=4, min_side=1, max_side=4)),
    st.sampled_from([None, 1]),
)
def test_arrays_survive_both_directions(reading, array, indent):
    decoded = decode(json.dumps({"instances": array.tolist()}, indent=indent))
    np.testing.assert_array_equal(decoded, array, strict=True)
    written = json.loads(json_writer.document(Answer("rows", {"a": array, "b": array})))
    again = np.array([row["b"] for row in written["predictions"]], np.float32)
    np.testing.assert_array_equal(again, array, strict=True)


@given(st.recursive(st.integers(0, 9), lambda inner: st.lists(inner, max_size=3), max_leaves=12))
def test_only_rectangular_lists_are_accepted(reading, value):
    body = json.dumps({"inputs": value})
    try:
        expected = np.array(value, np.int32)
    except ValueError:
        with pytest.raises(InvalidInput):
            decode(body, "int32")
    else:
        np.testing.assert_array_equal(decode(body, "int32"), expected, strict=True)


@given(st.lists(st.text(st.sampled_from('"\\[]{},: aé\n')), min_size=1))
def test_brackets_in_strings_are_text(reading, strings):
    decoded = decode(json.dumps({"instances": strings}), "string")
    assert [value.decode() for value in decoded] == strings


def test_long_outputs_are_written_whole():
    array = np.arange(600_000, dtype=np.float32).reshape(1, 3, -1)
    array[0, 2, -1] = np.inf
    assert json.loads(json_writer.tensor("y", array)) == array.tolist()


def test_many_strings_are_written_whole():
    array = np.array([str(n).encode() for n in range(10_000)], object).reshape(-1, 2)
    assert json.loads(json_writer.tensor("y", array)) == array.astype(str).tolist()


def test_kept_bytes_are_text_or_base64_at_any_depth():
    kept = Kept.of([b"a", [b"a", {"k": b"\xff"}]])
    assert json_writer.rows("id", kept) == [b'"a"', b'["a",{"k":{"b64":"/w=="}}]']
    assert kept.texts() == [b"a", b'["a",{"k":{"b64":"/w=="}}]']
