"""POST /invocations: read the headers, and hand the request to a model or to its script."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sagemaker_tfs.errors import InvalidInput, ModelFault, NotFound
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.frontend.protocol import Request, Resources
from sagemaker_tfs.frontend.sagemaker import scripted
from sagemaker_tfs.frontend.sagemaker.invocation import Invocation
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.state.table import ModelEntry, ModelTable
from sagemaker_tfs.transport.replies import Reply

TARGET_MODEL = "HTTP_X_AMZN_SAGEMAKER_TARGET_MODEL"


class _Choice(NamedTuple):
    """All that a request's headers decide."""

    uri: tfs_uri.TfsUri
    attributes: tfs_uri.Attributes
    entry: ModelEntry
    loaded_name: str
    script_hint: str
    reply_format: formats.Format
    version: str  # that `uri` leads to, if there is one
    is_split: bool  # by [traffic], so that the request's id picks the version


def invoke(resources: Resources, request: Request, name: str | None = None) -> Reply:
    settings, environ, table = resources.settings, request.environ, resources.table()
    if settings.multi_model:
        name = name or environ.get(TARGET_MODEL)
    key = name, environ.get(scripted.ATTRIBUTES, ""), environ.get("HTTP_ACCEPT", "")
    choice: _Choice = table.memo.get(key) or table.remember(key, _choose(settings, table, *key))
    context = request.context
    if choice.entry.slot:
        held = resources.engines.hold(ModelRef(choice.entry.name), context)
        if held is not choice.entry:  # The model has changed since the table was read.
            choice = _choose(settings, replace(table, models={held.name: held}), *key)
    uri, attributes, entry, context.model, hint, reply_format, version, is_split = choice
    if is_split:
        version = str(entry.resolve(uri.model, context.id))
        attributes = attributes._replace(model_version=version)
    if version and (is_split or entry.script):  # Every call for this request gets that version.
        context.picked = uri.model, int(version)
    invocation = Invocation(resources, uri, attributes, context, hint)
    try:
        if entry.script is None:
            content_type = environ.get("CONTENT_TYPE", "")
            return invocation.answer(request.body, content_type, reply_format, environ)
        context.version, context.tfs_method = version, uri.method
        return scripted.answer(invocation, request, reply_format, entry, entry.script)
    except ModelFault as fault:
        raise fault.as_ours() from None
    except Exception as error:
        if settings.multi_model and getattr(error, "status", 500) in (404, 500, 503):
            resources.table().find(ModelRef(uri.model.name))  # It may have been unloaded meanwhile.
            if isinstance(error, NotFound):  # A 404 would make SageMaker load it again.
                raise InvalidInput(str(error)) from None
        raise
    finally:
        if version := context.version or version:  # A body that cannot be read reaches none.
            context.reply_attributes = tfs_uri.reply_attributes(context.model, version)


def _choose(
    settings: Settings, table: ModelTable, name: str | None, header: str, accept: str
) -> _Choice:
    attributes = tfs_uri.parse(header)
    uri = tfs_uri.from_attributes(attributes, name, table)
    ref = uri.model
    reply_format = formats.for_reply(accept, settings.jsonlines_per_record)
    if own := table.models.get(ref.name):
        version, is_split = "", bool(own.weights) and ref == ModelRef(ref.name)
        with suppress(InvalidInput, NotFound):  # A script may not need the version to exist.
            version = str(own.resolve(ref))
        hint = own.script_hint
        return _Choice(uri, attributes, own, own.name, hint, reply_format, version, is_split)
    # A script may give its own meaning to a model name that is not loaded.
    entry = table.models.get(table.default_model or "") or table.find(ModelRef(ref.name))
    return _Choice(uri, attributes, entry, "", "", reply_format, "", False)
