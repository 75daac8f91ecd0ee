"""KServe v1's health routes that share a path with TF Serving's, and answer differently.

Its predictions are TF Serving's own, and the worker answers its `GET /`.
"""

from collections.abc import Iterator
from functools import partial

from sagemaker_tfs.errors import Unavailable
from sagemaker_tfs.frontend.kserve import metadata, repository
from sagemaker_tfs.frontend.protocol import PROBE, Lane, Request, Resources, Route, probe
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.transport.replies import Reply, json_reply

# A Falcon template would take NAME:predict as well.
_ONE_MODEL = r"/v1/models/(?P<name>[^/:]+)\Z"
_AVAILABLE = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}


def routes(resources: Resources) -> Iterator[Route]:
    yield probe("/v1/models", GET=partial(_names, resources))
    yield Route(_ONE_MODEL, PROBE, {"GET": partial(_ready, resources)}, Lane.NONE, is_prefix=True)


def _names(resources: Resources, request: Request) -> Reply:
    models = repository.list_models(resources, request.context)
    return json_reply({"models": [model.name for model in models]})


def _ready(resources: Resources, request: Request, name: str) -> Reply:
    """TF Serving's key stays, but is filled from the table: a probe must not wait for an engine."""
    if not metadata.is_ready(resources, ModelRef(name)):
        raise Unavailable(f"model {name!r} is not ready: {repository.ENGINE_IS_DOWN}")
    if entry := resources.table().models.get(name):
        versions = sorted(entry.versions, reverse=True)
    else:  # It will load on demand.
        on_disk = resources.engines.status(ModelRef(name), request.context).model_version_status
        versions = [status.version for status in on_disk]
    statuses = [{"version": str(version), **_AVAILABLE} for version in versions]
    return json_reply({"name": name, "ready": True, "model_version_status": statuses})
