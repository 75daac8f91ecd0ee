"""TF Serving's REST API."""

import re
from functools import partial
from typing import Any
from urllib.parse import unquote

from google.protobuf import json_format
from google.protobuf.message import Message

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.frontend.protocol import Request, Resources, Route
from sagemaker_tfs.inference import documents
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.models.names import ModelRef, parse_version
from sagemaker_tfs.protos import serving
from sagemaker_tfs.transport.replies import Reply, json_reply

_URI = re.compile(
    r"(?i:/v1/models)/(?P<name>[^/:]+)"
    r"(?:(?i:/versions)/(?P<version>[0-9]+)|(?i:/labels)/(?P<label>[^/:]+))?"
    r"(?::(?P<verb>predict|classify|regress|multi-inference)|/(?P<resource>(?i:metadata)))?"
)


def routes(resources: Resources) -> list[Route]:
    """AWS's container offers the API under /tfs. The last route is the first to be tried."""
    return [route(resources, "/tfs"), route(resources)]


def route(resources: Resources, root: str = "") -> Route:
    """The whole API is one route: TF Serving answers a wrong path or method with 400."""

    def handle(request: Request) -> Reply:
        method, uri = request.environ["REQUEST_METHOD"], request.environ["RAW_URI"]
        uri = uri.removeprefix(root)
        return answer(resources.inference, method, uri, request.body, request.context)

    return Route(
        f"{root}(?i:/v1)(/|$)",
        "tfs-rest",
        {"*": handle},
        is_prefix=True,
        template_of=partial(_template, root),
    )


def _template(root: str, path: str) -> str:
    if not (match := _URI.fullmatch(path.removeprefix(root))):
        return ""
    choice = "".join(f"/{kind}s/{{{kind}}}" for kind in ("version", "label") if match[kind])
    ending = f":{match['verb']}" if match["verb"] else "/metadata" if match["resource"] else ""
    return f"{root}/v1/models/{{name}}{choice}{ending}"


def answer(
    inference: Inference, http_method: str, uri: str, body: bytes, context: RequestContext
) -> Reply:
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
        read = json_document.read_first if like_tfs else json_document.read
        value, is_plain = inference.compute(
            len(body), lambda: read(body, inference.rules.limits.json_depth, context), context
        )
        request = tfs_json.JsonRequest(tfs_json.as_document(value), body if is_plain else b"")
        result = documents.answer(inference, ref, verb, request, context)
        return Reply(documents.to_json(inference, result, context))
    if match["resource"] != "metadata":
        return json_reply(_as_dict(inference.backend.status(ref, context)))
    metadata = inference.backend.metadata(ref, context).metadata
    definitions = serving.SignatureDefMap.FromString(metadata.metadata["signature_def"].value)
    spec = _as_dict(metadata.model_spec)
    return json_reply({"model_spec": spec, "metadata": {"signature_def": _as_dict(definitions)}})


def _as_dict(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
