"""Serve our own service definitions with grpcio."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from sagemaker_tfs.budget import NO_BUDGET
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.transport.grpc_unsent import UnsentReplies
from sagemaker_tfs.transport.replies import as_serving_error

Method = Callable[[Any, Any], Message]  # takes the request, and the context that the Runner makes
# Runs a method for a call: (the method's name, the work, the request's size, the call).
Runner = Callable[[str, Callable[[Any], Message], int, grpc.ServicerContext], Message]
Stream = Callable[[Runner, Any, grpc.ServicerContext], Iterator[bytes]]
_LONGEST_DETAILS = 1024


@dataclass(frozen=True)
class Service:
    descriptor: ServiceDescriptor
    label: str  # the protocol, in logs and metrics
    methods: Mapping[str, Method]
    streams: Mapping[str, Stream] = field(default_factory=dict)
    probes: tuple[str, ...] = ()  # the methods that are health checks


def create(threads: int, max_message_bytes: int, reuse_port: bool) -> grpc.Server:
    options = [
        ("grpc.max_receive_message_length", min(max_message_bytes, 2**31 - 1)),
        ("grpc.max_send_message_length", -1),
        ("grpc.so_reuseport", int(reuse_port)),
    ]
    # Calls beyond the threads get RESOURCE_EXHAUSTED at once instead of a hidden queue.
    return grpc.server(
        ThreadPoolExecutor(threads), options=options, maximum_concurrent_rpcs=threads
    )


def add_service(
    server: grpc.Server, service: Service, run: Runner, unsent: UnsentReplies | None = None
) -> None:
    unsent = unsent or UnsentReplies(NO_BUDGET)
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    described = service.descriptor.methods_by_name
    for name, method in service.methods.items():
        kind = message_factory.GetMessageClass(described[name].input_type)
        handlers[name] = grpc.unary_unary_rpc_method_handler(
            partial(_unary, name, kind, method, run, unsent)
        )
    for name, stream in service.streams.items():
        replies = partial(_streamed, stream, run, unsent)
        if described[name].client_streaming:
            handlers[name] = grpc.stream_stream_rpc_method_handler(replies)
        else:
            handlers[name] = grpc.unary_stream_rpc_method_handler(replies)
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)]
    )


def parse(kind: type[Message], data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"expected a {kind.__name__}, got bytes that do not parse") from None


def _streamed(
    stream: Stream, run: Runner, unsent: UnsentReplies, requests: Any, call: grpc.ServicerContext
) -> Iterator[bytes]:
    return unsent.each_until_sent(call, stream(run, requests, call))


def _unary(
    name: str,
    kind: type[Message],
    method: Method,
    run: Runner,
    unsent: UnsentReplies,
    data: bytes,
    call: grpc.ServicerContext,
) -> bytes:
    try:
        # It is parsed only once it has been charged for and admitted.
        reply = run(name, lambda context: method(parse(kind, data), context), len(data), call)
        return unsent.until_the_end(call, reply.SerializeToString())
    except Exception as cause:
        error = copy(as_serving_error(cause))  # or it and this frame would keep each other
        code, details = grpc.StatusCode[error.code], str(error).encode(errors="replace")
    cut = "...TRUNCATED" * (len(details) > _LONGEST_DETAILS)
    return call.abort(code, details[:_LONGEST_DETAILS].decode(errors="ignore") + cut)
