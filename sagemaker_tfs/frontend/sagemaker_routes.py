"""SageMaker's container contract: ping, invocations and multi-model management."""

import base64
from bisect import bisect_right
from urllib.parse import parse_qs

from sagemaker_tfs.api import media
from sagemaker_tfs.api.invocation import Invocation
from sagemaker_tfs.api.replies import Reply, json_reply
from sagemaker_tfs.backend.interface import ModelRef
from sagemaker_tfs.backend.table import ModelEntry
from sagemaker_tfs.codecs import attributes as custom_attributes
from sagemaker_tfs.codecs import json_document, tfs_json
from sagemaker_tfs.errors import InvalidInput, NotFound, Unavailable, quoted
from sagemaker_tfs.frontend.routing import Request
from sagemaker_tfs.frontend.runtime import Runtime

TARGET_MODEL = "HTTP_X_AMZN_SAGEMAKER_TARGET_MODEL"
_PAGE_SIZE = 100
_LONGEST_NAME = 1024


class SageMakerRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def ping(self, _: Request) -> Reply:
        if problem := self._runtime.table().problem:
            raise Unavailable(problem)
        return Reply(b'{"status":"ready"}')

    def execution_parameters(self, _: Request) -> Reply:
        return json_reply(self._runtime.settings.execution_parameters)

    def invoke(self, request: Request, name: str | None = None) -> Reply:
        runtime, environ = self._runtime, request.environ
        raw_attributes = environ.get("HTTP_X_AMZN_SAGEMAKER_CUSTOM_ATTRIBUTES")
        attributes = custom_attributes.parse(raw_attributes or "")
        table = runtime.table()
        if runtime.settings.multi_model:
            name = name or environ.get(TARGET_MODEL)
        name = name or attributes.model_name or table.default_model
        if name is None:
            if table.phase == "starting":
                raise Unavailable(table.problem)
            raise InvalidInput(
                "a multi-model server needs the model's name: POST /models/NAME/invoke"
            )
        version = None if attributes.model_version is None else int(attributes.model_version)
        ref = ModelRef(name, version, attributes.model_label)
        accept = environ.get("HTTP_ACCEPT", "")
        call = Invocation(
            runtime.kserve,
            runtime.settings,
            ref,
            attributes,
            environ.get("CONTENT_TYPE", ""),
            media.reply_type(accept),
            request.body,
            request.trace,
        )
        # A script may give its own meaning to a model name that is not loaded.
        entry = (
            table.models.get(name)
            or table.models.get(table.default_model or "")
            or table.find(ModelRef(name))
        )
        if entry.name == name:
            request.trace.model = name
        try:
            if entry.script is None:
                return call.run()
            return runtime.scripts.run(call, entry, entry.script, raw_attributes, accept)
        except Exception as error:
            if runtime.settings.multi_model and getattr(error, "status", 500) in (404, 500, 503):
                runtime.table().find(ModelRef(name))  # it may have been unloaded meanwhile
                if isinstance(error, NotFound):  # a 404 would make SageMaker load it again
                    raise InvalidInput(str(error)) from None
            raise

    def load(self, request: Request) -> Reply:
        depth = self._runtime.settings.limits.json_depth
        document = tfs_json.as_document(json_document.parse(request.body, depth))
        name, url = document.get("model_name"), document.get("url")
        if (
            not isinstance(name, str)
            or not isinstance(url, str)
            or not url
            or not url.isprintable()
        ):
            raise InvalidInput(
                f"expected 'model_name' and 'url' as strings, got {quoted(name)} and {quoted(url)}"
            )
        check_model_name(name)
        self._runtime.ask_supervisor("load", name, url)
        return json_reply({"success": f"Successfully loaded model {name}"})

    def unload(self, _: Request, name: str) -> Reply:
        self._runtime.ask_supervisor("unload", name)
        return json_reply({"success": f"Successfully unloaded model {name}."})

    def describe(self, _: Request, name: str) -> Reply:
        return json_reply(_summary(self._runtime.table().find(ModelRef(name))))

    def list_models(self, request: Request) -> Reply:
        """The token is the last name sent, so loads between pages neither skip nor repeat any."""
        token = parse_qs(request.environ["QUERY_STRING"]).get("next_page_token", [""])[-1]
        try:
            after = base64.b16decode(token).decode()
        except ValueError:
            raise InvalidInput(f"expected a reply's nextPageToken, got {quoted(token)}") from None
        models = self._runtime.table().models
        names = sorted(models)
        start = bisect_right(names, after)
        page = names[start : start + _PAGE_SIZE]
        reply: dict[str, object] = {"models": [_summary(models[name]) for name in page]}
        if start + _PAGE_SIZE < len(names):
            reply["nextPageToken"] = base64.b16encode(page[-1].encode()).decode()
        return json_reply(reply)


def check_model_name(name: str) -> None:
    if len(name) > _LONGEST_NAME or not custom_attributes.is_safe_name(name):
        raise InvalidInput(
            f"expected a model name of 1 to {_LONGEST_NAME} printable characters, "
            f"with no '.', '..' or empty path segment, got {quoted(name)}"
        )


def _summary(entry: ModelEntry) -> dict[str, str]:
    return {"modelName": entry.name, "modelUrl": entry.url}
