"""SageMaker's routes."""

from collections.abc import Callable, Iterator
from functools import partial
from time import time
from typing import Any

from sagemaker_tfs.errors import NotFound, OutOfResources, Unavailable, quoted
from sagemaker_tfs.frontend.protocol import UNKNOWN, Handler, Lane, Request, Resources, Route, probe
from sagemaker_tfs.frontend.sagemaker import on_demand, runtime_api
from sagemaker_tfs.frontend.sagemaker.dispatch import TARGET_MODEL, invoke
from sagemaker_tfs.frontend.sagemaker.multi_model import Models
from sagemaker_tfs.frontend.sagemaker.scripted import ATTRIBUTES
from sagemaker_tfs.frontend.telemetry.capture import Capture, Exchange
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.models import faults
from sagemaker_tfs.models.options.traffic import ONE_VERSION_PREFIX
from sagemaker_tfs.transport.replies import Reply, error_reply, json_reply

_LABEL = "sagemaker"
_ON_DEMAND_HINT = "expected /models/NAME or /models/NAME/invoke, with any / in the name as %2F"
_OnError = Callable[[Exception], Reply]


def routes(resources: Resources) -> Iterator[Route]:
    settings = resources.settings

    def ping(_: Request) -> Reply:
        if problem := resources.table().problem:
            raise Unavailable(problem)
        return Reply(b'{"status":"ready"}')

    def model_of(environ: dict[str, Any]) -> str:
        target = environ.get(TARGET_MODEL, "") if settings.loads_on_request else ""
        return (
            target.lstrip("/").removesuffix(".tar.gz")
            or tfs_uri.parse(environ.get(ATTRIBUTES, "")).model_name
            or resources.table().default_model
            or settings.default_model
            or ""
        )

    on_error: _OnError = error_reply
    on_runtime_error: _OnError = runtime_api.model_error
    if settings.multi_model:
        on_error, on_runtime_error = _with_507(on_error), _with_507(on_runtime_error)

    def posting(handler: Handler) -> dict[str, Handler]:
        handler = partial(handler, resources)
        if resources.capture:
            handler = partial(_captured, resources.capture, settings.loads_on_request, handler)
        return {"POST": handler}

    invocation = posting(on_demand.invoke if settings.on_demand else invoke)
    yield probe("/ping", GET=ping, POST=ping)
    yield probe("/execution-parameters", GET=lambda _: json_reply(settings.execution_parameters))
    yield Route("/invocations", _LABEL, invocation, on_error=on_error, model_of=model_of)
    for name, handlers in (
        ("invocations", posting(runtime_api.invoke)),
        ("invocations-response-stream", {"POST": partial(runtime_api.invoke_streaming, resources)}),
    ):
        path = f"/endpoints/{{endpoint}}/{name}"
        yield Route(path, _LABEL, handlers, on_error=on_runtime_error, model_of=model_of)
    if not settings.multi_model:
        hint = _ON_DEMAND_HINT if settings.on_demand else "it needs SAGEMAKER_MULTI_MODEL=true"
        yield Route("/models", UNKNOWN, {"*": partial(_no_route, hint)}, Lane.NONE, is_prefix=True)
        if settings.on_demand:
            yield Route("/models/{name}/invoke", _LABEL, invocation)
            listing = {"GET": partial(on_demand.page, resources)}
            yield Route("/models", "management", listing, Lane.MANAGEMENT)
            one = {"GET": partial(on_demand.describe, resources)}
            yield Route("/models/{name}", "management", one, Lane.MANAGEMENT)
        return
    models = Models(resources)
    yield Route("/models/{name}/invoke", _LABEL, invocation, on_error=on_error)
    yield Route("/models", "management", {"GET": models.page, "POST": models.load}, Lane.MANAGEMENT)
    one_model = {"GET": models.describe, "DELETE": models.unload}
    yield Route("/models/{name}", "management", one_model, Lane.MANAGEMENT)


def _captured(
    capture: Capture, names_model: bool, handler: Handler, request: Request, **fields: str
) -> Reply:
    """Only answers are captured. Errors and streams have nothing for `replay` to compare."""
    # A replay of the captures would otherwise add to them without end.
    if request.context.id.startswith(ONE_VERSION_PREFIX) or not capture.is_chosen():
        return handler(request, **fields)
    body, environ, context = request.body, request.environ, request.context
    reply = handler(request, **fields)
    if reply.status == 200 and isinstance(reply.body, bytes):
        attributes = environ.get(ATTRIBUTES, "")
        if names_model:  # The path or a header may have named the model.
            attributes = f"{attributes},tfs-model-name={context.model}".lstrip(",")
        sent = body, environ.get("CONTENT_TYPE", "")
        capture.add(Exchange(context.id, attributes, *sent, reply.body, reply.content_type, time()))
    return reply


def _with_507(on_error: _OnError) -> _OnError:
    """That status tells SageMaker to make room, by unloading models that are not in use."""

    def reply(error: Exception) -> Reply:
        if faults.is_out_of_memory(error):
            error = OutOfResources(f"Memory exhausted: {str(error) or type(error).__name__}")
        return on_error(error)

    return reply


def _no_route(hint: str, request: Request) -> Reply:
    path = quoted(request.environ["PATH_INFO"])
    raise NotFound(f"no route {path}; {hint}")
