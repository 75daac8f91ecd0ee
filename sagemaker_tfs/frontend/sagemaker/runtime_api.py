"""The SageMaker Runtime API, so that boto3 code runs locally by changing `endpoint_url` alone."""

import json
import struct
import zlib
from collections.abc import Generator
from contextlib import suppress

from sagemaker_tfs.errors import Conflict, InvalidInput
from sagemaker_tfs.frontend.protocol import Request, Resources
from sagemaker_tfs.frontend.sagemaker import dispatch, on_demand
from sagemaker_tfs.frontend.sagemaker.multi_model import check_model_name
from sagemaker_tfs.transport.replies import Reply, as_serving_error

_EVENT_HEADERS = b"".join(
    struct.pack(
        f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value
    )  # 7: a string
    for name, value in ((b":message-type", b"event"), (b":event-type", b"PayloadPart"))
)


def invoke(resources: Resources, request: Request, endpoint: str) -> Reply:
    name = _target(resources, request) if resources.settings.multi_model else None
    answer = on_demand.invoke if resources.settings.on_demand else dispatch.invoke
    reply = answer(resources, request, name)
    reply.headers["X-Amzn-Invoked-Production-Variant"] = "AllTraffic"
    return reply


def invoke_streaming(resources: Resources, request: Request, endpoint: str) -> Reply:
    request.environ["HTTP_ACCEPT"] = request.environ.get("HTTP_X_AMZN_SAGEMAKER_ACCEPT", "")
    reply = invoke(resources, request, endpoint)
    reply.headers["X-Amzn-SageMaker-Content-Type"] = reply.content_type
    reply.content_type = "application/vnd.amazon.eventstream"
    reply.body = _event(reply.body) if isinstance(reply.body, bytes) else _events(reply.body)
    return reply


def _target(resources: Resources, request: Request) -> str:
    """Load the model on first use, as SageMaker does, from under the model directory."""
    target: str | None = request.environ.get(dispatch.TARGET_MODEL)
    if not target:
        raise InvalidInput("a multi-model endpoint needs TargetModel, but none came")
    target = target.lstrip("/")
    check_model_name(target)
    stem, models = target.removesuffix(".tar.gz"), resources.table().models
    if target not in models and stem in models:
        return stem
    if target not in models:
        root = resources.settings.model_dir.absolute()
        with suppress(Conflict):
            path = root / target if (root / target).exists() else root / stem
            request.context.without_slot(lambda: resources.supervisor.load(target, str(path)))
    return target


def model_error(cause: Exception) -> Reply:
    """Wrap an error as SageMaker does, so that boto3 raises ModelError and does not retry."""
    error = as_serving_error(cause)
    original = json.dumps({"error": str(error)})
    side = "client" if error.status < 500 else "server"
    body = {
        "error": str(error),
        "Message": f"Received {side} error ({error.status}) from primary with message {original}",
        "OriginalStatusCode": error.status,
        "OriginalMessage": original[:2048],
    }
    return Reply(json.dumps(body).encode(), status=424, headers={"X-Amzn-ErrorType": "ModelError"})


def _event(payload: bytes) -> bytes:
    prelude = struct.pack(">II", 16 + len(_EVENT_HEADERS) + len(payload), len(_EVENT_HEADERS))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + _EVENT_HEADERS + payload
    return message + struct.pack(">I", zlib.crc32(message))


def _events(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    try:
        yield from map(_event, chunks)
    finally:
        chunks.close()
