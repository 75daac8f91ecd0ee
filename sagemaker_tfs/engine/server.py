"""Load the models, then start to listen."""

import gc
import logging
import os
import time

import grpc
from google.protobuf.message import Message

from sagemaker_tfs.engine import config
from sagemaker_tfs.engine.batching import Scheduler
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.loader import Loader, runtime
from sagemaker_tfs.engine.manager import Manager
from sagemaker_tfs.engine.service import PredictionService
from sagemaker_tfs.errors import ServingError, SetupError
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.transport import grpc_health, grpc_server

log = logging.getLogger(__name__)
_SERVICES = serving.DESCRIPTOR.services_by_name


def serve(flags: Flags) -> None:
    runtime(flags)
    gc.freeze()  # Every collection would otherwise walk all of TensorFlow.
    scheduler = None
    if flags.enable_batching:
        parameters = serving.BatchingParameters()
        if flags.batching_parameters_file:
            config.read_text(flags.batching_parameters_file, parameters)
        scheduler = Scheduler(parameters, os.cpu_count() or 1)
    manager = Manager(flags, Loader(flags, scheduler).load)
    manager.start(config.from_flags(flags))
    server = _start_grpc(manager, flags)
    if flags.rest_api_port:  # TF Serving too goes on when it cannot serve REST.
        log.error("the embedded engine has no REST API; use `sagemaker-tfs serve` for one")
    while flags.model_config_file and flags.model_config_file_poll_wait_seconds > 0:
        time.sleep(flags.model_config_file_poll_wait_seconds)
        try:
            manager.reload(config.from_flags(flags))
        except ServingError as error:
            log.error("Failed to reload the config file: %s", error)
    server.wait_for_termination()


def _start_grpc(manager: Manager, flags: Flags) -> grpc.Server:
    def run(
        _name: str,
        method: grpc_server.Method,
        received: grpc_server.Received,
        call: grpc.ServicerContext,
    ) -> Message:
        return method(received.take(), call.time_remaining())

    def reload(request: serving.ReloadConfigRequest, _: float) -> serving.ReloadConfigResponse:
        manager.reload(request.config)
        return serving.ReloadConfigResponse(status=serving.StatusProto())

    service = PredictionService(manager.find)
    prediction: dict[str, grpc_server.Method] = {
        "Predict": service.predict,
        "Classify": service.classify,
        "Regress": service.regress,
        "MultiInference": service.multi_inference,
        "GetModelMetadata": service.metadata,
    }
    models: dict[str, grpc_server.Method] = {
        "GetModelStatus": lambda request, _: manager.status(ModelRef.of(request.model_spec)),
        "HandleReloadConfigRequest": reload,
    }
    services = [
        grpc_server.Service(_SERVICES["PredictionService"], "", prediction),
        grpc_server.Service(_SERVICES["ModelService"], "", models),
    ]
    if flags.enable_grpc_healthcheck_service:
        services.append(grpc_health.service(lambda: True, ["ModelService", "PredictionService"]))
    server = grpc_server.create(flags.grpc_max_threads, 2**31, reuse_port=False)
    for each in services:
        grpc_server.add_service(server, each, run)
    addresses = [f"127.0.0.1:{flags.port}"] if flags.port else []
    addresses += [f"unix:{flags.grpc_socket_path}"] if flags.grpc_socket_path else []
    for address in addresses:
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(f"cannot listen for gRPC at {address}") from None
    server.start()
    log.info("Running gRPC ModelServer at %s", " and ".join(addresses))
    return server
