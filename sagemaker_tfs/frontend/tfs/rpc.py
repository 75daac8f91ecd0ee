"""TF Serving's gRPC API."""

from functools import partial
from typing import Any

from sagemaker_tfs.formats import examples
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import PredictCall
from sagemaker_tfs.models.names import ModelRef, check_metadata_fields, first_task
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto
from sagemaker_tfs.transport import grpc_server
from sagemaker_tfs.transport.grpc_server import Service

_SERVICES = serving.DESCRIPTOR.services_by_name
_LABEL = "tfs-grpc"


def services(inference: Inference) -> list[Service]:
    prediction: dict[str, grpc_server.Method] = {
        rpc: partial(_with_examples, inference, method) for method, rpc in tfs_uri.RPCS.items()
    }
    prediction["Predict"] = partial(predict, inference)
    prediction["GetModelMetadata"] = partial(_metadata, inference)
    models: dict[str, grpc_server.Method] = {
        "GetModelStatus": lambda request, context: inference.engines.status(
            ModelRef.of(request.model_spec), context
        )
    }
    return [
        Service(_SERVICES["PredictionService"], _LABEL, prediction, model_of=_model_of),
        Service(_SERVICES["ModelService"], _LABEL, models, model_of=_model_of),
    ]


def _model_of(request: Any) -> str:
    is_multi = isinstance(request, serving.MultiInferenceRequest)
    name: str = (first_task(request) if is_multi else request.model_spec).name
    return name


def predict(
    inference: Inference, request: serving.PredictRequest, context: RequestContext
) -> serving.PredictResponse:
    spec = request.model_spec
    target = inference.target(tfs_uri.from_spec(spec, "predict"), spec.signature_name, context)
    most = inference.limits.tensor_elements
    decode = partial(target.signature.read_inputs, request.inputs, most, context)
    inputs = inference.decode(context.body_bytes, decode, context)
    call = PredictCall(target, inputs, tuple(request.output_filter))
    for known in ("model_spec", "inputs", "output_filter"):
        request.ClearField(known)
    call.unknown_fields = request.SerializeToString()
    prediction = inference.call(call, context)

    def encode() -> serving.PredictResponse:
        response = serving.PredictResponse.FromString(prediction.other_fields)
        answered = ModelRef(target.model.name, prediction.version)
        response.model_spec.CopyFrom(answered.to_spec(target.signature.name))
        for name, array in prediction.outputs.items():
            tensor_proto.fill_typed(response.outputs[name], array)
        return response

    return inference.encode(prediction.outputs, encode, context)


def _with_examples(
    inference: Inference,
    method: str,
    request: Any,
    context: RequestContext,
) -> Any:
    check = partial(examples.check_input, request.input, context)
    inference.compute(context.body_bytes, check, context)
    spec = first_task(request) if method == "multi-inference" else request.model_spec
    return inference.calls.run_examples(tfs_uri.from_spec(spec, method), request, context)


def _metadata(
    inference: Inference, request: serving.GetModelMetadataRequest, context: RequestContext
) -> serving.GetModelMetadataResponse:
    check_metadata_fields(request)
    return inference.engines.metadata(ModelRef.of(request.model_spec), context).metadata
