"""What holds of a table in every format: booleans, missing ids, and a graph's only feature."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.options import ModelOptions, TableOptions
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.traits import Feature, Traits
from tests.support.samples import signature

CSV, JSON, LINES = "text/csv", "application/json", "application/jsonlines"
VECTOR = signature(x=("float32", (-1, 3)))
NAMED = signature(a=("float32", (-1,)), b=("int64", (-1,)))
ORDERED = {
    "csv": lambda frame: (CSV, frame.to_csv(index=False)),
    "split": lambda frame: (JSON, frame.to_json(orient="split")),
    "parquet": lambda frame: ("application/x-parquet", frame.to_parquet()),
}
WRITERS = ORDERED | {
    "records": lambda frame: (JSON, frame.to_json(orient="records")),
    "lines": lambda frame: (LINES, frame.to_json(orient="records", lines=True)),
}
in_any_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
in_ordered_formats = pytest.mark.parametrize("write", ORDERED.values(), ids=ORDERED)


def decode(kind, data, model, **table):
    row = formats.for_request(kind)[0]
    body = Body(data if isinstance(data, bytes) else data.encode())
    if row.parse:
        row.parse(body)
    body.options = ModelOptions(table=TableOptions(**table))
    inputs = row.decode(body, model)
    arrays = {**inputs.arrays, **{name: kept.values for name, kept in inputs.kept.items()}}
    return {name: array.tolist() for name, array in arrays.items()}


def parsing(shape, dtype="float32"):
    traits = Traits(features={"x": Feature(dtype, shape)})
    return replace(signature(examples=("string", (-1,))), traits=traits)


def feature_values(decoded):
    features = (tf.Example.FromString(text).features.feature["x"] for text in decoded["examples"])
    return [[*feature.float_list.value, *feature.int64_list.value] for feature in features]


@in_any_format
def test_booleans_are_ones_and_zeros(write):
    frame = pd.get_dummies(pd.DataFrame({"size": [2.5, 3.0], "kind": ["u", "v"]}))
    expected = [[2.5, 1, 0], [3, 0, 1]]
    assert decode(*write(frame), VECTOR, columns=tuple(frame)) == {"x": expected}
    frame = pd.DataFrame({"a": [True, False], "b": [False, True]})
    assert decode(*write(frame), NAMED) == {"a": [1, 0], "b": [0, 1]}
    assert feature_values(decode(*write(frame.assign(x=frame.a)), parsing(()))) == [[1], [0]]


@in_any_format
def test_a_table_with_no_id_is_answered_without_one(write):
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    assert decode(*write(frame), NAMED, keep=("id",)) == {"a": [1, 2], "b": [3, 4]}
    options = {"keep": ("id",), "columns": ("id", "c", "b", "a")}
    assert decode(*write(frame.assign(c=5)), VECTOR, **options) == {"x": [[5, 3, 1], [5, 4, 2]]}


@pytest.mark.parametrize("columns", [(), ("id", "a", "b", "c")])
@pytest.mark.parametrize(
    ("kind", "text"), [(CSV, "1,2,3"), (CSV, "a,b,c\n1,2,3"), (JSON, "[[1,2,3]]")]
)
def test_a_row_of_just_the_input_has_no_id(kind, text, columns):
    assert decode(kind, text, VECTOR, keep=("id",), columns=columns) == {"x": [[1, 2, 3]]}


@in_ordered_formats
@pytest.mark.parametrize("model", [VECTOR, signature(x=("float32", (-1, -1)))])
def test_an_id_under_another_name_is_no_feature(write, model):
    frame = pd.DataFrame({"key": [7], "a": [1], "b": [2], "c": [3]})
    with pytest.raises(InvalidInput, match="lacks the kept 'id'"):
        decode(*write(frame), model, keep=("id",))


@pytest.mark.parametrize("before", [1, 9000])
@pytest.mark.parametrize("order", [1, -1])
def test_an_id_in_only_some_records_is_refused(before, order):
    first, last = [{"a": 1, "b": 2}, {"a": 1, "b": 2, "id": 7}][::order]
    with pytest.raises(InvalidInput, match=f"^instance {before}: only some records have 'id'"):
        decode(JSON, json.dumps([first] * before + [last]), NAMED, keep=("id",))


@pytest.mark.parametrize("model", [parsing((2,)), parsing(None, "int64")])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (JSON, "[[1, 2], [3, 4]]"),
        (JSON, '{"instances": [[1, 2], [3, 4]]}'),
        (JSON, '{"inputs": [[1, 2], [3, 4]]}'),
        (LINES, "[1, 2]\n[3, 4]"),
        (CSV, "1,2\n3,4"),
        (CSV, "x_1,x_0\n2,1\n4,3"),
        *(write(pd.DataFrame({"a": [1, 3], "b": [2, 4]})) for write in ORDERED.values()),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unnamed_numbers_fill_the_only_feature(model, kind, text):
    assert feature_values(decode(kind, text, model)) == [[1, 2], [3, 4]]


def test_the_only_feature_says_what_a_bare_list_is():
    assert feature_values(decode(JSON, "[1, 2]", parsing((2,)))) == [[1, 2]]
    assert feature_values(decode(LINES, "[1, 2]", parsing((2,)))) == [[1, 2]]
    assert feature_values(decode(JSON, "[1, 2]", parsing(()))) == [[1], [2]]
    assert feature_values(decode(CSV, "id,x\n7,1", parsing(None))) == [[1]]
    assert decode(JSON, '{"instances": [{"b64": "AA=="}]}', parsing(())) == {"examples": [b"\0"]}
    with pytest.raises(InvalidInput, match=r"line 1 \(feature 'x'\): expected the shape \[2\]"):
        decode(CSV, "1,2,3", parsing((2,)))


@in_any_format
def test_an_error_starts_with_the_missing_name(write):
    model = signature(**{f"measurement_{letter}": ("float32", (-1,)) for letter in "abcdefghijkl"})
    frame = pd.DataFrame({name: [1, 2] for name in list(model.inputs)[:-1]})
    with pytest.raises(InvalidInput, match=r"^[^']{,60}'measurement_l'"):
        decode(*write(frame), model)


@pytest.mark.parametrize("before", [1, 9000])
def test_records_are_read_alike_in_a_body_of_any_length(before):
    lines = ['{"a": 1, "b": 2}'] * before + ['{"b": 7.0, "a": NaN, "b": 8}', '{"b": 3, "a": true}']
    assert decode(LINES, "\n".join(lines), NAMED)["b"] == [2] * before + [7, 3]
    lines[-2] = '{"a": 1, "b": 9007199254740993, "b": 8}'
    assert decode(LINES, "\n".join(lines), NAMED)["b"][-2] == 9007199254740993
