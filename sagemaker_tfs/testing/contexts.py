"""A handler's `context`, with no server behind it."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sagemaker_tfs.errors import listed
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.scripts.context import Context

Predict = Callable[..., Mapping[str, Any]]
_KEYWORDS = ("model_name", "model_version", "model_label", "signature_name")
# There is no such port, so a call to the model fails at once. `requests` would take 0 for 80.
_NO_PORT = 65_536


def make_context(*, predict: Predict | None = None, **fields: Any) -> Context:
    """Return the context of a JSON request. Any field may be given by its name.

    `predict` stands for the models. It gets the inputs as NumPy arrays, with the keywords that
    the script gave to `context.predict`, and returns the outputs by name.
    """
    if unknown := fields.keys() - set(Context._fields):
        raise TypeError(f"expected fields among {listed(Context._fields)}, got {listed(unknown)}")
    if fields.get("model_version") is not None:  # a real one is the header's text
        fields["model_version"] = str(fields["model_version"])
    attributes = tfs_uri.parse(fields.get("custom_attributes") or "")
    chosen = {
        name: fields.get(name, getattr(attributes, name))
        for name in ("model_name", "model_version", "method")
    }
    attributes = attributes._replace(**chosen)
    defaults: dict[str, Any] = {
        **chosen,
        "rest_uri": attributes.uri(attributes.model_name or "model").url(_NO_PORT),
        "grpc_port": str(_NO_PORT),
        "channel": None,
        "custom_attributes": None,
        "request_content_type": "application/json",
        "accept_header": "application/json",
        "content_length": 0,
        "timeout": 60,
    }
    context = Context(**defaults | fields)
    context._predict = partial(_call, predict)
    return context


def _call(predict: Predict | None, inputs: Any, *target: Any) -> dict[str, Any]:
    """Both ways, values pass through the same packing as between a script and the server."""
    if predict is None:
        raise RuntimeError("the script called context.predict; give make_context a `predict`")
    keywords = {k: value for k, value in zip(_KEYWORDS, target, strict=True) if value is not None}
    outputs = predict(_received(inputs), **keywords)
    if not isinstance(outputs, Mapping):
        raise TypeError(
            f"`predict` must return a dict of outputs by name, got {type(outputs).__name__}"
        )
    unpacked: dict[str, Any] = wire.unpack(_packed(outputs), writable=True)
    return unpacked


def _received(inputs: Any) -> Any:
    kind, value = wire.pack(inputs)
    if kind == "json":  # records, or rows of different lengths
        (document,) = json.loads(value).values()
        return document
    arrays = wire.unpack(dict(value), writable=True)
    return arrays.get(None, arrays)


def _packed(output: Any) -> Any:
    """As from a real model, a sparse tensor is a dict, and uneven rows are a list."""
    if isinstance(output, Mapping):
        return {name: _packed(part) for name, part in output.items()}
    try:
        return wire.pack_array(output)
    except (ValueError, TypeError):
        if not isinstance(output, list | tuple):
            raise TypeError(
                f"expected numbers or strings from `predict`, got {type(output).__name__}"
            ) from None
        return [_packed(row) for row in output]
