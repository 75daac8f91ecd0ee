"""Choose the engine program and write its command line. Only this differs between engines."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import text_format

from sagemaker_tfs.errors import NEEDS_TENSORFLOW, SetupError, install_hint
from sagemaker_tfs.protos import serving
from sagemaker_tfs.settings import OVERCOMMIT, Settings, Variables
from sagemaker_tfs.supervisor.engines import cuda, devices
from sagemaker_tfs.supervisor.engines.devices import Assignment
from sagemaker_tfs.supervisor.processes.children import Children

_BINARIES = {
    "tfs": ("tensorflow_model_server",),
    "neuron": ("tensorflow_model_server_neuron", "tensorflow_model_server_neuronx"),
}
_BUSY_MODELS = 4  # that can have all their calls in one engine at once
_OWN_FLAGS = (
    "port",
    "grpc_socket_path",
    "rest_api_port",
    "model_config_file",
    "enable_serialization_as_tensor_content",
)


@dataclass(frozen=True)
class Program:
    kind: str
    command: tuple[str, ...]

    @property
    def is_openvino(self) -> bool:
        return self.command[-1] == "--openvino"

    def __str__(self) -> str:
        if self.is_openvino:
            return f"embedded, on OpenVINO ({self.command[-2]})"
        names = {"tfs": "TF Serving", "neuron": "TF Serving for Neuron", "embedded": "embedded"}
        return f"{names[self.kind]} ({self.command[-1]})"


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def choose(settings: Settings) -> Program:
    kind, binary = settings.engine.kind, settings.engine.binary
    _check_extra_args(settings)
    if kind == "openvino":
        if importlib.util.find_spec("openvino") is None:
            raise SetupError(f"--engine openvino needs OpenVINO, {install_hint('openvino')}")
        return _embedded("--openvino")
    if binary and kind != "embedded":
        if (path := shutil.which(binary)) is None:
            raise SetupError(f"SAGEMAKER_TFS_BINARY must be a program that can run, got {binary!r}")
        is_neuron = kind == "neuron" or (kind == "auto" and Path(path).name in _BINARIES["neuron"])
        return Program("neuron" if is_neuron else "tfs", (os.path.abspath(path),))
    for candidate, names in _BINARIES.items():
        if kind in ("auto", candidate) and (
            path := next(filter(None, map(shutil.which, names)), None)
        ):
            return Program(candidate, (path,))
    if kind in _BINARIES:
        raise SetupError(
            f"--engine {kind} needs {' or '.join(_BINARIES[kind])} on PATH, "
            "or its path in SAGEMAKER_TFS_BINARY"
        )
    if not has_tensorflow():
        others = "Or put tensorflow_model_server on PATH, or its path in SAGEMAKER_TFS_BINARY"
        raise SetupError(f"no engine found. The embedded engine {NEEDS_TENSORFLOW}. {others}")
    return _embedded()


def _embedded(*flags: str) -> Program:
    script = Path(sysconfig.get_path("scripts"), "sagemaker-tfs-engine")
    entry = (str(script),) if script.exists() else ("-m", "sagemaker_tfs.engine.main")
    return Program("embedded", (sys.executable, "-P", *entry, *flags))


def assign(program: Program, settings: Settings, children: Children) -> list[Assignment]:
    """Return each engine's devices, and the flags that depend on this machine."""
    engine = settings.engine
    if program.kind == "neuron":
        return devices.share_neuron_cores(Variables(os.environ), engine.count)
    if program.is_openvino:  # It runs on the CPU alone.
        return devices.share_gpus([], engine.count or 1, engine.gpu_memory_margin)
    gpus = cuda.find_gpus(children)
    cuda.use_compatibility_libraries(gpus)
    shares = devices.share_gpus(gpus.visible(), engine.count or 1, engine.gpu_memory_margin)
    return [replace(share, expects_gpu=cuda.expects_use(gpus)) for share in shares]


def flags(settings: Settings, socket_path: str, config: Path, batching: Path | None) -> list[str]:
    """Every flag here exists in TF Serving 2.10, where the Neuron build is frozen."""
    # TensorFlow sizes its pools by the host's cores, whatever the container's quota.
    quota = settings.cpus if settings.cpus < (os.cpu_count() or 1) else 0
    inter_op = quota and max(quota, 2)
    listed = text_format.Parse(config.read_text(), serving.ModelServerConfig()).model_config_list
    if settings.shares_engines(len(listed.config)):
        # All models share this pool, and a call holds a thread while an op runs. The idle threads
        # slow small requests down, so an engine with one model does without them.
        inter_op = _BUSY_MODELS * settings.workers * settings.calls_per_model
    # The calls of scripts are admitted apart from those of clients.
    at_once = 2 * OVERCOMMIT * settings.workers * settings.max_running
    values: dict[str, object] = {
        # TF Serving would listen on every address, and whoever reached it could replace the models.
        "port": 0,
        "rest_api_port": 0,
        "grpc_socket_path": socket_path,
        "model_config_file": config,
        "max_num_load_retries": 0,  # the default takes five minutes to report a broken model
        "allow_version_labels_for_unavailable_models": "true",
        # This compiles only the functions that ask for it, which would otherwise fail.
        "xla_cpu_compilation_enabled": "true",
        # Calls beyond this quota are refused, not queued. Threads start only when needed.
        "grpc_max_threads": at_once + 64,
        "tensorflow_intra_op_parallelism": settings.engine.intra_op_threads or quota,
        "tensorflow_inter_op_parallelism": settings.engine.inter_op_threads or inter_op,
    }
    if settings.loads_on_request:  # With one thread, a slow load would hold up the others.
        values["num_load_threads"] = max(settings.cpus, 2)
    if batching:
        values |= {"enable_batching": "true", "batching_parameters_file": batching}
    return [f"--{name}={value}" for name, value in values.items()]


def environment(settings: Settings, assignment: Assignment) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": "1"}
    if settings.loads_on_request:  # The first engine would otherwise take all of a GPU's memory.
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if assignment.expects_gpu:  # The embedded engine would otherwise hide why it used no GPU.
        defaults["TF_CPP_MIN_LOG_LEVEL"] = "0"
    merged = {**defaults, **os.environ, **assignment.environment}
    return {name: value for name, value in merged.items() if value is not None}


def _check_extra_args(settings: Settings) -> None:
    reloads = settings.loads_on_request or settings.watch
    for argument in settings.engine.extra_args:
        name, _, value = argument.removeprefix("--").partition("=")
        is_positive = value.isdigit() and value.strip("0") != ""
        if name in _OWN_FLAGS and value != "false":
            raise SetupError(
                f"SAGEMAKER_TFS_EXTRA_ARGS must not set --{name}: the server manages it"
            )
        if reloads and (name, is_positive) in (
            ("file_system_poll_wait_seconds", False),
            ("model_config_file_poll_wait_seconds", True),
        ):
            raise SetupError(
                f"SAGEMAKER_TFS_EXTRA_ARGS: {argument} would break loading at run time"
            )
