"""A reply is JSON whatever bytes the model's strings hold."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import writer
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.columns import Kept, Ragged

STRINGS = dtypes.strings(["é".encode(), b"\xff"])
TEXT, BINARY = "é", {"b64": "/w=="}


def parsed(body):
    return json.loads(body.decode())


@pytest.mark.parametrize(
    ("form", "arrays", "expected"),
    [
        ("rows", {"y": STRINGS}, {"predictions": [TEXT, BINARY]}),
        ("rows", {"y": STRINGS.reshape(1, 2)}, {"predictions": [[TEXT, BINARY]]}),
        (
            "rows",
            {"y": Ragged(STRINGS, np.array([0, 0, 2]))},
            {"predictions": [[], [TEXT, BINARY]]},
        ),
        (
            "rows",
            {"id": Kept(STRINGS[::-1]), "y": STRINGS},
            {"predictions": [{"id": BINARY, "y": TEXT}, {"id": TEXT, "y": BINARY}]},
        ),
        ("columns", {"y": STRINGS[1:].reshape(())}, {"outputs": BINARY}),
        (
            "classify",
            {"classes": STRINGS.reshape(1, 2), "scores": np.array([[1.0, 0.0]])},
            {"results": [[[TEXT, 1], [BINARY, 0]]]},
        ),
    ],
    ids=["rows", "nested", "ragged", "kept", "scalar", "classify"],
)
def test_only_what_is_not_text_is_base64(form, arrays, expected):
    assert parsed(writer.encode(Answer(form, arrays), None)) == expected


SURROGATE, OVERLONG, CUT = b"\xed\xa0\x80", b"\xc0\xaf", "€".encode()[:2]


@given(values=st.lists(st.binary() | st.text().map(str.encode)))
def test_json_lines_give_back_every_byte(values):
    values = [*values, SURROGATE, OVERLONG, CUT]
    body = writer.encode_lines(Answer("rows", {"y": dtypes.strings(values)}), None)
    assert [
        item.encode() if isinstance(item, str) else base64.b64decode(item["b64"])
        for item in map(parsed, body.splitlines())
    ] == values
