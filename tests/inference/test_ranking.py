import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import npy
from sagemaker_tfs.formats.csv import writer as csv_writer
from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.inference import ranking
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import Kept, Ragged
from sagemaker_tfs.tensors.ranked import Labels
from tests.support.options import model, read_options

ABC, YES_NO = 'names = ["a", "b", "c"]\n', 'names = ["no", "yes"]\n'


def rank(scores, text="", declared=None, dtype="float32"):
    described = model(gives=declared, output_dtype=dtype)
    options = read_options(f"[classes]\n{text}", described).classes
    if isinstance(scores, list):
        scores = np.array(scores, dtypes.BY_NAME[dtype].numpy)
    return ranking.rank(scores, described.outputs["y"], options)


def pairs(*arguments, **options):
    rows = json.loads(json_writer.tensor("y", rank(*arguments, **options)))
    return [[(entry["label"], round(entry["score"], 4)) for entry in row] for row in rows]


@given(
    st.sampled_from(["float16", "float32", "int8", "uint8"]).flatmap(
        lambda name: np_st.arrays(
            name,
            st.tuples(st.integers(0, 3), st.integers(2, 70)),
            elements=st.sampled_from([0, 1, 2, 127, 255 if name == "uint8" else -128]),
        )
    ),
    st.integers(1, 80),
)
def test_best_first_and_ties_by_position(scores, top_k):
    expected = [
        [(str(i), row[i]) for i in sorted(range(len(row)), key=lambda i: -row[i])[:top_k]]
        for row in scores.tolist()
    ]
    assert pairs(scores, f"top_k = {top_k}", dtype=scores.dtype.name) == expected


def test_softmax_is_over_all_classes_and_ranks_what_it_rounds_to_zero():
    assert pairs([[0, np.log(3), np.log(4)]], f"{ABC}softmax = true\ntop_k = 2") == [
        [("c", 0.5), ("b", 0.375)]
    ]
    assert pairs([[-np.inf, 3e38, -3e38]], f"{ABC}softmax = true") == [
        [("b", 1), ("c", 0), ("a", 0)]
    ]


def test_one_sigmoid_unit():
    expected = [[("yes", 0.75), ("no", 0.25)], [("no", 0.9), ("yes", 0.1)]]
    assert pairs([[0.75], [0.1]], YES_NO, (-1, 1)) == expected
    assert pairs([[np.log(3)], [-np.log(9)]], f"{YES_NO}softmax = true", (-1, 1)) == expected


def test_dimensions_that_hold_no_classes():
    expected = [[("b", 3), ("c", 2), ("a", 1)]]
    assert pairs([1, 3, 2], ABC, (3,)) == expected
    assert pairs([[[[1, 3, 2]]]], ABC, (-1, 1, 1, 3), "bfloat16") == expected


@pytest.mark.parametrize(
    ("scores", "text", "message"),
    [
        ([[1, 2, 3], [1, np.nan, 3]], ABC, "instance 1: .* gave NaN"),
        ([[1, np.inf, 3]], "softmax = true", "instance 0: .* an infinite one"),
        ([[0.5], [1.5]], YES_NO, "instance 1: expected a probability"),
        ([[1, 2]], ABC, "names: expected 2, .* got 3"),
        ([[2]], "softmax = true", "name both classes"),
        ([[0.9]], "", "name both classes"),
        ([[]], "", "at least one score"),
        ([1, 2, 3], ABC, r"shape \[rows, classes\], got \[3\]"),
        ([[[1, 2, 3], [1, 2, 3]]], ABC, r"got \[1, 2, 3\]"),
        (Ragged.from_lengths(np.zeros(3), [1, 2]), "", "rows that differ in shape"),
    ],
)
def test_scores_that_cannot_be_ranked(scores, text, message):
    with pytest.raises(InvalidInput, match=message):
        rank(scores, text)


def test_every_format_keeps_a_label_whole():
    first, second = 'a "b", 100%s', "é\n"
    ranked = rank([[2, 1], [3, 4]], f"names = {json.dumps([first, second])}")
    answer = Answer("rows", {"id": Kept.of(["x", "y"]), "y": ranked})
    assert json.loads(json_writer.encode_lines(answer, None).splitlines()[1]) == {
        "id": "y",
        "y": [{"label": second, "score": 4}, {"label": first, "score": 3}],
    }
    assert list(csv.reader(io.StringIO(csv_writer.encode(answer, None).decode()))) == [
        ["x", first, "2.0", second, "1.0"],
        ["y", second, "4.0", first, "3.0"],
    ]
    assert csv_writer.header(answer.arrays) == b"id,label_0,score_0,label_1,score_1"
    arrays = np.load(io.BytesIO(npy.encode_all(answer, None)))
    assert arrays["y.label"].tolist() == [[first, second], [second, first]]
    assert arrays["y.score"].tolist() == [[2, 1], [4, 3]]


def test_labels_are_spelled_once():
    labels = Labels((b"a", b"b"))
    assert labels.spelled(bytes.upper).tolist() == [b"A", b"B"]
    assert labels.spelled(bytes.upper) is labels.spelled(bytes.upper)
