"""The calls with which SageMaker loads, lists and unloads a multi-model endpoint's models."""

import base64
from bisect import bisect_right
from collections.abc import Callable
from urllib.parse import parse_qs

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.frontend.protocol import Request, Resources
from sagemaker_tfs.models.names import ModelRef, is_safe_name
from sagemaker_tfs.state.table import ModelEntry
from sagemaker_tfs.transport.replies import Reply, json_reply

_PAGE_SIZE = 100
_LONGEST_NAME = 1024


class Models:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def load(self, request: Request) -> Reply:
        depth = self._resources.settings.limits.json_depth
        document = tfs_json.as_document(json_document.parse(request.body, depth, request.context))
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
        self._resources.supervisor.load(name, url)
        return json_reply({"success": f"Successfully loaded model {name}"})

    def unload(self, _: Request, name: str) -> Reply:
        self._resources.supervisor.unload(name)
        return json_reply({"success": f"Successfully unloaded model {name}."})

    def describe(self, _: Request, name: str) -> Reply:
        return json_reply(_summary(self._resources.table().find(ModelRef(name))))

    def page(self, request: Request) -> Reply:
        models = self._resources.table().models
        return paged(request, sorted(models), lambda name: _summary(models[name]))


def paged(request: Request, names: list[str], describe: Callable[[str], object]) -> Reply:
    """The token is the last name sent, so loads between pages neither skip nor repeat any."""
    token = parse_qs(request.environ["QUERY_STRING"]).get("next_page_token", [""])[-1]
    try:
        after = base64.b16decode(token).decode()
    except ValueError:
        raise InvalidInput(f"expected a reply's nextPageToken, got {quoted(token)}") from None
    start = bisect_right(names, after)
    shown = names[start : start + _PAGE_SIZE]
    reply: dict[str, object] = {"models": list(map(describe, shown))}
    if start + _PAGE_SIZE < len(names):
        reply["nextPageToken"] = base64.b16encode(shown[-1].encode()).decode()
    return json_reply(reply)


def check_model_name(name: str) -> None:
    if len(name) > _LONGEST_NAME or not is_safe_name(name):
        raise InvalidInput(
            f"expected a model name of 1 to {_LONGEST_NAME} printable characters, "
            f"with no '.', '..' or empty path segment, got {quoted(name)}"
        )


def _summary(entry: ModelEntry) -> dict[str, str]:
    return {"modelName": entry.name, "modelUrl": entry.url}
