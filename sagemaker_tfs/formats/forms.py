"""multipart/form-data: one file is read as that file, and several fields fill inputs by name."""

import base64
import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import falcon
from falcon.media.multipart import MultipartFormHandler

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats import files, named
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.json import tables
from sagemaker_tfs.formats.json.tfs import JsonRequest
from sagemaker_tfs.tensors.signatures import Signature

MEDIA_TYPE = "multipart/form-data"
_WORDS = {"": None, "true": True, "false": False}
_HANDLER = MultipartFormHandler()
_HANDLER.parse_options.max_body_part_count = 1024
_HANDLER.parse_options.max_body_part_buffer_size = 2**62  # The limit on the body applies instead.


class Part(NamedTuple):
    name: str
    filename: str | None
    content_type: str
    data: bytes


def decode(
    decode_file: Callable[[Part, Body, Signature], Inputs], body: Body, signature: Signature
) -> Inputs:
    parts = _parts(body)
    uploads = [part for part in parts if part.filename is not None]
    view = signature.as_named([part.name for part in parts])
    wanted = {named.key(name) for name in (*view.inputs, *body.options.table.keep)}
    others = [part for part in parts if part.filename is None and named.key(part.name) in wanted]
    if len(uploads) == 1 and not others:  # Any other field, such as a button's, means nothing.
        return decode_file(uploads[0], replace(body, data=uploads[0].data), signature)
    columns: dict[str, list[Any]] = {}
    texts = {named.key(name) for name, spec in view.inputs.items() if spec.dtype.kind == "string"}
    texts |= set(map(named.key, body.options.table.keep)) - set(map(named.key, view.inputs))
    for part in parts:
        is_only_input = len(view.inputs) == 1 and (part.filename is not None or len(parts) == 1)
        name = next(iter(view.inputs)) if is_only_input else part.name
        if (
            part.filename is not None
            and named.key(name) not in texts
            and not signature.may_take_files
        ):
            raise InvalidInput(
                f"expected one file alone, or numbers in text fields, got the file {name!r} "
                "among other fields"
            )
        columns.setdefault(name, []).append(_value(part, named.key(name) in texts))
    if len(set(map(len, columns.values()))) != 1:
        got = ", ".join(f"{len(values)} of {name!r}" for name, values in columns.items())
        raise InvalidInput(
            f"expected a field for each of {listed(view.inputs)}, all equally often, "
            f"got {got or 'none'}"
        )
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    read = partial(tables.decode, JsonRequest({"instances": records}), body=body)
    return files.read_within(read, body, signature) if signature.may_take_files else read(signature)


def _parts(body: Body) -> list[Part]:
    header = f'{MEDIA_TYPE}; boundary="{body.parameters.get("boundary", "")}"'
    try:
        form = _HANDLER.deserialize(io.BytesIO(body.data), header, len(body.data))
        # A browser sends a file input that was left empty as a part with no name or content.
        found = [Part(p.name or "", p.filename, p.content_type, p.data) for p in form]
    except (falcon.HTTPError, ValueError) as error:
        cause = getattr(error, "description", None) or error
        raise InvalidInput(f"expected a whole multipart form, got this fault: {cause}") from None
    return [part for part in found if part.data or part.filename != ""]


def _value(part: Part, is_text: bool) -> Any:
    """Spell a field as JSON would, whose reader then types it and words any error."""
    if is_text or part.filename is not None:
        return (
            _text(part) if part.filename is None else {"b64": base64.b64encode(part.data).decode()}
        )
    text = _text(part).strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (json.loads, float, lambda values: json.loads(f"[{values}]")):
        with suppress(ValueError, RecursionError):
            return read(text)
    return _text(part)


def _text(part: Part) -> str:
    try:
        return part.data.decode()
    except UnicodeDecodeError:
        raise InvalidInput(
            f"field {part.name!r}: expected UTF-8 text, or a file with a name, got other bytes"
        ) from None
