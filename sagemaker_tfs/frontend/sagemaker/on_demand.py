"""SageMaker's routes under --on-demand, where a model is loaded before its script is chosen."""

from pathlib import Path

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.frontend.protocol import Request, Resources
from sagemaker_tfs.frontend.sagemaker import dispatch, multi_model, scripted
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.repository import ARCHIVE_SUFFIXES
from sagemaker_tfs.transport.replies import Reply, json_reply


def invoke(resources: Resources, request: Request, name: str | None = None) -> Reply:
    environ = request.environ
    attributes = tfs_uri.parse(environ.get(scripted.ATTRIBUTES, ""))
    target = "" if name else environ.get(dispatch.TARGET_MODEL, "").lstrip("/")
    suffix = next(filter(target.endswith, ARCHIVE_SUFFIXES), "")
    name = name or target.removesuffix(suffix)
    if not (name := name or attributes.model_name or resources.settings.default_model):
        raise InvalidInput(
            "expected a model's name in the attribute tfs-model-name, in TargetModel or as "
            "/models/NAME/invoke, but none came and SAGEMAKER_TFS_DEFAULT_MODEL_NAME is not set"
        )
    entry = resources.engines.hold(ModelRef(name), request.context)
    if suffix and not entry.url.endswith(target):
        _check_no_such_archive(resources.settings.model_dir / target, name)
    return dispatch.invoke(resources, request, name)


def _check_no_such_archive(path: Path, name: str) -> None:
    """A folder may stand in for the archive that a client names, but must not hide it."""
    if path.is_file():
        raise InvalidInput(
            f"TargetModel names the archive {quoted(path.name)}, but another folder or file has "
            f"the name {quoted(name)} too; rename one, or leave the suffix off to call the other"
        )


def page(resources: Resources, request: Request) -> Reply:
    models = resources.engines.known_models(request.context)
    return multi_model.paged(
        request, list(models), lambda name: {"modelName": name, "loaded": models[name]}
    )


def describe(resources: Resources, request: Request, name: str) -> Reply:
    resources.engines.status(ModelRef(name), request.context)  # This fails where a call would.
    return json_reply({"modelName": name, "loaded": name in resources.table().models})
