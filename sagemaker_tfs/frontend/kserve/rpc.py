"""KServe v2 over gRPC, with Triton's streaming, config and repository calls."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import grpc

from sagemaker_tfs.errors import InvalidInput, NotFound, Unavailable, listed, quoted
from sagemaker_tfs.formats.table import BINARY_REPLY
from sagemaker_tfs.formats.v2 import tensors as v2_tensors
from sagemaker_tfs.formats.v2.tensors import InferRequest, InputTensor
from sagemaker_tfs.frontend.kserve import metadata, repository
from sagemaker_tfs.frontend.kserve.metadata import model_ref
from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.inference import tfs_uri, v2
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.protos import kserve as pb
from sagemaker_tfs.transport import grpc_server
from sagemaker_tfs.transport.grpc_server import Service
from sagemaker_tfs.transport.replies import as_serving_error

_SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_PROBES = ("ServerLive", "ServerReady", "ModelReady")


def services(resources: Resources) -> list[Service]:
    methods: dict[str, grpc_server.Method] = {
        "ServerLive": lambda *_: pb.ServerLiveResponse(live=True),
        "ServerReady": lambda *_: pb.ServerReadyResponse(ready=resources.table().problem is None),
        "ServerMetadata": lambda *_: pb.ServerMetadataResponse(**metadata.SERVER),
        "ModelReady": partial(_model_ready, resources),
        "ModelMetadata": partial(_model_metadata, resources),
        "ModelInfer": partial(_infer, resources),
        "ModelConfig": partial(_model_config, resources),
        "RepositoryIndex": partial(_index, resources),
        "RepositoryModelLoad": lambda request, _: repository.refuse_change(request.model_name),
        "RepositoryModelUnload": lambda request, _: repository.refuse_change(request.model_name),
    }
    streams = {"ModelStreamInfer": partial(_stream, resources)}
    return [Service(_SERVICE, "kserve-grpc", methods, streams, _PROBES, _model_of)]


def _model_of(request: Any) -> str:
    return getattr(request, "model_name", "") or getattr(request, "name", "")


def _model_ready(
    resources: Resources, request: pb.ModelReadyRequest, _: RequestContext
) -> pb.ModelReadyResponse:
    try:
        ready = metadata.is_ready(resources, model_ref(request.name, request.version))
    except (NotFound, Unavailable):
        ready = False
    return pb.ModelReadyResponse(ready=ready)


def _model_metadata(
    resources: Resources, request: pb.ModelMetadataRequest, context: RequestContext
) -> pb.ModelMetadataResponse:
    ref = model_ref(request.name, request.version)
    return pb.ModelMetadataResponse(**metadata.of_model(resources, ref, "", context))


def _model_config(
    resources: Resources, request: pb.ModelConfigRequest, context: RequestContext
) -> pb.ModelConfigResponse:
    ref = model_ref(request.name, request.version)
    return pb.ModelConfigResponse(config=metadata.config(resources, ref, "", context))


def _index(
    resources: Resources, request: pb.RepositoryIndexRequest, context: RequestContext
) -> pb.RepositoryIndexResponse:
    if name := request.repository_name:
        raise InvalidInput(f"expected no repository_name, as there is only one; got {quoted(name)}")
    return pb.RepositoryIndexResponse(models=repository.index(resources, request.ready, context))


def _infer(
    resources: Resources, message: pb.ModelInferRequest, context: RequestContext
) -> pb.ModelInferResponse:
    request = _read(message)
    uri = tfs_uri.from_kserve(message.model_name, message.model_version)
    target = resources.inference.target(uri, request.text_parameter("signature_name"), context)
    prediction = v2.infer(resources.inference, target, request, context)

    def encode() -> pb.ModelInferResponse:
        response = pb.ModelInferResponse(
            model_name=message.model_name, model_version=str(prediction.version), id=message.id
        )
        for name in [name for name, _ in request.outputs] or prediction.outputs:
            array = prediction.outputs[name]
            datatype = v2_tensors.datatype_of(name, array)
            response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            response.raw_output_contents.append(v2_tensors.to_raw(array))
        return response

    return resources.inference.encode(prediction.outputs, encode, context, BINARY_REPLY)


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
    resources: Resources,
    run: grpc_server.Runner,
    requests: Iterator[grpc_server.Received],
    call: grpc.ServicerContext,
) -> Iterator[bytes]:
    """Answer in order. A failed request is reported inside the stream, which goes on."""
    for received in requests:
        reply = pb.ModelStreamInferResponse()
        try:
            reply.infer_response.id = received.message.id if received.message else ""
            response: Any = run("ModelStreamInfer", partial(_infer, resources), received, call)
            reply.infer_response.CopyFrom(response)
        except Exception as error:
            reply.error_message = str(as_serving_error(error))
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        yield reply.SerializeToString()
