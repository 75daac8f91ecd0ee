"""KServe v2 over gRPC, with Triton's ModelStreamInfer."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import grpc

from sagemaker_tfs.api import grpc_server
from sagemaker_tfs.api.kserve import SERVER_METADATA, KServe, model_ref
from sagemaker_tfs.api.replies import as_serving_error
from sagemaker_tfs.backend.interface import Trace
from sagemaker_tfs.codecs import kserve_tensors
from sagemaker_tfs.codecs.kserve_tensors import InferRequest, InputTensor
from sagemaker_tfs.errors import InvalidInput, NotFound, Unavailable, listed
from sagemaker_tfs.protos import kserve as pb

SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
PROBES = ("ServerLive", "ServerReady", "ModelReady")


def register(server: grpc.Server, kserve: KServe, run: grpc_server.Runner) -> None:
    methods: dict[str, grpc_server.Method] = {
        "ServerLive": lambda *_: pb.ServerLiveResponse(live=True),
        "ServerReady": lambda *_: pb.ServerReadyResponse(ready=kserve.table().problem is None),
        "ServerMetadata": lambda *_: pb.ServerMetadataResponse(**SERVER_METADATA),
        "ModelReady": partial(_model_ready, kserve),
        "ModelMetadata": partial(_model_metadata, kserve),
        "ModelInfer": partial(_infer, kserve),
    }
    streams = {"ModelStreamInfer": partial(_stream, kserve, run)}
    grpc_server.add_service(server, SERVICE, methods, run, streams)


def _model_ready(kserve: KServe, request: pb.ModelReadyRequest, _: Trace) -> pb.ModelReadyResponse:
    try:
        ready = kserve.model_ready(model_ref(request.name, request.version))
    except (NotFound, Unavailable):
        ready = False
    return pb.ModelReadyResponse(ready=ready)


def _model_metadata(
    kserve: KServe, request: pb.ModelMetadataRequest, trace: Trace
) -> pb.ModelMetadataResponse:
    ref = model_ref(request.name, request.version)
    return pb.ModelMetadataResponse(**kserve.model_metadata(ref, "", trace))


def _infer(kserve: KServe, message: pb.ModelInferRequest, trace: Trace) -> pb.ModelInferResponse:
    request = _read(message)
    prediction = kserve.infer(model_ref(message.model_name, message.model_version), request, trace)

    def encode() -> pb.ModelInferResponse:
        response = pb.ModelInferResponse(
            model_name=message.model_name, model_version=str(prediction.version), id=message.id
        )
        for name in [name for name, _ in request.outputs] or prediction.outputs:
            array = prediction.outputs[name]
            datatype = kserve_tensors.datatype_of(name, array)
            response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            response.raw_output_contents.append(kserve_tensors.to_raw(array))
        return response

    return kserve.inference.encode(prediction.outputs, encode)


def _read(message: pb.ModelInferRequest) -> InferRequest:
    data: list[Any] = [tensor.contents for tensor in message.inputs]
    if raw := message.raw_input_contents:
        if typed := [tensor.name for tensor in message.inputs if tensor.contents.ListFields()]:
            raise InvalidInput(
                f"expected raw_input_contents or contents, but {listed(typed)} came with both"
            )
        if len(raw) != len(data):
            raise InvalidInput(
                f"expected {len(data)} raw_input_contents, one for each input, got {len(raw)}"
            )
        data = [memoryview(content) for content in raw]
    inputs = [
        InputTensor(tensor.name, tensor.datatype, tensor.shape, content)
        for tensor, content in zip(message.inputs, data, strict=True)
    ]
    outputs = [(output.name, _parameters(output.parameters)) for output in message.outputs]
    return InferRequest(message.id, _parameters(message.parameters), inputs, outputs)


def _parameters(parameters: Mapping[str, pb.InferParameter]) -> dict[str, Any]:
    return {name: value for name, entry in parameters.items() for _, value in entry.ListFields()}


def _stream(
    kserve: KServe,
    run: grpc_server.Runner,
    requests: Iterator[bytes],
    context: grpc.ServicerContext,
) -> Iterator[bytes]:
    """Answer in order. A failed request is reported inside the stream, which goes on."""
    for data in requests:
        reply = pb.ModelStreamInferResponse()
        try:
            request = grpc_server.parse(pb.ModelInferRequest, data)
            reply.infer_response.id = request.id
            response: Any = run(
                "ModelStreamInfer", partial(_infer, kserve, request), len(data), context
            )
            reply.infer_response.CopyFrom(response)
        except Exception as error:
            reply.error_message = str(as_serving_error(error))
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        yield reply.SerializeToString()
