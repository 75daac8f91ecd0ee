"""JSON on /invocations takes the values that CSV takes, and names the record that is at fault."""

import json

import pytest

from sagemaker_tfs.errors import BadRecord, InvalidInput
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import body as json_body
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.settings import Limits
from tests.support.samples import signature

PEOPLE = signature(age=("int32", (-1,)), city=("string", (-1,)))
VECTORS = signature(x=("int64", (-1, 2)))
lengths = pytest.mark.parametrize("before", [0, 3, 20_000])


def decode(value, model, as_lines=False, **options):
    body = Body((value if isinstance(value, str) else json.dumps(value)).encode(), **options)
    json_body.parse(body, as_lines)
    return {name: array.tolist() for name, array in json_body.decode(body, model).arrays.items()}


@pytest.mark.parametrize("line_is_record", [False, True])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_of_records_as_json_lines(line_is_record, indent):
    options = {"as_lines": True, "line_is_record": line_is_record}
    text = json.dumps([{"age": 1, "city": "a"}, {"age": 2, "city": "b"}], indent=indent)
    assert decode(text, PEOPLE, **options) == {"age": [1, 2], "city": [b"a", b"b"]}
    assert decode([{"x": [1, 2]}, {"x": [3, 4]}], VECTORS, **options) == {"x": [[1, 2], [3, 4]]}


def test_a_table_of_pandas_as_json_lines():
    table = {"columns": ["city", "age"], "data": [["a", 1], ["b", 2]]}
    assert decode(table, PEOPLE, as_lines=True) == {"age": [1, 2], "city": [b"a", b"b"]}


@lengths
@pytest.mark.parametrize("form", ["instances", "inputs"])
def test_a_whole_float_fills_an_integer(before, form):
    rows = [[1, 2]] * before + [[7.0, -1e3]]
    assert decode({form: rows}, VECTORS) == {"x": rows}
    with pytest.raises(InvalidInput, match=r"expected int64 values, got 7\.0"):
        tfs_json.decode({form: rows}, VECTORS, Limits())


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [("float32", [True, 2.5], [1, 2.5]), ("uint8", [False, 7.0], [0, 7]), ("bool", [1, 0], [1, 0])],
)
def test_booleans_and_numbers(dtype, given, expected):
    assert decode({"instances": given}, signature(x=(dtype, (-1,)))) == {"x": expected}
    assert decode({"inputs": given[0]}, signature(x=(dtype, ()))) == {"x": expected[0]}


@lengths
@pytest.mark.parametrize(
    "bad", [[7.5, 1], [2.0**53, 1], [2**63, 1], ["7", 1], [None, 1], [1], [1, [2]], 1]
)
def test_a_bad_row_is_named(before, bad):
    with pytest.raises(BadRecord, match=f"^instance {before}: input 'x'") as caught:
        decode({"instances": [[1, 2]] * before + [bad, [1, 2]]}, VECTORS)
    assert caught.value.fields["instance"] == before


@lengths
@pytest.mark.parametrize("bad", [{"city": "a", "age": "old"}, {"age": 1, "city": 7}, {"age": 1}])
def test_a_bad_record_is_named(before, bad):
    good = {"age": 1.0, "city": "a"}
    records = [good] * before + [bad, good]
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        with pytest.raises(BadRecord, match=f"^instance {before}: "):
            decode(text, PEOPLE, as_lines=True)


def test_a_bad_value_in_a_column_is_named():
    with pytest.raises(BadRecord, match=r"^instance 1: input 'age'.*'old'"):
        decode({"age": [1, "old"], "city": ["a", "b"]}, PEOPLE)


@lengths
@pytest.mark.parametrize("bad", ["{oops", '{"age": 1, "city": "a"', '{"age": 1, "city": a}'])
def test_a_line_that_is_not_json_is_named(before, bad):
    good = '{"age": 1, "city": "a"}\r\n'
    with pytest.raises(BadRecord, match=f"^line {before + 2}: invalid JSON"):
        decode(f"{good * before}\r\n{bad}\r\n{good}", PEOPLE, as_lines=True)
