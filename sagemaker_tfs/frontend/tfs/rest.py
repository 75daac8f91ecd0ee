"""TF Serving's REST API."""

from functools import partial
from typing import Any
from urllib.parse import unquote

from google.protobuf import json_format
from google.protobuf.message import Message

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.frontend.protocol import Request, Resources, Route
from sagemaker_tfs.inference import example_methods, tfs_uri
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import PredictCall, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.transport.replies import Reply, json_reply


def routes(resources: Resources) -> list[Route]:
    """AWS's container offers the API under /tfs. The last route is the first to be tried."""
    return [route(resources, "/tfs"), route(resources)]


def route(resources: Resources, root: str = "") -> Route:
    """The whole API is one route: TF Serving answers a wrong path or method with 400."""

    def handle(request: Request) -> Reply:
        method, path = request.environ["REQUEST_METHOD"], request.environ["RAW_URI"]
        path = path.removeprefix(root)
        return _answer(resources.inference, method, path, request.body, request.context)

    return Route(
        f"{root}(?i:/v1)(/|$)",
        "tfs-rest",
        {"*": handle},
        is_prefix=True,
        template_of=partial(_template, root),
        model_of=_model_of,
    )


def _model_of(environ: dict[str, Any]) -> str:
    match = tfs_uri.PATH.search(environ["RAW_URI"])
    return unquote(match["name"]) if match else ""


def _template(root: str, path: str) -> str:
    if not (match := tfs_uri.PATH.fullmatch(path.removeprefix(root))):
        return ""
    choice = "".join(f"/{kind}s/{{{kind}}}" for kind in ("version", "label") if match[kind])
    ending = f":{match['method']}" if match["method"] else "/metadata" if match["resource"] else ""
    return f"{root}/v1/models/{{name}}{choice}{ending}"


def _answer(
    inference: Inference, http_method: str, path: str, body: bytes, context: RequestContext
) -> Reply:
    match = tfs_uri.PATH.fullmatch(path)
    if match is None or http_method != ("POST" if match["method"] else "GET"):
        raise InvalidInput(
            f"Malformed request: {http_method} {quoted(path)}. Expected "
            "/v1/models/NAME[/versions/V|/labels/L], then :predict, :classify or :regress "
            "with POST, or nothing or /metadata with GET"
        )
    uri = tfs_uri.from_path(match)
    if match["method"]:
        return Reply(_infer(inference, uri, body, context))
    if match["resource"] != "metadata":
        return json_reply(_as_dict(inference.engines.status(uri.model, context)))
    metadata = inference.engines.metadata(uri.model, context).metadata
    definitions = serving.SignatureDefMap.FromString(metadata.metadata["signature_def"].value)
    spec = _as_dict(metadata.model_spec)
    return json_reply({"model_spec": spec, "metadata": {"signature_def": _as_dict(definitions)}})


def _infer(inference: Inference, uri: TfsUri, body: bytes, context: RequestContext) -> bytes:
    parse = partial(json_document.parse, body, inference.limits.json_depth, context)
    document = tfs_json.as_document(inference.compute(len(body), parse, context))
    if uri.method == "multi-inference":
        return example_methods.multi_inference(inference, uri, document, context)
    name = tfs_json.signature_name(document)
    if uri.method == "predict":
        answer = _predict(inference, inference.target(uri, name, context), document, context)
    else:
        read = partial(examples.from_json, document, None, context)
        data = inference.decode(len(body), read, context)
        answer = example_methods.answer(inference, uri, name, data, context)
    return inference.encode(answer.arrays, partial(json_writer.document, answer), context)


def _predict(
    inference: Inference, target: Target, document: tfs_json.Document, context: RequestContext
) -> Answer:
    decode = partial(tfs_json.decode, document, target.signature, inference.limits)
    inputs = inference.decode(context.body_bytes, decode, context)
    rows = len(next(iter(inputs.values()))) if "instances" in document else None
    outputs = inference.call(PredictCall(target, inputs), context).outputs
    assembled = columns.assembled(outputs, target.signature.traits, rows)
    return Answer("columns" if rows is None else "rows", assembled, context)


def _as_dict(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
