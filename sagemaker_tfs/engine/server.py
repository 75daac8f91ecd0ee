"""Load the models, then open the ports."""

import gc
import logging
import os
import time
from collections.abc import Callable

import grpc
from google.protobuf.message import Message

from sagemaker_tfs.engine import config
from sagemaker_tfs.engine.backend import SessionBackend
from sagemaker_tfs.engine.batching import Scheduler
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.loader import Loader
from sagemaker_tfs.engine.manager import Manager
from sagemaker_tfs.engine.rest import RestApi
from sagemaker_tfs.errors import ServingError, SetupError
from sagemaker_tfs.formats.json.tensors import Rules
from sagemaker_tfs.frontend.tfs import rpc as tfs_grpc
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.protos import serving
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.transport import grpc_health, grpc_server

log = logging.getLogger(__name__)
# TF Serving has no limits of its own; the front end's are the ones that users set.
_RULES = Rules(Limits(body_bytes=2**31, json_depth=256, tensor_elements=2**31), like_tfs=True)


def serve(flags: Flags) -> None:
    gc.freeze()  # or every collection would walk all of TensorFlow
    scheduler = None
    if flags.enable_batching:
        parameters = serving.BatchingParameters()
        if flags.batching_parameters_file:
            config.read_text(flags.batching_parameters_file, parameters)
        scheduler = Scheduler(parameters, os.cpu_count() or 1)
    manager = Manager(flags, Loader(flags, _RULES, scheduler).load)
    manager.start(config.from_flags(flags))
    inference = Inference(SessionBackend(manager.find, manager.status), _RULES)
    server = _start_grpc(inference, manager, flags)
    if flags.rest_api_port:
        RestApi(inference, flags).start()
    while flags.model_config_file and flags.model_config_file_poll_wait_seconds > 0:
        time.sleep(flags.model_config_file_poll_wait_seconds)
        try:
            manager.reload(config.from_flags(flags))
        except ServingError as error:
            log.error("Failed to reload the config file: %s", error)
    server.wait_for_termination()


def _start_grpc(inference: Inference, manager: Manager, flags: Flags) -> grpc.Server:
    def run(
        _: str, work: Callable[[RequestContext], Message], size: int, call: grpc.ServicerContext
    ) -> Message:
        return work(RequestContext(call.time_remaining(), size))

    def reload(
        request: serving.ReloadConfigRequest, _: RequestContext
    ) -> serving.ReloadConfigResponse:
        manager.reload(request.config)
        return serving.ReloadConfigResponse(status=serving.StatusProto())

    server = grpc_server.create(flags.grpc_max_threads, _RULES.limits.body_bytes, reuse_port=False)
    services = tfs_grpc.services(inference, HandleReloadConfigRequest=reload)
    if flags.enable_grpc_healthcheck_service:
        services.append(grpc_health.service(lambda: True, ["ModelService", "PredictionService"]))
    for service in services:
        grpc_server.add_service(server, service, run)
    try:
        if flags.port:
            server.add_insecure_port(f"127.0.0.1:{flags.port}")
        if flags.grpc_socket_path:
            server.add_insecure_port(f"unix:{flags.grpc_socket_path}")
    except RuntimeError:
        raise SetupError(f"cannot listen for gRPC on port {flags.port}") from None
    server.start()
    log.info("Running gRPC ModelServer at 127.0.0.1:%d", flags.port)
    return server
