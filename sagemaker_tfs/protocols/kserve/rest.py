"""KServe v2's HTTP routes."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import parse_qs

from sagemaker_tfs.core import v2
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.protocols.interface import Request, Resources, Route, probe
from sagemaker_tfs.protocols.kserve import metadata
from sagemaker_tfs.protocols.kserve.metadata import model_ref
from sagemaker_tfs.transport import compression
from sagemaker_tfs.transport.replies import Reply, json_reply

_LABEL = "kserve-rest"


def routes(resources: Resources) -> Iterator[Route]:
    yield probe("/v2", GET=lambda _: json_reply(metadata.SERVER))
    yield probe("/v2/health/live", GET=lambda _: json_reply({"live": True}))
    yield probe("/v2/health/ready", GET=partial(_ready, resources))
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        yield Route(model, _LABEL, {"GET": partial(_model_metadata, resources)})
        yield probe(f"{model}/ready", GET=partial(_model_ready, resources))
        yield Route(f"{model}/infer", _LABEL, {"POST": partial(_infer, resources)})


def _ready(resources: Resources, _: Request) -> Reply:
    if problem := resources.table().problem:
        return json_reply({"ready": False, "error": problem}, 503)
    return json_reply({"ready": True})


def _model_ready(resources: Resources, _: Request, name: str, version: str | None = None) -> Reply:
    if metadata.is_ready(resources, model_ref(name, version)):
        return json_reply({"name": name, "ready": True})
    return json_reply({"name": name, "ready": False, "error": "its engine is down"}, 503)


def _model_metadata(
    resources: Resources, request: Request, name: str, version: str | None = None
) -> Reply:
    signature = parse_qs(request.environ["QUERY_STRING"]).get("signature_name", [""])[-1]
    ref = model_ref(name, version)
    return json_reply(metadata.of_model(resources, ref, signature, request.context))


def _infer(resources: Resources, request: Request, name: str, version: str | None = None) -> Reply:
    inference, ref = resources.inference, model_ref(name, version)
    length = v2_body.header_length(
        request.environ.get("HTTP_INFERENCE_HEADER_CONTENT_LENGTH"), request.body
    )
    limits, context = inference.rules.limits, request.context
    parsed = inference.compute(
        length, lambda: v2_body.parse(request.body, length, limits, context), context
    )
    body, json_bytes = v2.answer(inference, ref, parsed, request.context)
    reply = Reply(body)
    if json_bytes is not None:
        reply.content_type = "application/octet-stream"
        reply.headers["Inference-Header-Content-Length"] = str(json_bytes)
    # Clients list several encodings by default. Naming just one is a wish.
    encoding = request.environ.get("HTTP_ACCEPT_ENCODING", "").strip().lower()
    if encoding in ("gzip", "deflate"):
        request.context.charge(3 * len(body), "compressing the reply")
        reply.body = inference.compute(
            len(body), lambda: compression.deflate(body, encoding), request.context
        )
        reply.headers["Content-Encoding"] = encoding
    return reply
