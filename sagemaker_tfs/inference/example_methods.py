"""Classify, regress and multi-inference, the methods that take tf.Examples and need no fitting."""

from functools import partial
from typing import Any

from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats.interface import Answer
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.protos import serving

_REQUESTS = {"classify": serving.ClassificationRequest, "regress": serving.RegressionRequest}


def answer(
    inference: Inference,
    uri: TfsUri,
    signature_name: str,
    data: examples.Examples,
    context: RequestContext,
) -> Answer:
    request: Any = _REQUESTS[uri.method](model_spec=uri.model.to_spec(signature_name))
    examples.move_into(request.input, data)
    result = inference.calls.run_examples(uri, request, context).result
    del request  # Reading the result may need its memory.
    return inference.compute(
        context.body_bytes, partial(examples.to_answer, result, context), context
    )


def multi_inference(
    inference: Inference, uri: TfsUri, document: tfs_json.Document, context: RequestContext
) -> bytes:
    """Return JSON, since no other format can hold the results of several tasks."""
    read = partial(examples.from_json, document, None, context)
    data = inference.decode(context.body_bytes, read, context)
    request = serving.MultiInferenceRequest(tasks=examples.tasks_from_json(document))
    for task in request.tasks:
        task.model_spec.MergeFrom(uri.model.to_spec())
    examples.move_into(request.input, data)

    def written(result: Any) -> bytes:
        read = partial(examples.to_answer, getattr(result, result.WhichOneof("result")), context)
        answer = inference.compute(context.body_bytes, read, context)
        return inference.encode(answer.arrays, partial(json_writer.content, answer), context)

    results = inference.calls.run_examples(uri, request, context).results
    return b'{"results":[%b]}' % b",".join(map(written, results))
