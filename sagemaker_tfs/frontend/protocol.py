"""What a worker gives a protocol, and what the protocol gives back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from sagemaker_tfs.frontend.telemetry.capture import Capture
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.scripts.client import ScriptClient
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.control import ControlClient
from sagemaker_tfs.state.table import ModelTable
from sagemaker_tfs.transport.grpc_server import Service
from sagemaker_tfs.transport.replies import Reply, error_reply

PROBE = "probe"  # the label of health checks and scrapes, which are logged only if they fail
UNKNOWN = "unknown"  # the label of paths that no protocol serves


@dataclass(frozen=True)
class Resources:
    settings: Settings
    table: Callable[[], ModelTable]
    inference: Inference
    engines: EngineClient
    scripts: ScriptClient
    supervisor: ControlClient
    capture: Capture | None = None


@dataclass(slots=True)
class Request:
    environ: dict[str, Any]
    body: bytes
    context: RequestContext


Handler = Callable[..., Reply]  # takes the Request, then the path's fields by name


class Lane(Enum):
    """Which limit on running and waiting requests a route counts towards."""

    NONE = auto()
    INFERENCE = auto()
    MANAGEMENT = auto()  # its own, so that slow loads take no slot from invocations


@dataclass(frozen=True)
class Route:
    path: str  # a Falcon template or, with `is_prefix`, a regular expression
    label: str  # the protocol, in logs and metrics
    handlers: Mapping[str, Handler]  # by HTTP method; "*" takes any
    lane: Lane = Lane.INFERENCE
    is_prefix: bool = False
    on_error: Callable[[Exception], Reply] = error_reply
    # With `is_prefix`, what names a path in traces, without the client's own words.
    template_of: Callable[[str], str] = lambda _: ""
    # This finds the model's name in the environ, unless the path has a field called `name`.
    model_of: Callable[[dict[str, Any]], str] = lambda _: ""


def probe(path: str, **handlers: Handler) -> Route:
    return Route(path, PROBE, handlers, Lane.NONE)


@dataclass(frozen=True)
class Protocol:
    paths: tuple[str, ...]  # for the message of a 404
    routes: Callable[[Resources], Iterable[Route]]
    grpc_services: Callable[[Resources], Iterable[Service]] = lambda _: ()
