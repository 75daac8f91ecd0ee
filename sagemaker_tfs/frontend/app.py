"""The Falcon app: every protocol's routes, and the worker's own."""

from collections.abc import Callable
from urllib.parse import parse_qsl

import falcon
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from sagemaker_tfs.errors import NotFound, quoted
from sagemaker_tfs.frontend.lean_falcon import LeanRequest, LeanRouter
from sagemaker_tfs.frontend.page import files
from sagemaker_tfs.frontend.protocol import UNKNOWN, Lane, Request, Route, probe
from sagemaker_tfs.frontend.routing import Responder
from sagemaker_tfs.frontend.script_proxy import ScriptProxy
from sagemaker_tfs.frontend.wiring import PROTOCOLS, Wiring
from sagemaker_tfs.transport.http_server import REFUSAL
from sagemaker_tfs.transport.replies import Reply, json_reply


def create(wiring: Wiring) -> falcon.App[LeanRequest, falcon.Response]:
    wiring.resources.scripts.proxy_ports = ScriptProxy(wiring).ports
    app = falcon.App(request_type=LeanRequest, router=LeanRouter())
    # Only a method that Falcon does not know gets as far as its own errors.
    app.set_error_serializer(
        lambda _, resp, error: json_reply(
            {"error": error.description or error.title}, error.status_code
        ).write_to(resp)
    )

    def metrics(request: Request) -> Reply:
        model = dict(parse_qsl(request.environ["QUERY_STRING"])).get("model")
        return Reply(wiring.telemetry.metrics.render(model), CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        probe("/metrics", GET=metrics),
        *(route for protocol in PROTOCOLS for route in protocol.routes(wiring.resources)),
    ]
    # Of the prefixes that match, Falcon takes the last one added.
    app.add_sink(_fallback(wiring), "")
    for route in routes:
        responder = Responder(wiring, route)
        if route.is_prefix:
            app.add_sink(responder.respond, route.path)
        else:
            app.add_route(route.path, responder)
    return app


def _fallback(wiring: Wiring) -> Callable[..., None]:
    """Anything but GET on the path `/` is a client's mistake."""
    unknown = Responder(wiring, Route("", UNKNOWN, {"*": _unknown}, Lane.NONE, is_prefix=True))
    alive = Responder(wiring, probe("/", GET=_root))

    def respond(req: falcon.Request, resp: falcon.Response) -> None:
        # A request that could not be parsed has that path too.
        is_probe = req.path == "/" and req.method in ("GET", "HEAD") and REFUSAL not in req.env
        (alive if is_probe else unknown).respond(req, resp)

    return respond


def _root(request: Request) -> Reply:
    """A browser gets the page, and anyone else KServe v1's liveness check."""
    if "text/html" in request.environ.get("HTTP_ACCEPT", "").lower():
        return files.reply("index.html")
    return Reply(b'{"status":"alive"}', headers={"Vary": "Accept"})


def _unknown(request: Request) -> Reply:
    paths = ", ".join(path for protocol in PROTOCOLS for path in protocol.paths)
    raise NotFound(f"no route {quoted(request.environ['PATH_INFO'])}; expected {paths} or /metrics")
