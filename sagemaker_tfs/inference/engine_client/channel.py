"""Blocking gRPC calls to one engine, with grpcio."""

from typing import TypeVar
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from sagemaker_tfs import errors
from sagemaker_tfs.models import faults
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import tensor_proto
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.transport.grpc_client import local_channel

PATHS = {
    method.name: f"/{service.full_name}/{method.name}"
    for service in serving.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_OPTIONS = (
    ("grpc.enable_retries", 0),  # a request that may have run is never sent twice
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
)
_Reply = TypeVar("_Reply", bound=Message)


class EngineChannel:
    def __init__(self, socket_path: str) -> None:
        self._channel = local_channel(f"unix:{quote(socket_path)}", *_OPTIONS)
        self._methods: dict[str, grpc.UnaryUnaryMultiCallable[bytes, bytes]] = {
            name: self._channel.unary_unary(path) for name, path in PATHS.items()
        }

    def call(self, method: str, request: Message, reply: type[_Reply], timeout: float) -> _Reply:
        return reply.FromString(self.send(method, request.SerializeToString(), timeout))

    def status(self, ref: ModelRef, timeout: float) -> serving.GetModelStatusResponse:
        request = serving.GetModelStatusRequest(model_spec=ref.to_spec())
        return self.call("GetModelStatus", request, serving.GetModelStatusResponse, timeout)

    def predict(self, head: bytes, inputs: Arrays, timeout: float) -> bytes:
        """`head` is the serialized request without its inputs."""
        request = tensor_proto.append_map(head, serving.PredictRequest.INPUTS_FIELD_NUMBER, inputs)
        return self.send("Predict", request, timeout)

    def send(self, method: str, request: bytes, timeout: float) -> bytes:
        try:
            return self._methods[method](request, timeout=timeout)
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or error.code().name
        if code == "UNAVAILABLE":  # grpcio does not tell a broken connection from a refusal
            details = f"the engine did not finish this request, which may have run: {details}"
        raise faults.recognise(errors.from_code(code, details))
