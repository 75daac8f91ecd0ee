"""Answer a request in KServe v2's format, which both /v2 and /invocations take."""

from sagemaker_tfs.formats.table import BINARY_REPLY, TEXT_REPLY
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2 import tensors as v2_tensors
from sagemaker_tfs.formats.v2.tensors import InferRequest
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import PredictCall, Prediction, Target


def infer(
    inference: Inference, target: Target, request: InferRequest, context: RequestContext
) -> Prediction:
    if request.bare_tensor is not None:
        request.inputs = [v2_body.name_bare_tensor(request.bare_tensor, target.signature)]
    inputs = inference.decode(
        request.cost(context.body_bytes),
        lambda: v2_tensors.decode(
            request, target.signature, inference.limits, target.options, context
        ),
        context,
    )
    outputs = tuple(name for name, _ in request.outputs)
    return inference.call(PredictCall(target, inputs, outputs), context)


def answer(
    inference: Inference, target: Target, request: InferRequest, context: RequestContext
) -> tuple[bytes, int | None]:
    """Return the reply's body and, if binary outputs follow it, its JSON header's length."""
    prediction = infer(inference, target, request, context)

    def encode() -> tuple[bytes, int | None]:
        parts = v2_body.encode(
            request, target.model.name, prediction.version, prediction.outputs, context
        )
        return b"".join(parts), len(parts[0]) if len(parts) > 1 else None

    factor = BINARY_REPLY if request.wants_only_binary() else TEXT_REPLY
    return inference.encode(prediction.outputs, encode, context, factor)
