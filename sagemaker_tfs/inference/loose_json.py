"""Answer the JSON of /invocations: relay what TF Serving would take, and fit the rest."""

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.formats.json import tables
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json.tfs import JsonRequest
from sagemaker_tfs.formats.options import NO_OPTIONS
from sagemaker_tfs.inference import answers, documents, fitting, lessons
from sagemaker_tfs.inference.backend import Target, explain
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE


def answer(
    inference: Inference, ref: ModelRef, request: JsonRequest, body: Body, context: RequestContext
) -> Answer | bytes:
    """Return bytes for a reply that is already JSON."""
    if body.method == "multi-inference":
        return documents.answer(inference, ref, body.method, request, context)
    name = tfs_json.signature_name(request.document)
    target = inference.default_target(ref, name, context)
    if target.signature.name != (name or DEFAULT_SIGNATURE):
        request.name_signature(target.signature.name)
    if body.method != "predict":
        features = target.signature.traits.features
        if documents.relay_for(inference, body.method, request) and examples.is_misspelled(
            request.document, features
        ):
            request.text = b""
        return documents.answer(inference, ref, body.method, request, context, features)
    body.options = target.options
    if (reply := _relayed(inference, target, request, context)) is not None:
        return reply
    inputs = inference.decode(
        target,
        lambda signature: tables.decode(request, signature, body),
        context.body_bytes,
        context,
    )
    return answers.predict(inference, target, inputs, context)


def _relayed(
    inference: Inference, target: Target, request: JsonRequest, context: RequestContext
) -> bytes | None:
    """Return None if the request needs more than TF Serving does."""
    relay, signature = documents.relay_for(inference, "predict", request), target.signature
    if not relay or target.options is not NO_OPTIONS:
        return None
    if not documents.can_relay(relay, target, request, context):
        return None
    shapes = tfs_json.outline(request.document, signature)
    form = "rows" if "instances" in request.document else "columns"
    if shapes is None or not fitting.may_relay(target, shapes, form):
        return None
    # The outline does not see past the first instance. Once that has misled, look at them all.
    uneven = target.model.lessons.uneven
    if signature.name in uneven and _strictly(inference, target, request) is None:
        return None
    context.lap(DECODE)
    try:
        return relay.send(target.model, "predict", request.text, context)
    except InvalidInput as error:
        if (arrays := _strictly(inference, target, request)) is None:  # so the model has not run
            uneven.add(signature.name)
            return None
        if not lessons.fits(signature, shapes) and signature.name not in target.model.stateful:
            return None
        raise explain(error, signature, arrays) from None


def _strictly(inference: Inference, target: Target, request: JsonRequest) -> Arrays | None:
    try:
        return tfs_json.decode(request.document, target.signature, inference.rules)
    except InvalidInput:
        return None
