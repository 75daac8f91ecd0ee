"""Models' contracts as an OpenAPI 3.1 document."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import quote

from sagemaker_tfs.inference.tfs_uri import HEADER
from sagemaker_tfs.models.contract import Contract, Schema

_MOST_EXAMPLE_VALUES = 4096
_JSON = "application/json"
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_TEXT = {"schema": {"type": "string"}}
_OTHER_BODIES = {
    "table": {"text/csv": _TEXT},
    "text": {"text/csv": _TEXT},
    "image": {"image/jpeg": _BYTES, "image/png": _BYTES},
    "file": {"application/octet-stream": _BYTES},
}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_SCRIPT = "is behind a script, which alone knows what it takes and gives."


class Described(NamedTuple):
    name: str
    attributes: dict[str, str]  # that a request must send to reach it
    contract: Contract | None  # None if it is behind a script


def document(models: list[Described], by_path: bool) -> dict[str, Any]:
    """A server that loads on request has a path for each model, and any other has one for all."""
    schemas: dict[str, Schema] = {"Error": _ERROR}
    keys = dict(zip((model.name for model in models), _identifiers(models), strict=True))
    for model in models:
        if model.contract:
            schemas[f"{keys[model.name]}Request"] = model.contract.request
            schemas[f"{keys[model.name]}Reply"] = model.contract.reply
    if by_path:
        paths = {
            f"/models/{quote(m.name, safe='')}/invoke": _path([m], keys, f"invoke{keys[m.name]}")
            for m in models
        }
    else:
        paths = {"/invocations": _path(models, keys, "invoke")} if models else {}
    ping = {"200": {"description": "It is ready."}, "503": _error("It is not ready.")}
    paths["/ping"] = {"get": {"operationId": "ping", "responses": ping}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "sagemaker-tfs",
            "version": version("sagemaker-tfs"),
            "description": "This describes up to 100 loaded models. "
            "Add `?model=NAME` for one alone, with `version` and `signature` if you like.",
        },
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {"schemas": schemas},
    }


def _identifiers(models: list[Described]) -> Iterator[str]:
    """A schema's name may hold few characters, so two models' names may come out the same."""
    taken = set()
    for number, model in enumerate(models):
        name = "".join(map(str.capitalize, re.findall("[A-Za-z0-9]+", model.name)))
        while name in taken or not name[:1].isalpha():
            name = f"Model{number}{name}"
        taken.add(name)
        yield name


def _path(models: list[Described], keys: dict[str, str], operation: str) -> dict[str, Any]:
    bodies: dict[str, Any] = {}
    replies: dict[str, Any] = {}
    typed = [model for model in models if model.contract]
    if typed:
        examples = {}
        for name, _, contract in typed:
            assert contract
            bodies |= _OTHER_BODIES.get(contract.kind, {})
            if example := contract.example(_MOST_EXAMPLE_VALUES):
                examples[keys[name]] = {"summary": name, "value": example}
        request = _any_of([f"{keys[model.name]}Request" for model in typed])
        bodies = {_JSON: {"schema": request, "examples": examples}, **bodies}
        replies = {_JSON: {"schema": _any_of([f"{keys[model.name]}Reply" for model in typed])}}
    if len(typed) < len(models):
        bodies["*/*"] = replies["*/*"] = {}
    header = {
        "name": HEADER,
        "in": "header",
        "description": "It chooses the model, the version and the signature.",
        "schema": {"type": "string"},
        "examples": {
            keys[name]: {"summary": name, "value": ",".join(map("=".join, attributes.items()))}
            for name, attributes, _ in models
        },
    }
    scripted = [f"Model `{model.name}` {_SCRIPT}" for model in models if not model.contract]
    return {
        "post": {
            "operationId": operation,
            "summary": "Get a model's predictions.",
            "description": " ".join(scripted) or "Send each example with the header of its name.",
            "parameters": [header],
            "requestBody": {"required": True, "content": bodies},
            "responses": {
                "200": {"description": "The model's answer.", "content": replies},
                "400": _error("The request does not suit the model."),
                "default": _error("The request failed."),
            },
        }
    }


def _any_of(names: list[str]) -> Schema:
    references = [{"$ref": f"#/components/schemas/{name}"} for name in names]
    return references[0] if len(references) == 1 else {"anyOf": references}


def _error(description: str) -> dict[str, Any]:
    return {"description": description, "content": {_JSON: {"schema": _any_of(["Error"])}}}
