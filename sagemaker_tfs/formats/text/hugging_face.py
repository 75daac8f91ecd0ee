"""The JSON of Hugging Face's SageMaker containers.

Its inference toolkit answers as transformers' pipelines do, and Text Embeddings Inference (TEI) has
shapes of its own. A classifier follows the toolkit, except for bodies that only TEI takes. An
embedding model follows TEI.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.formats.json import writer
from sagemaker_tfs.formats.json.document import LISTS, first_item
from sagemaker_tfs.formats.json.tfs import JsonRequest, is_named
from sagemaker_tfs.formats.options import EMBEDDING, INPUT_IDS, TextOptions
from sagemaker_tfs.formats.text import reader
from sagemaker_tfs.formats.text.reader import TEXT
from sagemaker_tfs.tensors.columns import Column
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.ranked import Ranked

Shape = Literal["text", "object", "list", "lists", "rerank"]
_FUNCTIONS = ("softmax", "sigmoid", "none")
_FLAGS = ("truncate", "truncation", "normalize", "raw_scores", "return_text")
_IGNORED = ("padding", "batch_size", "options", "signature_name")  # These change no answer.
_KEYS = {*_FLAGS, *_IGNORED, "top_k", "max_length", "function_to_apply", "truncation_direction"}
_TOKEN_VECTORS = "last_hidden_state"


@dataclass(frozen=True)
class Request:
    texts: Array
    options: TextOptions  # the model's, as the request's parameters change them
    shape: Shape
    lists_classes: bool  # If not, each text gets its best class alone.
    is_nested: bool  # One text is answered as a list of one is.
    returns_text: bool


def read(body: Body, options: TextOptions, is_hub_client: bool) -> Request | None:
    """Return None for another kind of body.

    huggingface_hub's client takes the first item of a reply for the list of a text's classes.
    """
    if not (found := _find(body.parsed)):
        return None
    shape, items, given = found
    parameters = given.pop("parameters", None) or {}
    if not isinstance(parameters, dict):
        raise InvalidInput(f"expected an object as 'parameters', got {quoted(parameters)}")
    asked = given.pop("query") if shape == "rerank" else None
    given = {k: v for k, v in (given | parameters).items() if v is not None or k == "top_k"}
    if given.pop("return_all_scores", False):
        given.setdefault("top_k", None)
    if not items:
        raise InvalidInput("expected at least one text, got an empty list")
    texts = reader.from_json(items, body)
    if shape == "rerank":
        query = reader.from_json([asked], body)
        if texts.shape[1] > 1 or not (options.classes and options.is_one_score):
            raise InvalidInput("'query' and 'texts' need single texts, and a model with one score")
        texts = np.column_stack([np.repeat(query, len(texts)), texts])
    lists_classes = "top_k" in given or shape == "lists" or is_hub_client
    options = _adjusted(options, given, lists_classes)
    returns_text = given.get("return_text", False)
    return Request(texts, options, shape, lists_classes, is_hub_client, returns_text)


def encode(request: Request, answer: Answer) -> bytes:
    outputs, is_one = answer.arrays, request.shape in ("text", "object")
    first = next(iter(outputs.values()))
    if isinstance(first, Ranked):
        if request.shape == "rerank":
            return _reranked(request, first)
        rows = _rows(first, answer)
        if not request.lists_classes:
            rows = [row[1:-1] for row in rows]
        is_bare = request.lists_classes or request.shape == "object"
        return rows[0] if is_one and is_bare and not request.is_nested else _list(rows)
    if request.options.embedding:
        return writer.tensor(EMBEDDING, first, answer.meter)
    if _TOKEN_VECTORS in outputs:  # The pipeline gives each text as a batch of one.
        rows = [_list([row]) for row in _rows(outputs[_TOKEN_VECTORS], answer)]
        return rows[0] if is_one else _list(rows)
    return writer.document(answer._replace(form="columns"))


def _find(request: JsonRequest | None) -> tuple[Shape, Any, dict[str, Any]] | None:
    """Return the body's shape, its list of texts, and its other keys."""
    if request is None:
        return None
    bare = request.bare
    if is_named(bare) and type(bare.get("query")) is str and isinstance(bare.get("texts"), LISTS):
        return "rerank", bare["texts"], {k: v for k, v in bare.items() if k != "texts"}
    others = dict(request.document)
    value = others.pop("inputs", None)
    if _is_text(value):
        return "text" if isinstance(value, str) else "object", [value], others
    if isinstance(value, LISTS):
        if _is_text(first := first_item(value)):
            return "list", value, others
        if isinstance(first, LISTS) and isinstance(first_item(first), str):
            return "lists", value, others
    return None


def _is_text(value: Any) -> bool:
    if is_named(value):
        return isinstance(value.get(TEXT), str) and INPUT_IDS not in value
    return isinstance(value, str)


def _adjusted(options: TextOptions, given: dict[str, Any], lists_classes: bool) -> TextOptions:
    if unknown := given.keys() - _KEYS:
        raise InvalidInput(f"expected parameters among {listed(_KEYS)}, got {listed(unknown)}")
    for key in _FLAGS:
        if type(given.get(key, False)) is not bool:
            raise InvalidInput(f"expected true or false as {key!r}, got {quoted(given[key])}")
    length, top_k = given.get("max_length", options.max_length), given.get("top_k")
    if type(length) is not int or not 0 < length <= options.max_length:
        raise InvalidInput(
            f"expected a 'max_length' from 1 to {options.max_length}, got {quoted(length)}"
        )
    if top_k is not None and (type(top_k) is not int or top_k < 1):
        raise InvalidInput(f"expected null or a number from 1 as 'top_k', got {quoted(top_k)}")
    function = "none" if given.get("raw_scores") else given.get("function_to_apply")
    if function not in (None, *_FUNCTIONS):
        raise InvalidInput(
            f"expected one of {listed(_FUNCTIONS)} as 'function_to_apply', got {quoted(function)}"
        )
    if function == "softmax" and options.is_one_score:
        raise InvalidInput("expected 'sigmoid' or 'none' for a model with one score, got 'softmax'")
    if given.get("normalize") and not options.embedding:
        raise InvalidInput("'normalize' needs an embedding; set `[text] pooling` in serving.toml")
    if side := given.get("truncation_direction"):
        if str(side).lower() not in ("left", "right"):
            raise InvalidInput(f"expected 'left' or 'right' to truncate, got {quoted(side)}")
        options = replace(options, truncates_left=side.lower() == "left")
    if classes := options.classes:
        classes = replace(classes, top_k=top_k if lists_classes else 1)
        if function:
            classes = replace(classes, softmax=function == "softmax")
            options = replace(options, sigmoid=function == "sigmoid")
    return replace(
        options,
        classes=classes,
        max_length=length,
        truncate=given.get("truncate", given.get("truncation", options.truncate)),
        normalize=given.get("normalize", options.normalize),
    )


def _reranked(request: Request, ranked: Ranked) -> bytes:
    order = np.argsort(-ranked.scores[:, 0], kind="stable")
    fields: dict[str, Column] = {"index": order, "score": ranked.scores[order, 0]}
    if request.returns_text:
        fields[TEXT] = request.texts[order, 1]
    return writer.content(Answer("rows", fields))


def _rows(column: Column, answer: Answer) -> list[bytes]:
    parts = writer.in_parts(Answer("rows", {"": column}, answer.meter))
    return [row for part in parts for row in writer.records(part)]


def _list(items: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)
