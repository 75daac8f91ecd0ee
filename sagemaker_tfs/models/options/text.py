"""[text]: how raw text reaches a model of token ids, and what becomes of its outputs.

Every key has a default from the files that transformers and sentence-transformers write.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.options import INPUT_IDS, MASK, TYPE_IDS, ClassOptions, TextOptions
from sagemaker_tfs.formats.text.tokenizer import Tokenizer
from sagemaker_tfs.models.options import classes
from sagemaker_tfs.models.options.section import Section, is_texts
from sagemaker_tfs.tensors.ranked import Labels
from sagemaker_tfs.tensors.signatures import Signature

KEYS = ("tokenizer", "column", "max_length", "truncate", "pooling", "normalize")
_USUAL_LENGTH = 512
_NO_LIMIT = 1_000_000  # transformers writes 1e30 for a tokenizer that has none.
_POOLINGS = {"mean": "mean", "cls": "cls", "mean_tokens": "mean", "cls_token": "cls"}
_LOGITS, _POOLED = "logits", "sentence_embedding"
_TOKEN_VECTORS = ("last_hidden_state", "token_embeddings")
# These count positions from after the padding token's id.
_OFFSET_POSITIONS = ("camembert", "esm", "longformer", "mpnet", "roberta", "xlm-roberta")
# These mix neighbouring tokens outside attention, or read the last position, whatever the mask is.
_SEES_PADDING = ("convbert", "funnel", "mobilebert", "xlnet")

Values = Mapping[str, Any]


class Configs(NamedTuple):
    """The JSON files beside a tokenizer. One that is absent is empty."""

    model: Values
    tokenizer: Values
    sentence_bert: Values
    sentence_transformers: Values
    modules: list[str]  # the class of each step of a sentence-transformers model
    pooling: Values


def read(
    section: Section, ranks: Section, signature: Signature, tokenizer: Tokenizer, configs: Configs
) -> TextOptions:
    """`ranks` is [classes], whose keys replace those that config.json implies."""
    fixed = _fixed_length(signature)
    pad_id, model_type = configs.model.get("pad_token_id"), configs.model.get("model_type")
    pad_id = pad_id if type(pad_id) is int and pad_id >= 0 else None
    pads_left = configs.tokenizer.get("padding_side") == "left" or model_type == "xlnet"
    if fixed and pads_left:
        raise InvalidInput(f"it takes exactly {fixed} tokens, and padding on the left is not done")
    pad_token = configs.tokenizer.get("pad_token")
    options = TextOptions(
        tokenizer,
        columns(section),
        _max_length(section, fixed, configs),
        _flag(section, "truncate", False),
        truncates_left=configs.tokenizer.get("truncation_side") == "left",
        strips=bool(configs.sentence_bert),
        lowercase=configs.sentence_bert.get("do_lower_case") is True,
        pad_id=pad_id,
        pad_tokens=(pad_token,) if isinstance(pad_token, str) else ("[PAD]", "<pad>"),
    )
    options = _with_embedding(options, section, signature, configs, bool(ranks.values))
    if not options.embedding:
        options = _with_classes(options, ranks, signature, configs.model)
    # A decoder that knows no padding token classifies by the last position.
    is_blind = model_type not in _SEES_PADDING and not (model_type and pad_id is None)
    is_cut_back = bool(options.embedding or options.classes) or _shows_token_axes(signature)
    may_pad = MASK in signature.inputs and is_blind and is_cut_back and not pads_left
    return replace(options, may_pad=may_pad)


def columns(section: Section) -> tuple[str, ...]:
    def is_valid(value: Any) -> bool:
        names = [value] if type(value) is str else value
        return is_texts(names) and 0 < len(names) == len(set(map(named.key, names)) - {""}) <= 2

    found = section.get("column", "a column's name, or a list of two for a pair", is_valid, [])
    if INPUT_IDS in (names := (found,) if isinstance(found, str) else tuple(found)):
        raise section.refusal("column", f"expected a column of text, got {INPUT_IDS!r}")
    return names


def _flag(section: Section, key: str, default: bool) -> bool:
    return bool(section.get(key, "true or false", lambda v: type(v) is bool, default))


def _fixed_length(signature: Signature) -> int | None:
    known = {INPUT_IDS, MASK, TYPE_IDS}
    if others := signature.inputs.keys() - known - signature.optional_inputs:
        raise InvalidInput(f"a tokenizer fills {listed(known)}, but not its {listed(others)}")
    spec = signature.inputs[INPUT_IDS]
    shape = (-1, -1) if spec.shape is None else spec.shape
    if len(shape) != 2 or spec.dtype.name not in ("int32", "int64", "float32"):
        raise InvalidInput(f"expected token ids shaped [texts, tokens], got {spec}")
    return shape[1] if shape[1] > 0 else None


def _max_length(section: Section, fixed: int | None, configs: Configs) -> int:
    def least(*values: Any) -> int | None:
        return min((v for v in values if type(v) is int and 0 < v < _NO_LIMIT), default=None)

    positions = least(*map(configs.model.get, ("max_position_embeddings", "n_positions")))
    if positions and configs.model.get("model_type") in _OFFSET_POSITIONS:
        positions -= 2
    most = least(fixed, positions)
    trained = least(configs.sentence_bert.get("max_seq_length")) or least(
        configs.tokenizer.get("model_max_length")
    )
    length: int = section.get(
        "max_length",
        f"a whole number from 1 to {most or _NO_LIMIT}",
        lambda v: type(v) is int and 0 < v <= (most or _NO_LIMIT),
        least(most, trained) or _USUAL_LENGTH,
    )
    return length


def _with_embedding(
    options: TextOptions, section: Section, signature: Signature, configs: Configs, ranks: bool
) -> TextOptions:
    pooling = section.get("pooling", "'mean' or 'cls'", lambda v: v in ("mean", "cls"), None)
    normalize = _flag(section, "normalize", "Normalize" in configs.modules)
    if ranks:
        if pooling or section.values.get("normalize"):
            raise InvalidInput("expected [classes] or an embedding's keys in [text], got both")
        return options
    by_token = _output(signature, _TOKEN_VECTORS, 3)
    if pooling and not by_token:
        outputs = ", ".join(map(str, signature.outputs.values()))
        raise section.refusal(
            "pooling", f"expected one output shaped [texts, tokens, width], got {outputs}"
        )
    if not pooling and by_token and configs.modules and _POOLED not in signature.outputs:
        pooling = _implied_pooling(configs)
    if pooling:
        return replace(options, embedding=by_token, pooling=pooling, normalize=normalize)
    if _POOLED in signature.outputs or "normalize" in section.values:  # The graph pools.
        pooled = _output(signature, (_POOLED,), 2) if len(signature.outputs) == 1 else None
        if pooled := _POOLED if _POOLED in signature.outputs else pooled:
            return replace(options, embedding=pooled, normalize=normalize)
        if normalize:
            raise section.refusal("normalize", "it needs `pooling`, or one output of vectors")
    return options


def _output(signature: Signature, usual: tuple[str, ...], rank: int) -> str | None:
    found = [name for name in usual if name in signature.outputs][:1] or [
        name
        for name, spec in signature.outputs.items()
        if spec.dtype.kind == "float" and (spec.shape is None or len(spec.shape) == rank)
    ]
    return found[0] if len(found) == 1 else None


def _implied_pooling(configs: Configs) -> str:
    remedy = "`[text] pooling` in serving.toml would pool its tokens regardless"
    if others := set(configs.modules) - {"Transformer", "Pooling", "Normalize"}:
        raise InvalidInput(f"the steps {listed(others)} of modules.json are not done; {remedy}")
    prompts, name = map(configs.sentence_transformers.get, ("prompts", "default_prompt_name"))
    if isinstance(prompts, dict) and prompts.get(str(name)):
        raise InvalidInput(f"its default prompt {quoted(name)} is not added to texts; {remedy}")
    prefix = "pooling_mode_"
    modes = [k.removeprefix(prefix) for k, v in configs.pooling.items() if prefix in k and v]
    mode = str(configs.pooling.get("pooling_mode") or " and ".join(modes))
    if mode not in _POOLINGS:
        raise InvalidInput(f"expected pooling by 'mean' or 'cls', got {quoted(mode)}; {remedy}")
    return _POOLINGS[mode]


def _with_classes(
    options: TextOptions, ranks: Section, signature: Signature, config: Values
) -> TextOptions:
    """Scores become what transformers' pipeline for text classification would give."""
    implied: dict[str, Any] = {}
    sigmoid = False
    if ranks.values.get("output", _LOGITS) == _LOGITS and (names := _names(signature, config)):
        problem = config.get("problem_type")
        sigmoid = problem == "multi_label_classification" or len(names) == 1
        sigmoid &= problem != "regression"
        if len(names) == 1 and not ranks.values:
            found = ClassOptions(_LOGITS, Labels((names[0].encode(),)))
            return replace(options, classes=found, sigmoid=sigmoid)
        softmax = not sigmoid and problem != "regression"
        implied = {"output": _LOGITS, "names": names, "softmax": softmax}
        sigmoid &= len(names) > 1 and "softmax" not in ranks.values
    if not (values := implied | dict(ranks.values)):
        return options
    found = classes.read(replace(ranks, values=values), signature)
    return replace(options, classes=found, sigmoid=sigmoid)


def _names(signature: Signature, config: Values) -> list[str]:
    shape = signature.outputs[_LOGITS].shape if _LOGITS in signature.outputs else None
    if not shape or len(shape) != 2:
        return []
    if (labels := config.get("id2label")) is None:  # transformers leaves out its default names.
        is_classifier = "ForSequenceClassification" in str(config.get("architectures"))
        return [f"LABEL_{index}" for index in range(shape[1] if is_classifier else 0)]
    if not isinstance(labels, dict) or labels.keys() != set(map(str, range(len(labels)))):
        raise InvalidInput(f"expected id2label to count up from 0, got {quoted(labels)}")
    if shape[1] != len(labels) and (shape[1] != -1 or len(labels) == 1):
        raise InvalidInput(f"expected {shape[1]} names in config.json, got {len(labels)}")
    return [str(labels[str(i)]).encode(errors="replace").decode() for i in range(len(labels))]


def _shows_token_axes(signature: Signature) -> bool:
    """If another dimension is free, nothing says whether padding would have to be cut from it."""
    return all(
        spec.shape is not None and -1 not in spec.shape[2 if len(spec.shape) == 3 else 1 :]
        for spec in signature.outputs.values()
    )
