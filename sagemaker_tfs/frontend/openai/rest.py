"""POST /v1/embeddings."""

import json
from collections.abc import Iterator
from functools import partial

from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.text import openai
from sagemaker_tfs.frontend.protocol import Request, Resources, Route
from sagemaker_tfs.inference import embeddings, tfs_uri
from sagemaker_tfs.transport.replies import Reply, as_serving_error, error_reply

PATH = "/v1/embeddings"


def routes(resources: Resources) -> Iterator[Route]:
    yield Route(PATH, "openai", {"POST": partial(_embed, resources)}, on_error=_error_reply)


def _embed(resources: Resources, request: Request) -> Reply:
    inference, context = resources.inference, request.context
    body = Body(request.body, inference.limits, meter=context)

    def decode() -> openai.Request:
        return openai.read(json_document.parse(body.data, body.limits.json_depth, context), body)

    parsed = inference.decode(len(body.data), decode, context)
    default = resources.table().default_model or resources.settings.default_model
    target = inference.default_target(tfs_uri.from_openai(parsed.model, default), "", context)
    return Reply(embeddings.answer(inference, target, parsed, context))


def _error_reply(cause: Exception) -> Reply:
    reply = error_reply(error := as_serving_error(cause))
    fields = {
        "message": str(error),
        "type": "invalid_request_error" if error.status < 500 else "server_error",
        "param": None,
        "code": {404: "model_not_found", 429: "rate_limit_exceeded"}.get(error.status),
    }
    reply.body = json.dumps({"error": fields}).encode()
    return reply
