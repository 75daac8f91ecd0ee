"""TF Serving's flags, with its syntax: --name=value only, and unknown flags are not fatal."""

import os
from dataclasses import dataclass, field, fields

from sagemaker_tfs.errors import SetupError

_CPUS = os.cpu_count() or 1


@dataclass
class Flags:
    port: int = 8500
    grpc_socket_path: str = ""
    model_name: str = "default"
    model_base_path: str = ""
    model_config_file: str = ""
    model_config_file_poll_wait_seconds: int = 0
    file_system_poll_wait_seconds: int = 1
    max_num_load_retries: int = 5
    load_retry_interval_micros: int = 60_000_000
    enable_batching: bool = False
    batching_parameters_file: str = ""
    tensorflow_intra_op_parallelism: int = 0
    tensorflow_inter_op_parallelism: int = 0
    tensorflow_session_parallelism: int = 0
    per_process_gpu_memory_fraction: float = 0.0
    allow_version_labels_for_unavailable_models: bool = False
    enable_model_warmup: bool = True
    num_request_iterations_for_warmup: int = 0
    grpc_max_threads: int = 4 * _CPUS
    grpc_channel_arguments: str = ""
    saved_model_tags: str = "serve"
    enable_signature_method_name_check: bool = False
    enable_grpc_healthcheck_service: bool = False
    xla_cpu_compilation_enabled: bool = False
    version: bool = False
    openvino: bool = False  # This one is ours: it replaces the TensorFlow session.
    # These are accepted, and have no effect here.
    rest_api_port: int = 0
    rest_api_num_threads: int = 4 * _CPUS
    rest_api_timeout_in_ms: int = 30_000
    rest_api_enable_cors_support: bool = False
    num_load_threads: int = 0
    num_unload_threads: int = 0
    monitoring_config_file: str = ""
    flush_filesystem_caches: bool = True
    unknown: list[str] = field(default_factory=list)


class UsageError(Exception):
    pass


def usage() -> str:
    defaults = Flags()
    lines = [f"\t--{f.name}={getattr(defaults, f.name)}" for f in fields(Flags)[:-1]]
    return "\n".join(["usage: sagemaker-tfs-engine", "Flags:", *lines])


def parse(arguments: list[str]) -> Flags:
    flags = Flags()
    kinds = {f.name: f.type for f in fields(Flags)[:-1]}
    for argument in arguments:
        if argument == "--help":
            raise UsageError
        name, has_value, value = argument.removeprefix("--").partition("=")
        kind = kinds.get(name) if argument.startswith("--") else None
        if kind is bool:
            if has_value and value not in ("true", "false"):
                raise UsageError(f"Couldn't interpret value {value} for flag {name}.")
            setattr(flags, name, value != "false")
        elif callable(kind) and has_value:
            try:
                setattr(flags, name, kind(value))
            except ValueError:
                raise UsageError(f"Couldn't interpret value {value} for flag {name}.") from None
        else:
            flags.unknown.append(argument)
    return flags


def check(flags: Flags) -> None:
    threads = (
        flags.tensorflow_intra_op_parallelism,
        flags.tensorflow_inter_op_parallelism,
        flags.tensorflow_session_parallelism,
    )
    if not flags.port and not flags.grpc_socket_path:
        raise SetupError("--port=0 needs --grpc_socket_path")
    if not flags.model_config_file and not flags.model_base_path:
        raise SetupError("give --model_config_file or --model_base_path")
    if flags.batching_parameters_file and not flags.enable_batching:
        raise SetupError("--batching_parameters_file needs --enable_batching")
    if min(threads) > 0:
        raise SetupError("set the session's parallelism, or the intra-op and inter-op ones")
