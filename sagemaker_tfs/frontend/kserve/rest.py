"""KServe v2's HTTP routes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qs

import orjson

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.frontend.kserve import metadata, repository, v1
from sagemaker_tfs.frontend.kserve.metadata import model_ref
from sagemaker_tfs.frontend.protocol import Lane, Request, Resources, Route, probe
from sagemaker_tfs.inference import tfs_uri, v2
from sagemaker_tfs.transport import compression
from sagemaker_tfs.transport.replies import Reply, json_reply

_LABEL = "kserve-rest"
_LONGEST_INDEX_REQUEST = 4096


def routes(resources: Resources) -> Iterator[Route]:
    yield probe("/v2", GET=lambda _: json_reply(metadata.SERVER))
    yield probe("/v2/health/live", GET=lambda _: json_reply({"live": True}))
    yield probe("/v2/health/ready", GET=partial(_ready, resources))
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        yield Route(model, _LABEL, {"GET": partial(_describe, metadata.of_model, resources)})
        yield Route(
            f"{model}/config", _LABEL, {"GET": partial(_describe, metadata.config, resources)}
        )
        yield probe(f"{model}/ready", GET=partial(_model_ready, resources))
        yield Route(f"{model}/infer", _LABEL, {"POST": partial(_infer, resources)})
    yield Route("/v2/repository/index", _LABEL, {"POST": partial(_index, resources)})
    refusal = {"POST": lambda _, name: repository.refuse_change(name)}
    for change in ("load", "unload"):
        yield Route(f"/v2/repository/models/{{name}}/{change}", _LABEL, refusal, Lane.NONE)
    if resources.settings.kserve_v1:
        yield from v1.routes(resources)


def _ready(resources: Resources, _: Request) -> Reply:
    if problem := resources.table().problem:
        return json_reply({"ready": False, "error": problem}, 503)
    return json_reply({"ready": True})


def _model_ready(resources: Resources, _: Request, name: str, version: str | None = None) -> Reply:
    if metadata.is_ready(resources, model_ref(name, version)):
        return json_reply({"name": name, "ready": True})
    return json_reply({"name": name, "ready": False, "error": repository.ENGINE_IS_DOWN}, 503)


def _describe(
    describe: Callable[..., dict[str, Any]],
    resources: Resources,
    request: Request,
    name: str,
    version: str | None = None,
) -> Reply:
    signature = parse_qs(request.environ["QUERY_STRING"]).get("signature_name", [""])[-1]
    ref = model_ref(name, version)
    return json_reply(describe(resources, ref, signature, request.context))


def _index(resources: Resources, request: Request) -> Reply:
    body, options = request.body, None
    if len(body) <= _LONGEST_INDEX_REQUEST:
        with suppress(orjson.JSONDecodeError):
            options = orjson.loads(body.strip() or b"{}")
    only_ready = options.get("ready", False) if isinstance(options, dict) else None
    if not isinstance(only_ready, bool):
        got = quoted(body[:_LONGEST_INDEX_REQUEST].decode(errors="replace"))
        raise InvalidInput(f'expected no body, {{"ready": true}} or {{"ready": false}}, got {got}')
    return json_reply(repository.index(resources, only_ready, request.context))


def _infer(resources: Resources, request: Request, name: str, version: str | None = None) -> Reply:
    inference, uri = resources.inference, tfs_uri.from_kserve(name, version)
    length = v2_body.header_length(
        request.environ.get("HTTP_INFERENCE_HEADER_CONTENT_LENGTH"), request.body
    )
    limits, context = inference.limits, request.context
    parsed = inference.compute(
        length, lambda: v2_body.parse(request.body, length, limits, context), context
    )
    target = inference.target(uri, parsed.text_parameter("signature_name"), context)
    body, json_bytes = v2.answer(inference, target, parsed, context)
    reply = Reply(body)
    if json_bytes is not None:
        reply.content_type = "application/octet-stream"
        reply.headers["Inference-Header-Content-Length"] = str(json_bytes)
    # Clients list several encodings by default. Naming just one is a wish.
    encoding = request.environ.get("HTTP_ACCEPT_ENCODING", "").strip().lower()
    if encoding in ("gzip", "deflate"):
        reply.body = inference.compute(
            len(body), lambda: compression.deflate(body, encoding), request.context
        )
        reply.headers["Content-Encoding"] = encoding
    return reply
