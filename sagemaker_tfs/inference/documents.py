"""Answer TF Serving's JSON, by TF Serving's own rules."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.formats.json.tfs import JsonRequest
from sagemaker_tfs.inference.backend import PredictCall, Target, explain
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.inference import Inference, Relay
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.traits import Feature


def answer(
    inference: Inference,
    ref: ModelRef,
    method: str,
    request: JsonRequest,
    context: RequestContext,
    features: Mapping[str, Feature] | None = None,
) -> Answer | bytes:
    """Return bytes for a reply that is already JSON."""
    document, relay = request.document, relay_for(inference, method, request)
    name = tfs_json.signature_name(document)
    if relay or method == "predict":
        target = inference.target(ref, name, context)
        if relay and can_relay(relay, target, request, context):
            return _relayed(inference, relay, target, method, request, context)
    if method == "predict":
        inputs = inference.decode(
            target,
            lambda s: tfs_json.decode(document, s, inference.rules),
            context.body_bytes,
            context,
        )
        rows = len(next(iter(inputs.values()))) if "instances" in document else None
        outputs = inference.predict(PredictCall(target, inputs), context).outputs
        form: Literal["rows", "columns"] = "columns" if rows is None else "rows"
        return Answer(form, columns.assembled(outputs, target.signature.traits, rows))
    data = inference.compute(
        context.body_bytes, lambda: examples.from_json(document, features, context), context
    )
    if method == "multi-inference":
        return _multi_inference(inference, ref, examples.tasks_from_json(document), data, context)
    return run_examples(inference, ref, method, name, data, context)


def run_examples(
    inference: Inference,
    ref: ModelRef,
    method: str,
    signature_name: str,
    data: examples.Examples,
    context: RequestContext,
) -> Answer:
    spec = ref.to_spec(signature_name)
    context.lap(DECODE)
    result: serving.ClassificationResult | serving.RegressionResult
    if method == "classify":
        classify = serving.ClassificationRequest(model_spec=spec)
        examples.move_into(classify.input, data)
        result = inference.backend.classify(classify, context).result
        del classify
    else:
        regress = serving.RegressionRequest(model_spec=spec)
        examples.move_into(regress.input, data)
        result = inference.backend.regress(regress, context).result
        del regress
    return inference.compute(
        context.body_bytes, lambda: examples.to_answer(result, context), context
    )


def to_json(inference: Inference, result: Answer | bytes, context: RequestContext) -> bytes:
    if isinstance(result, bytes):
        return result
    answer = Answer(result.form, result.arrays, context)
    return inference.encode(answer.arrays, lambda: json_writer.document(answer), context)


def relay_for(inference: Inference, method: str, request: JsonRequest) -> Relay | None:
    relay, text = inference.relay, request.text
    if relay is None or not 0 < len(text) <= relay.max_bytes or method not in relay.methods:
        return None
    if method != "predict" and "context" in request.document:
        return None  # the engine copies it for each example, and only decoding can count that
    return None if text.startswith(b"\xef") else relay  # TF Serving refuses a BOM


def can_relay(relay: Relay, target: Target, request: JsonRequest, context: RequestContext) -> bool:
    return tfs_json.reads_alike_in_tfs(target.signature) and relay.is_open(
        target.model, len(request.text), context
    )


def _relayed(
    inference: Inference,
    relay: Relay,
    target: Target,
    method: str,
    request: JsonRequest,
    context: RequestContext,
) -> bytes:
    context.lap(DECODE)
    try:
        return relay.send(target.model, method, request.text, context)
    except InvalidInput as error:
        # Only a failed request is decoded, to say what the other route would say.
        if method != "predict":
            examples.from_json(request.document)
            raise
        inputs = tfs_json.decode(request.document, target.signature, inference.rules)
        raise explain(error, target.signature, inputs) from None


def _multi_inference(
    inference: Inference,
    ref: ModelRef,
    tasks: list[serving.InferenceTask],
    data: examples.Examples,
    context: RequestContext,
) -> bytes:
    for task in tasks:
        task.model_spec.MergeFrom(ref.to_spec())
    context.lap(DECODE)
    request = serving.MultiInferenceRequest(tasks=tasks)
    examples.move_into(request.input, data)
    results = inference.backend.multi_inference(request, context).results

    def written(result: Any) -> bytes:
        read = partial(examples.to_answer, getattr(result, result.WhichOneof("result")), context)
        answer = inference.compute(context.body_bytes, read, context)
        return inference.encode(answer.arrays, partial(json_writer.content, answer), context)

    return b'{"results":[%b]}' % b",".join(map(written, results))
