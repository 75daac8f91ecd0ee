"""TF Serving's gRPC API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.message import Message

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats import examples
from sagemaker_tfs.inference.backend import PredictCall
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import dtypes, footprint, tensor_proto
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.transport import grpc_server
from sagemaker_tfs.transport.grpc_server import Service

_SERVICES = serving.DESCRIPTOR.services_by_name
_LABEL = "tfs-grpc"


def services(inference: Inference, **more_model_methods: grpc_server.Method) -> list[Service]:
    backend = inference.backend
    prediction: dict[str, grpc_server.Method] = {
        "Predict": partial(predict, inference),
        "Classify": partial(_with_examples, inference, backend.classify),
        "Regress": partial(_with_examples, inference, backend.regress),
        "MultiInference": partial(_with_examples, inference, backend.multi_inference),
        "GetModelMetadata": partial(_metadata, inference),
    }
    models: dict[str, grpc_server.Method] = {
        "GetModelStatus": lambda request, context: backend.status(
            ModelRef.of(request.model_spec), context
        ),
        **more_model_methods,
    }
    return [
        Service(_SERVICES["PredictionService"], _LABEL, prediction),
        Service(_SERVICES["ModelService"], _LABEL, models),
    ]


def predict(
    inference: Inference, request: serving.PredictRequest, context: RequestContext
) -> serving.PredictResponse:
    def decode(signature: Signature) -> Arrays:
        signature.check_input_names(request.inputs)
        arrays = {}
        for name, proto in request.inputs.items():
            expected, got = signature.inputs[name].dtype, dtypes.from_enum(proto.dtype)
            if got is not expected:
                raise InvalidInput(f"input {name!r} expects {expected.name}, got {got.name}")
            arrays[name] = tensor_proto.to_array(
                name, proto, inference.rules.limits.tensor_elements, meter=context
            )
        return arrays

    spec = request.model_spec
    target = inference.target(ModelRef.of(spec), spec.signature_name, context)
    inputs = inference.decode(target, decode, context.body_bytes, context)
    call = PredictCall(target, inputs, tuple(request.output_filter))
    for known in ("model_spec", "inputs", "output_filter"):
        request.ClearField(known)
    call.unknown_fields = request.SerializeToString()
    prediction = inference.predict(call, context)

    def encode() -> serving.PredictResponse:
        response = serving.PredictResponse.FromString(prediction.other_fields)
        answered = ModelRef(target.model.name, prediction.version)
        response.model_spec.CopyFrom(answered.to_spec(target.signature.name))
        for name, array in prediction.outputs.items():
            tensor_proto.fill_typed(response.outputs[name], array)
        return response

    return inference.encode(prediction.outputs, encode, context, footprint.as_typed)


def _with_examples(
    inference: Inference,
    method: Callable[[Any, RequestContext], Message],
    request: Any,
    context: RequestContext,
) -> Message:
    check = partial(examples.check_input, request.input, context)
    inference.compute(context.body_bytes, check, context)
    return method(request, context)


def _metadata(
    inference: Inference, request: serving.GetModelMetadataRequest, context: RequestContext
) -> serving.GetModelMetadataResponse:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidInput(
            f"expected metadata_field to be 'signature_def', got {listed(request.metadata_field)}"
        )
    return inference.backend.metadata(ModelRef.of(request.model_spec), context).metadata
