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

from sagemaker_tfs.budget import NO_BUDGET, UNCOUNTED, Reservation
from sagemaker_tfs.errors import InvalidInput, ServingError, Unimplemented
from sagemaker_tfs.transport.grpc_memory import GrpcMemory, Readers
from sagemaker_tfs.transport.replies import as_serving_error


@dataclass(slots=True)
class Received:
    """One request. Whoever runs it releases its reservation."""

    memory: Reservation
    message: Any = None
    size: int = 0
    error: ServingError | None = None  # why there is no message

    def take(self) -> Any:
        """Return the message or raise the error, and keep neither."""
        if self.error:
            raise copy(self.error)
        message, self.message = self.message, None
        return message


Method = Callable[[Any, Any], Message]  # takes the request, and the context that the Runner makes
Runner = Callable[[str, Method, Received, grpc.ServicerContext], Message]  # takes a method's name
Stream = Callable[[Runner, Iterator[Received], grpc.ServicerContext], Iterator[bytes]]
_LONGEST_DETAILS = 1024
_LARGE_MESSAGE = 4 << 20


@dataclass(frozen=True)
class Service:
    descriptor: ServiceDescriptor
    label: str  # the protocol, in logs and metrics
    methods: Mapping[str, Method]
    streams: Mapping[str, Stream] = field(default_factory=dict)
    probes: tuple[str, ...] = ()  # the methods that are health checks
    # This gives the name of the model that a request is for.
    model_of: Callable[[Any], str] = lambda _: ""


def create(
    threads: int, max_message_bytes: int, reuse_port: bool, reads_ahead: bool = True
) -> grpc.Server:
    """Unless it `reads_ahead`, flow control holds a large message back until it is asked for."""
    options = [
        ("grpc.max_receive_message_length", min(max_message_bytes, 2**31 - 1)),
        ("grpc.max_send_message_length", -1),
        ("grpc.so_reuseport", int(reuse_port)),
    ]
    if not reads_ahead:
        options += [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", UNCOUNTED // 2)]
    # Calls beyond the threads get RESOURCE_EXHAUSTED at once instead of a hidden queue.
    return grpc.server(
        ThreadPoolExecutor(threads), options=options, maximum_concurrent_rpcs=threads
    )


def add_service(
    server: grpc.Server, service: Service, run: Runner, memory: GrpcMemory | None = None
) -> None:
    """Every method is served as if its client streamed, so that we choose when to read."""
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for name, described in service.descriptor.methods_by_name.items():
        kind = message_factory.GetMessageClass(described.input_type)
        if method := service.methods.get(name):
            # A health check never waits for the messages of other calls.
            counted = None if name in service.probes else memory
            handlers[name] = grpc.stream_unary_rpc_method_handler(
                partial(_unary, name, kind, method, run, counted)
            )
        elif stream := service.streams.get(name):
            counted = memory if described.client_streaming else None
            handlers[name] = grpc.stream_stream_rpc_method_handler(
                partial(_streamed, kind, stream, run, counted)
            )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)]
    )


def _receive(
    kind: type[Message],
    requests: Iterator[bytes],
    call: grpc.ServicerContext,
    memory: GrpcMemory | None,
    readers: Readers | None,
) -> Received | None:
    received = Received(Reservation(memory.budget if memory else NO_BUDGET))
    try:
        if memory:
            data = memory.receive(requests, call, received.memory, readers)
        else:
            data = next(requests, None)
        if data is None:
            return None
        received.size, received.message = len(data), kind.FromString(data)
    except grpc.RpcError:  # The client has cancelled the call.
        return None
    except DecodeError:
        received.error = InvalidInput(f"expected a {kind.__name__}, got bytes that do not parse")
    except Exception as error:
        received.error = copy(as_serving_error(error))
    return received


def _streamed(
    kind: type[Message],
    stream: Stream,
    run: Runner,
    memory: GrpcMemory | None,
    requests: Iterator[bytes],
    call: grpc.ServicerContext,
) -> Iterator[bytes]:
    def each_received() -> Iterator[Received]:
        shared = readers = memory.stream_readers if memory else None
        while received := _receive(kind, requests, call, memory, readers):
            # A stream of small messages would hold a permit whenever its client paused.
            readers = shared if received.size > _LARGE_MESSAGE else None
            yield received

    replies = stream(run, each_received(), call)
    return memory.each_until_sent(call, replies) if memory else replies


def _unary(
    name: str,
    kind: type[Message],
    method: Method,
    run: Runner,
    memory: GrpcMemory | None,
    requests: Iterator[bytes],
    call: grpc.ServicerContext,
) -> bytes:
    try:
        received = _receive(kind, requests, call, memory, memory.unary_readers if memory else None)
        if received is None:
            raise Unimplemented(f"expected one {kind.__name__}, got none")
        reply = run(name, method, received, call).SerializeToString()
        return memory.until_sent(call, reply) if memory else reply
    except Exception as cause:
        error = copy(as_serving_error(cause))  # The original and this frame would form a cycle.
        code, details = grpc.StatusCode[error.code], str(error).encode(errors="replace")
    cut = "...TRUNCATED" if len(details) > _LONGEST_DETAILS else ""
    return call.abort(code, details[:_LONGEST_DETAILS].decode(errors="ignore") + cut)
