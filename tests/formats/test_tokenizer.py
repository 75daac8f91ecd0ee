"""Our truncation gives the tokens that the library's own would."""

import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.text.tokenizer import Tokenizer
from tests.support.text_models import TOKENIZER, WORDS

OURS = Tokenizer(json.dumps(TOKENIZER).encode())
TEXTS = st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join)


@given(st.tuples(TEXTS) | st.tuples(TEXTS, TEXTS), st.integers(5, 12), st.booleans())
def test_truncation(text, length, from_left):
    cut = {"max_length": length, "direction": "Left" if from_left else "Right"}
    settings = {"padding": None, "truncation": TOKENIZER["truncation"] | cut}
    theirs = tokenizers.Tokenizer.from_str(json.dumps(TOKENIZER | settings))
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    (expected,) = theirs.encode_batch([text if len(text) == 2 else text[0]])
    (found,) = OURS.encode([text])
    if len(found.ids) > length:
        found = OURS.truncate(text, found, length, from_left)
    assert found == (expected.ids, expected.type_ids)


def test_a_length_with_no_room_is_refused():
    with pytest.raises(InvalidInput, match="beside the 2 special tokens, got 2"):
        OURS.truncate(("a",), OURS.encode([("a",)])[0], 2, False)
