"""The Falcon app: every HTTP route in one table."""

import falcon
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from sagemaker_tfs.api import tfs_rest
from sagemaker_tfs.api.replies import Reply, json_reply
from sagemaker_tfs.errors import NotFound, quoted
from sagemaker_tfs.frontend.kserve_routes import KServeRoutes
from sagemaker_tfs.frontend.routing import Handler, Request, Route
from sagemaker_tfs.frontend.runtime import PROBE, Runtime
from sagemaker_tfs.frontend.runtime_api_routes import RuntimeApiRoutes, model_error
from sagemaker_tfs.frontend.sagemaker_routes import SageMakerRoutes


def create(runtime: Runtime) -> falcon.App[falcon.Request, falcon.Response]:
    app = falcon.App()
    app.req_options.strip_url_path_trailing_slash = True
    # Only a method that Falcon does not know gets as far as its own errors.
    app.set_error_serializer(
        lambda _, resp, error: json_reply(
            {"error": error.description or error.title}, error.status_code
        ).write_to(resp)
    )
    gate, settings = runtime.gate, runtime.settings
    sagemaker, kserve = SageMakerRoutes(runtime), KServeRoutes(runtime.kserve)
    runtime_api = RuntimeApiRoutes(runtime, sagemaker)

    def probe(path: str, **handlers: Handler) -> None:
        app.add_route(path, Route(runtime, PROBE, handlers))

    def work(path: str, protocol: str, **handlers: Handler) -> None:
        app.add_route(path, Route(runtime, protocol, handlers, gate))

    def metrics(_: Request) -> Reply:
        return Reply(runtime.metrics.render(), CONTENT_TYPE_PLAIN_0_0_4)

    def tfs(request: Request) -> Reply:
        method, uri = request.environ["REQUEST_METHOD"], request.environ["RAW_URI"]
        return tfs_rest.answer(runtime.inference, method, uri, request.body, request.trace)

    def unknown(request: Request) -> Reply:
        path = request.environ["PATH_INFO"]
        needs_mode = path.startswith("/models") and not settings.multi_model
        expected = "/ping, /invocations, /metrics, /v1/models/... or /v2/..."
        reason = "it needs SAGEMAKER_MULTI_MODEL=true" if needs_mode else f"expected {expected}"
        raise NotFound(f"no route {quoted(path)}; {reason}")

    probe("/ping", GET=sagemaker.ping, POST=sagemaker.ping)
    probe("/execution-parameters", GET=sagemaker.execution_parameters)
    probe("/metrics", GET=metrics)
    work("/invocations", "sagemaker", POST=sagemaker.invoke)
    for path, handler in (
        ("/endpoints/{endpoint}/invocations", runtime_api.invoke),
        ("/endpoints/{endpoint}/invocations-response-stream", runtime_api.invoke_streaming),
    ):
        app.add_route(
            path, Route(runtime, "sagemaker", {"POST": handler}, gate, on_error=model_error)
        )
    if settings.multi_model:
        work("/models/{name}/invoke", "sagemaker", POST=sagemaker.invoke)
        for path, handlers in (
            ("/models", {"GET": sagemaker.list_models, "POST": sagemaker.load}),
            ("/models/{name}", {"GET": sagemaker.describe, "DELETE": sagemaker.unload}),
        ):
            # The supervisor times each step of a load; this only bounds their sum.
            route = Route(runtime, "management", handlers, runtime.management_gate, 3600)
            app.add_route(path, route)

    probe("/v2", GET=kserve.server_metadata)
    probe("/v2/health/live", GET=kserve.live)
    probe("/v2/health/ready", GET=kserve.ready)
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        work(model, "kserve-rest", GET=kserve.model_metadata)
        probe(f"{model}/ready", GET=kserve.model_ready)
        work(f"{model}/infer", "kserve-rest", POST=kserve.infer)

    app.add_sink(Route(runtime, "unknown", {"*": unknown}).respond, "")
    app.add_sink(Route(runtime, "tfs-rest", {"*": tfs}, gate).respond, r"(?i)/v1(/|$)")
    return app
