"""A worker's connections to one engine."""

from functools import cached_property

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.channel import PATHS, EngineChannel
from sagemaker_tfs.models import faults
from sagemaker_tfs.state.table import EngineAddress
from sagemaker_tfs.transport.loop_grpc import LARGEST_REQUEST, LoopChannel
from sagemaker_tfs.transport.threads import Threads


class Link:
    """Its calls raise NotSent only for a request that cannot have run."""

    def __init__(self, address: EngineAddress, threads: Threads) -> None:
        self._socket_path = address.socket
        self._threads = threads
        self._on_loop = LoopChannel(address.socket)

    def call(self, method: str, request: bytes, context: RequestContext) -> bytes:
        if len(request) > LARGEST_REQUEST:
            return self._call_in_thread(method, request, context)
        try:
            return self._on_loop.call(PATHS[method], request, context)
        except ServingError as error:
            raise faults.recognise(error) from None

    def _call_in_thread(self, method: str, request: bytes, context: RequestContext) -> bytes:
        self._on_loop.connect()  # This shows whether the engine is there, which grpcio cannot.
        channel = self._grpcio
        reply = self._threads.run(
            lambda: channel.send(method, request, context.remaining()), context
        )
        context.admit_reply(len(reply))
        return reply

    def close(self) -> None:
        """Calls in progress still finish, so grpcio's channel is only dropped."""
        self._on_loop.close()

    @cached_property
    def _grpcio(self) -> EngineChannel:
        return EngineChannel(self._socket_path)
