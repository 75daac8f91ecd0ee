"""Which models the server has: Triton's repository index, and KServe v1's list of names."""

from collections.abc import Collection
from typing import NamedTuple, NoReturn

from sagemaker_tfs.errors import FailedPrecondition, Unavailable, quoted
from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.inference.context import RequestContext

ENGINE_IS_DOWN = "its engine is down"


class Listed(NamedTuple):
    name: str
    versions: Collection[int]  # empty if they are not known
    problem: str = ""  # why it is not ready, if it is not


def list_models(resources: Resources, context: RequestContext) -> list[Listed]:
    """Every listing comes from here, in the order of the names."""
    table = resources.table()
    if not table.models and table.phase == "starting":
        raise Unavailable(table.problem)
    names = resources.engines.known_models(context)
    loaded = resources.table().models
    return [
        Listed(name, entry.versions.keys(), "" if entry.engines else ENGINE_IS_DOWN)
        if (entry := loaded.get(name))
        else Listed(name, (), "it loads at its first request")
        for name in names
    ]


def index(resources: Resources, only_ready: bool, context: RequestContext) -> list[dict[str, str]]:
    """One row for each version. Like Triton, it leaves out a key whose value would be empty."""
    rows = []
    for name, versions, problem in list_models(resources, context):
        if problem and only_ready:
            continue
        state = {"state": "UNAVAILABLE", "reason": problem} if problem else {"state": "READY"}
        numbered = [{"version": str(version)} for version in sorted(versions)]
        rows += [{"name": name, **version, **state} for version in numbered or [{}]]
    return rows


def refuse_change(name: str) -> NoReturn:
    """Triton does the same, unless it is started in its explicit mode."""
    raise FailedPrecondition(
        f"model {quoted(name)} cannot be loaded or unloaded through the repository API, which "
        "only lists models; change the model directory under --watch, or use /models with "
        "SAGEMAKER_MULTI_MODEL=true"
    )
