"""The JSON of OpenAI's embeddings API."""

import base64
from typing import Any, NamedTuple

import orjson

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import writer
from sagemaker_tfs.formats.json.document import LISTS, first_item, kind_of
from sagemaker_tfs.formats.text import reader
from sagemaker_tfs.tensors.dtypes import Array

_KEYS = {"input", "model", "encoding_format", "dimensions", "user"}
_FORMATS = ("float", "base64")


class Request(NamedTuple):
    texts: Array
    model: str | None
    is_base64: bool
    dimensions: int | None


def is_request(value: Any) -> bool:
    return type(value) is dict and "input" in value


def read(document: Any, body: Body) -> Request:
    if not is_request(document):
        got = f"the keys {listed(document)}" if type(document) is dict else kind_of(document)
        raise InvalidInput(f"expected an object with 'input', got {got}")
    if unknown := document.keys() - _KEYS:
        raise InvalidInput(f"expected keys among {listed(_KEYS)}, got {listed(unknown)}")
    items, model, dimensions = map(document.get, ("input", "model", "dimensions"))
    items = items if isinstance(items, LISTS) else [items]
    if not isinstance(first := first_item(items), str):
        got = kind_of(first) if items else "an empty list"
        raise InvalidInput(
            f"expected a string or a list of strings as 'input', got {got}; token ids are not "
            "taken, since a client's are those of OpenAI's tokenizer and not of this model's"
        )
    if model is not None and not isinstance(model, str):
        raise InvalidInput(f"expected a string as 'model', got {kind_of(model)}")
    if dimensions is not None and type(dimensions) is not int:
        raise InvalidInput(f"expected a whole number as 'dimensions', got {quoted(dimensions)}")
    if (encoding := document.get("encoding_format")) not in (None, *_FORMATS):
        raise InvalidInput(
            f"expected one of {listed(_FORMATS)} as 'encoding_format', got {quoted(encoding)}"
        )
    return Request(reader.from_json(items, body), model, encoding == "base64", dimensions)


def encode(request: Request, model: str, vectors: Array, tokens: int) -> bytes:
    if request.dimensions not in (None, width := vectors.shape[1]):
        raise InvalidInput(
            f"expected 'dimensions' to be this model's {width}, got {request.dimensions}"
        )
    if request.is_base64:
        rows = [b'"%b"' % base64.b64encode(row.astype("<f4").tobytes()) for row in vectors]
    else:
        rows = writer.rows("", vectors)
    item = b'{"object":"embedding","index":%d,"embedding":%b}'
    return b'{"object":"list","data":[%b],"model":%b,"usage":%b}' % (
        b",".join(item % pair for pair in enumerate(rows)),
        orjson.dumps(model),
        orjson.dumps({"prompt_tokens": tokens, "total_tokens": tokens}),
    )
