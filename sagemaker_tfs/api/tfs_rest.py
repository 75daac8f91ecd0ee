"""TF Serving's REST API, for the front end and the embedded engine alike."""

import re
from typing import Any
from urllib.parse import unquote

from google.protobuf import json_format
from google.protobuf.message import Message

from sagemaker_tfs.api.inference import Inference
from sagemaker_tfs.api.replies import Reply, json_reply
from sagemaker_tfs.backend.interface import ModelRef, Trace
from sagemaker_tfs.codecs import json_document, tfs_json
from sagemaker_tfs.codecs.attributes import parse_version
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.protos import serving

_URI = re.compile(
    r"(?i:/v1/models)/(?P<name>[^/:]+)"
    r"(?:(?i:/versions)/(?P<version>[0-9]+)|(?i:/labels)/(?P<label>[^/:]+))?"
    r"(?::(?P<verb>predict|classify|regress|multi-inference)|/(?P<resource>(?i:metadata)))?"
)


def answer(inference: Inference, http_method: str, uri: str, body: bytes, trace: Trace) -> Reply:
    match = _URI.fullmatch(uri)
    verb, like_tfs = match and match["verb"], inference.rules.like_tfs
    if (
        match is None
        or http_method != ("POST" if verb else "GET")
        or (like_tfs and verb == "multi-inference")
    ):
        raise InvalidInput(
            f"Malformed request: {http_method} {quoted(uri)}. Expected "
            "/v1/models/NAME[/versions/V|/labels/L], then :predict, :classify or :regress "
            "with POST, or nothing or /metadata with GET"
        )
    version = parse_version(match["version"], "the version") if match["version"] else None
    ref = ModelRef(unquote(match["name"]), version, match["label"] and unquote(match["label"]))
    if verb:
        parse = json_document.parse_first if like_tfs else json_document.parse
        value = inference.compute(len(body), lambda: parse(body, inference.rules.limits.json_depth))
        result = inference.run_document(ref, verb, tfs_json.as_document(value), trace, body)
        return Reply(inference.to_json(result))
    if match["resource"] != "metadata":
        return json_reply(_as_dict(inference.backend.status(ref, trace)))
    metadata = inference.backend.metadata(ref, trace).metadata
    definitions = serving.SignatureDefMap.FromString(metadata.metadata["signature_def"].value)
    spec = _as_dict(metadata.model_spec)
    return json_reply({"model_spec": spec, "metadata": {"signature_def": _as_dict(definitions)}})


def _as_dict(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
