"""Tiny models of token ids, each with the files that transformers would save beside it."""

import json

import numpy as np

from tests.support.servers import write

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "good", "bad", "film", "a", "é", "猫", "very"]
CLS, SEP, PAD = 1, 2, 3
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
MAX_LENGTH = 40


def _special(name, kind=0):
    return {"SpecialToken": {"id": name, "type_id": kind}}


def _sequence(name, kind=0):
    return {"Sequence": {"id": name, "type_id": kind}}


_SINGLE = [_special("[CLS]"), _sequence("A"), _special("[SEP]")]
TOKENIZER = {
    "version": "1.0",
    # The server must obey neither of these two.
    "truncation": {"direction": "Right", "max_length": 6, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 6},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": PAD,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
    "added_tokens": [],
    "normalizer": None,
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": _SINGLE,
        "pair": [*_SINGLE, _sequence("B", 1), _special("[SEP]", 1)],
        "special_tokens": {
            name: {"id": name, "ids": [WORDS.index(name)], "tokens": [name]}
            for name in ("[CLS]", "[SEP]")
        },
    },
    "decoder": None,
    "model": {
        "type": "WordLevel",
        "vocab": {word: index for index, word in enumerate(WORDS)},
        "unk_token": "[UNK]",
    },
}
BERT = {"model_type": "bert", "pad_token_id": PAD, "max_position_embeddings": MAX_LENGTH}
SENTENCE_FILES = {
    "modules.json": [
        {"type": f"sentence_transformers.models.{name}"}
        for name in ("Transformer", "Pooling", "Normalize")
    ],
    "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
}


def write_files(folder, files):
    for name, content in {"tokenizer.json": TOKENIZER, **files}.items():
        write(folder / name, content if isinstance(content, str) else json.dumps(content))


def encoded(text, pair=None):
    first, second = (
        [WORDS.index(word) if word in WORDS else 0 for word in part.split()] + [SEP]
        for part in (text, pair or "")
    )
    second = [] if pair is None else second
    return [CLS, *first, *second], [0] * (1 + len(first)) + [1] * len(second)


def hidden(text, pair=None):
    """What every model here computes for each token of a text that runs alone."""
    ids, types = encoded(text, pair)
    vectors = VECTORS[ids] + np.array(types)[:, None]
    return vectors + vectors.mean(axis=0)


def logits(text, pair=None, count=3):
    return hidden(text, pair)[0, :count]


def export(folder, classes=None, has_mask=True, shape=(None, None)):
    import tensorflow as tf

    def serve(**inputs):
        vectors = tf.gather(VECTORS, ids := inputs["input_ids"])
        mask = tf.cast(inputs.get("attention_mask", tf.ones_like(ids)), tf.float32)[:, :, None]
        if has_mask:
            vectors += tf.cast(inputs["token_type_ids"], tf.float32)[:, :, None]
        mean = tf.reduce_sum(vectors * mask, 1, True) / tf.reduce_sum(mask, 1, True)
        states = vectors + mean
        return {"logits": states[:, 0, :classes]} if classes else {"last_hidden_state": states}

    names = ["input_ids", "attention_mask", "token_type_ids"][: 3 if has_mask else 1]
    specs = {name: tf.TensorSpec(shape, tf.int32, name) for name in names}
    module = tf.Module()
    tf.saved_model.save(
        module, str(folder / "1"), tf.function(serve).get_concrete_function(**specs)
    )
