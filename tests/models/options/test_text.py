"""What [text] and a model's own files decide."""

import pytest

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import text_files
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec
from tests.support.text_models import BERT, SENTENCE_FILES, write_files

TOKENS, LOGITS = {"last_hidden_state": (-1, -1, 4)}, {"logits": (-1, 2)}
LABELS = {"id2label": {"0": "no", "1": "yes"}}


@pytest.fixture
def read(tmp_path):
    def read(files, toml="", outputs=TOKENS, inputs=("input_ids", "attention_mask")):
        write_files(tmp_path, files)
        signature = Signature(
            "serving_default",
            "predict",
            {name: TensorSpec(name, dtypes.BY_NAME["int32"], (-1, -1)) for name in inputs},
            {name: TensorSpec(name, dtypes.FLOAT32, shape) for name, shape in outputs.items()},
        )
        model = Model("m", tmp_path, {1: tmp_path / "1"})
        found = text_files.find(model, tmp_path / "1", toml, {signature.name: signature})
        return found and found.options

    return read


@pytest.mark.parametrize(
    ("files", "length"),
    [
        ({}, 512),
        ({"config.json": BERT, "tokenizer_config.json": {"model_max_length": 10**30}}, 40),
        ({"config.json": BERT, "tokenizer_config.json": {"model_max_length": 30}}, 30),
        ({"config.json": BERT, "sentence_bert_config.json": {"max_seq_length": 20}}, 20),
        ({"config.json": BERT | {"model_type": "roberta"}}, 38),
    ],
)
def test_the_default_length(read, files, length):
    assert read(files).max_length == length


@pytest.mark.parametrize(
    ("files", "outputs", "may_pad"),
    [
        ({"config.json": BERT}, TOKENS, True),
        ({"config.json": BERT}, {"start_logits": (-1, -1)}, False),
        ({"config.json": BERT | {"model_type": "mobilebert"}}, TOKENS, False),
        ({"config.json": {"model_type": "gpt2"}}, LOGITS, False),
        ({"tokenizer_config.json": {"padding_side": "left"}}, TOKENS, False),
    ],
)
def test_padding_is_only_where_it_changes_nothing(read, files, outputs, may_pad):
    assert read(files, outputs=outputs).may_pad is may_pad


@pytest.mark.parametrize(
    ("config", "toml", "expected"),
    [
        (LABELS, "", (b"yes", True, False)),
        (LABELS, 'classes.names = ["a", "b"]', (b"b", True, False)),
        (LABELS | {"problem_type": "multi_label_classification"}, "", (b"yes", False, True)),
        (LABELS | {"problem_type": "regression"}, "", (b"yes", False, False)),
        ({"architectures": ["BertForSequenceClassification"]}, "", (b"LABEL_1", True, False)),
    ],
)
def test_classes(read, config, toml, expected):
    options = read({"config.json": config}, toml, LOGITS)
    assert (options.classes.labels.names[1], options.classes.softmax, options.sigmoid) == expected


def test_a_graph_that_pools_is_not_pooled_again(read):
    options = read(SENTENCE_FILES, outputs=TOKENS | {"sentence_embedding": (-1, 4)})
    assert (options.embedding, options.pooling) == ("sentence_embedding", None)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"modules.json": [{"type": "x.Pooling"}, {"type": "x.Dense"}]}, "'Dense'"),
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "'max_tokens'"),
        (
            {
                "config_sentence_transformers.json": {
                    "prompts": {"q": "query: "},
                    "default_prompt_name": "q",
                }
            },
            "default prompt",
        ),
        ({"config.json": "{"}, "cannot read config.json"),
    ],
)
def test_steps_that_are_not_done_refuse_text_but_do_not_stop_the_start(read, files, words):
    assert words in read(SENTENCE_FILES | files).refusal


@pytest.mark.parametrize(
    ("toml", "changes", "words"),
    [
        ("text.max_length = 41", {}, "from 1 to 40, got 41"),
        ('text.pooling = "max"', {}, "'mean' or 'cls'"),
        ('text.pooling = "mean"', {"outputs": LOGITS}, "texts, tokens, width"),
        ("text.normalize = true", {}, "needs `pooling`"),
        ('text.column = ["a", "A"]', {}, "a list of two"),
        ('text.tokenizer = "../tokenizer.json"', {}, "in the model's folder"),
        ('text.tokenizer = "config.json"', {}, "cannot load"),
        ("text.colour = 1", {}, "takes the keys"),
        ("[text]", {"inputs": ["x"]}, "the input 'input_ids'"),
        ("[text]", {"inputs": ["input_ids", "bbox"]}, "not its 'bbox'"),
    ],
)
def test_a_wrong_section_stops_the_start(read, toml, changes, words):
    with pytest.raises(SetupError, match=words):
        read({"config.json": BERT}, toml, **changes)


def test_other_models_have_no_text_options(read):
    assert read({}, inputs=["x"]) is None
