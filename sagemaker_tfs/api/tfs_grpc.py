"""TF Serving's gRPC API, for the front end and the embedded engine alike."""

from collections.abc import Mapping
from functools import partial

import grpc

from sagemaker_tfs.api import grpc_server
from sagemaker_tfs.api.inference import Inference
from sagemaker_tfs.backend.interface import ModelRef, Trace
from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import dtypes, tensor_proto
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature

PREDICTION = serving.DESCRIPTOR.services_by_name["PredictionService"]
MODELS = serving.DESCRIPTOR.services_by_name["ModelService"]


def register(
    server: grpc.Server,
    inference: Inference,
    run: grpc_server.Runner,
    more_model_methods: Mapping[str, grpc_server.Method] | None = None,
) -> None:
    backend = inference.backend
    prediction: dict[str, grpc_server.Method] = {
        "Predict": partial(predict, inference),
        "Classify": backend.classify,
        "Regress": backend.regress,
        "MultiInference": backend.multi_inference,
        "GetModelMetadata": partial(_metadata, inference),
    }
    models: dict[str, grpc_server.Method] = {
        "GetModelStatus": lambda request, trace: backend.status(
            ModelRef.of(request.model_spec), trace
        ),
        **(more_model_methods or {}),
    }
    grpc_server.add_service(server, PREDICTION, prediction, run)
    grpc_server.add_service(server, MODELS, models, run)


def predict(
    inference: Inference, request: serving.PredictRequest, trace: Trace
) -> serving.PredictResponse:
    def decode(signature: Signature) -> Arrays:
        signature.check_input_names(request.inputs)
        arrays = {}
        for name, proto in request.inputs.items():
            expected, got = signature.inputs[name].dtype, dtypes.from_enum(proto.dtype)
            if got is not expected:
                raise InvalidInput(f"input {name!r} expects {expected.name}, got {got.name}")
            arrays[name] = tensor_proto.to_array(
                name, proto, inference.rules.limits.tensor_elements
            )
        return arrays

    spec = request.model_spec
    call = inference.prepare(ModelRef.of(spec), spec.signature_name, decode, trace)
    call.outputs = tuple(request.output_filter)
    for known in ("model_spec", "inputs", "output_filter"):
        request.ClearField(known)
    call.unknown_fields = request.SerializeToString()
    prediction = inference.predict(call, trace)

    def encode() -> serving.PredictResponse:
        response = serving.PredictResponse.FromString(prediction.other_fields)
        answered = ModelRef(call.model.name, prediction.version)
        response.model_spec.CopyFrom(answered.to_spec(call.signature.name))
        for name, array in prediction.outputs.items():
            tensor_proto.fill_typed(response.outputs[name], array)
        return response

    return inference.encode(prediction.outputs, encode)


def _metadata(
    inference: Inference, request: serving.GetModelMetadataRequest, trace: Trace
) -> serving.GetModelMetadataResponse:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidInput(
            f"expected metadata_field to be 'signature_def', got {listed(request.metadata_field)}"
        )
    return inference.backend.metadata(ModelRef.of(request.model_spec), trace).metadata
