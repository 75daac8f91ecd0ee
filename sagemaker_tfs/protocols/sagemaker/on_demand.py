"""SageMaker's routes under --on-demand, where a model is loaded before its script is chosen."""

from sagemaker_tfs.core import tfs_uri
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.models.shelf import ARCHIVE_SUFFIXES
from sagemaker_tfs.protocols.interface import Request, Resources
from sagemaker_tfs.protocols.sagemaker import dispatch, multi_model, scripted
from sagemaker_tfs.transport.replies import Reply


def invoke(resources: Resources, request: Request, name: str | None = None) -> Reply:
    environ = request.environ
    attributes = tfs_uri.parse(environ.get(scripted.ATTRIBUTES, ""))
    if not name and (target := environ.get(dispatch.TARGET_MODEL)):
        name = target.lstrip("/").removesuffix(next(filter(target.endswith, ARCHIVE_SUFFIXES), ""))
    if not (name := name or attributes.model_name or resources.settings.default_model):
        raise InvalidInput(
            "expected a model's name in the attribute tfs-model-name, in TargetModel or as "
            "/models/NAME/invoke, but none came and SAGEMAKER_TFS_DEFAULT_MODEL_NAME is not set"
        )
    resources.engines.hold(name, request.context)
    return dispatch.invoke(resources, request, name)


def page(resources: Resources, request: Request) -> Reply:
    models = resources.engines.known_models(request.context)
    return multi_model.paged(
        request, list(models), lambda name: {"modelName": name, "loaded": models[name]}
    )
