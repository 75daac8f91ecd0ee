"""Every option and environment variable, parsed once. docs/settings.md describes them."""

import logging
import math
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from sagemaker_tfs import resources
from sagemaker_tfs.errors import SetupError

MEGABYTE = 1024 * 1024
ENGINES = ("auto", "tfs", "neuron", "embedded", "openvino")
_LOG_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "notice": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    **dict.fromkeys(("crit", "critical", "alert", "emerg"), logging.CRITICAL),
}
_SWITCHES = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}
_INT32_MAX = 2**31 - 1
_MOST_LOADED_MODELS = 16_384
# Each model is sure of a fair share of the running and the waiting requests, even while others
# hold them all. All models together may so reach this multiple of those limits.
OVERCOMMIT = 4


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 1024 * MEGABYTE
    json_depth: int = 64
    tensor_elements: int = 2**28
    image_pixels: int = 64_000_000
    archive_bytes: int = 65_536 * MEGABYTE
    groups: int = 1024  # model calls into which one request may be split


@dataclass(frozen=True)
class Batching:
    max_rows: int
    timeout_micros: int
    threads: int
    max_enqueued: int
    is_auto: bool = False  # It merges only what the graph proves safe, and only while that gains.
    max_small_rows: int = 0  # Small rows may fill a batch up to this many.


@dataclass(frozen=True)
class Capturing:
    folder: Path
    percent: float
    max_bytes: int


@dataclass(frozen=True)
class OnDemand:
    most_loaded: int
    idle_seconds: float | None


@dataclass(frozen=True)
class EngineSettings:
    kind: str
    binary: str | None
    extra_args: tuple[str, ...]
    count: int | None
    inter_op_threads: int
    intra_op_threads: int
    gpu_memory_margin: float
    models_each: int
    freeze_seconds: float

    @property
    def batches(self) -> bool:
        """Only by hand, since TF Serving's batcher lets one request fail the others."""
        return bool({"--enable_batching", "--enable_batching=true"} & set(self.extra_args))


@dataclass(frozen=True)
class ScriptSettings:
    program: str | None
    shared_dir: Path
    bucket: str | None
    prefix: str | None
    processes: int
    threads: int
    cooperative: bool
    grace: float  # how long a handler may go on once its client has left


@dataclass(frozen=True)
class Settings:
    model_dir: Path
    host: str
    port: int
    grpc_port: int | None
    safe_ports: range | None
    model_name: str | None
    default_model: str | None
    model_options: str | None  # the text of a serving.toml, for every model
    multi_model: bool
    on_demand: OnDemand | None
    batch_transform: bool
    watch: bool
    warm_up: bool
    jsonlines_per_record: bool
    kserve_v1: bool  # wins where it conflicts with TF Serving's replies
    cpus: int
    workers: int
    max_running: int
    max_waiting: int
    timeout: float
    load_timeout: float
    drain_delay: float
    memory_limit: int | None
    request_memory: int  # the budget of all requests together
    request_memory_is_fixed: bool  # by its variable, and so does not shrink as the container fills
    log_level: int
    access_log: str
    endpoint_name: str | None
    capture: Capturing | None
    engine: EngineSettings
    script: ScriptSettings
    batching: Batching | None
    limits: Limits
    execution_parameters: dict[str, int | str] = field(hash=False)

    @property
    def loads_on_request(self) -> bool:
        return self.multi_model or self.on_demand is not None

    def shares_engines(self, models: int) -> bool:
        """Say whether a server that has so many models now must be ready for several."""
        return models > 1 or self.loads_on_request

    @property
    def calls_per_model(self) -> int:
        """How many calls a worker has in a shared engine for one model. They keep the CPUs busy."""
        return max(2 * self.cpus // self.workers, 8)

    @property
    def max_waiting_for_loads(self) -> int:
        """In each worker, beside those that run or wait for a slot."""
        return self.max_running + self.max_waiting if self.on_demand else 0


class Variables:
    """Typed reads of an environment. An empty value counts as unset."""

    def __init__(self, environ: Mapping[str, str], options: Mapping[str, str] | None = None):
        self._environ = environ
        self._options = options or {}  # the option that stood in for a variable, for messages

    def text(self, name: str) -> str | None:
        return self._environ.get(name, "").strip() or None

    def refuse(self, name: str, expected: str) -> NoReturn:
        shown = self._options.get(name, name)
        raise SetupError(f"{shown} must be {expected}, got {self._environ[name]!r}")

    def optional_integer(self, name: str, low: int = 1, high: int = _INT32_MAX) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not re.fullmatch(r"[0-9]{1,20}", text) or not low <= int(text) <= high:
            span = f"from {low} to {high}" if high < _INT32_MAX else f"of at least {low}"
            self.refuse(name, f"a whole number {span}")
        return int(text)

    def integer(self, name: str, default: int, low: int = 1, high: int = _INT32_MAX) -> int:
        value = self.optional_integer(name, low, high)
        return default if value is None else value

    def number(self, name: str, default: float, low: float = 0.001, high: float = 1e6) -> float:
        if (text := self.text(name)) is None:
            return default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            self.refuse(name, f"a number from {low:g} to {high:.10g}")
        return value

    def megabytes(self, name: str, default: int) -> int:
        return int(self.number(name, default / MEGABYTE, high=1e8) * MEGABYTE)

    def choice(self, name: str, default: str, allowed: tuple[str, ...]) -> str:
        value = (self.text(name) or default).lower()
        if value not in allowed:
            self.refuse(name, f"one of {', '.join(allowed)}")
        return value

    def switch(self, name: str, default: bool = False) -> bool:
        value = _SWITCHES.get((self.text(name) or str(default)).lower())
        if value is None:
            self.refuse(name, "true or false")
        return value


def load(env: Variables) -> Settings:
    cpus = resources.cpu_count()
    multi_model = env.switch("SAGEMAKER_MULTI_MODEL")
    on_demand = None if multi_model else _on_demand(env)  # there, SageMaker does the evicting
    batch_transform = env.switch("SAGEMAKER_BATCH")
    timeout = _timeout(env)
    engine = _engine(env)
    safe_ports = _safe_ports(env)
    port = env.integer("SAGEMAKER_BIND_TO_PORT", 8080, high=65535)
    workers = env.optional_integer("SAGEMAKER_GUNICORN_WORKERS", high=128)
    model_dir = "/opt/ml/models" if multi_model else "/opt/ml/model"
    usual_load_timeout = 300 if engine.kind == "neuron" else 60
    memory_limit = env.megabytes("SAGEMAKER_TFS_MEMORY_LIMIT_MB", 0) or None
    room = min(resources.memory().limit, memory_limit or sys.maxsize)
    return Settings(
        model_dir=Path(env.text("SAGEMAKER_TFS_MODEL_DIR") or model_dir),
        host=env.text("SAGEMAKER_TFS_HOST") or "127.0.0.1",
        port=port,
        grpc_port=_grpc_port(env, port, safe_ports),
        safe_ports=safe_ports,
        model_name=_model_name(env, multi_model, bool(on_demand)),
        default_model=env.text("SAGEMAKER_TFS_DEFAULT_MODEL_NAME"),
        model_options=env.text("SAGEMAKER_TFS_MODEL_OPTIONS"),
        multi_model=multi_model,
        on_demand=on_demand,
        batch_transform=batch_transform,
        watch=env.switch("SAGEMAKER_TFS_WATCH"),
        warm_up=env.switch("SAGEMAKER_TFS_WARMUP", True),
        jsonlines_per_record=env.switch("SAGEMAKER_TFS_JSONLINES_PER_RECORD"),
        kserve_v1=env.switch("SAGEMAKER_TFS_KSERVE_V1"),
        cpus=cpus,
        # Half of the CPUs are left to the engines.
        workers=workers or min(max(cpus // 2, 1), 8),
        max_running=env.integer("SAGEMAKER_TFS_MAX_RUNNING_REQUESTS", 64, high=4096),
        max_waiting=env.integer("SAGEMAKER_TFS_MAX_WAITING_REQUESTS", 192, 0, 65_536),
        timeout=timeout or (3600 if batch_transform else 60),
        load_timeout=env.number(
            "SAGEMAKER_TFS_WAIT_TIME_SECONDS", max(usual_load_timeout, timeout)
        ),
        drain_delay=env.number("SAGEMAKER_TFS_DRAIN_DELAY_SECONDS", 0.5, 0, 15),
        memory_limit=memory_limit,
        request_memory=env.megabytes("SAGEMAKER_TFS_REQUEST_MEMORY_MB", room // 2),
        request_memory_is_fixed=bool(env.text("SAGEMAKER_TFS_REQUEST_MEMORY_MB")),
        log_level=_log_level(env),
        access_log=env.choice("SAGEMAKER_TFS_ACCESS_LOG", "text", ("text", "json", "emf", "off")),
        endpoint_name=env.text("SAGEMAKER_TFS_ENDPOINT_NAME"),
        capture=_capture(env),
        engine=engine,
        script=_script(env, processes=workers or 1),
        batching=_batching(env, cpus, engine),
        limits=load_limits(env),
        execution_parameters=_execution_parameters(env),
    )


def load_limits(env: Variables) -> Limits:
    usual = Limits()
    return Limits(
        body_bytes=env.megabytes("SAGEMAKER_TFS_MAX_BODY_MB", usual.body_bytes),
        json_depth=env.integer("SAGEMAKER_TFS_MAX_JSON_DEPTH", usual.json_depth, high=200),
        tensor_elements=env.integer("SAGEMAKER_TFS_MAX_TENSOR_ELEMENTS", usual.tensor_elements),
        image_pixels=env.integer("SAGEMAKER_TFS_MAX_IMAGE_PIXELS", usual.image_pixels),
        archive_bytes=env.megabytes("SAGEMAKER_TFS_MAX_ARCHIVE_MB", usual.archive_bytes),
        groups=env.integer("SAGEMAKER_TFS_MAX_GROUPS", usual.groups),
    )


def _capture(env: Variables) -> Capturing | None:
    if (folder := env.text("SAGEMAKER_TFS_CAPTURE_DIR")) is None:
        return None
    return Capturing(
        Path(folder).absolute(),
        env.number("SAGEMAKER_TFS_CAPTURE_PERCENT", 100, 0, 100),
        env.megabytes("SAGEMAKER_TFS_CAPTURE_MAX_MB", 1024 * MEGABYTE),
    )


def _on_demand(env: Variables) -> OnDemand | None:
    if not env.switch("SAGEMAKER_TFS_ON_DEMAND"):
        return None
    most = _MOST_LOADED_MODELS
    return OnDemand(
        most_loaded=env.integer("SAGEMAKER_TFS_MAX_LOADED_MODELS", most, high=most),
        idle_seconds=env.number("SAGEMAKER_TFS_IDLE_SECONDS", 0, low=0) or None,
    )


def _model_name(env: Variables, multi_model: bool, on_demand: bool) -> str | None:
    variable = "SAGEMAKER_TFS_MODEL_NAME"
    if (name := env.text(variable)) is None:
        return None
    if multi_model:
        env.refuse(variable, "unset on a multi-model endpoint, where each load names its model")
    if on_demand:
        env.refuse(variable, "unset with --on-demand, where each model has its folder's name")
    if not name.isprintable() or name in (".", "..") or {"/", ":"} & set(name):
        env.refuse(variable, "a name that can stand in a URL's path, without / or :")
    return name


def _timeout(env: Variables) -> float:
    """Return the request deadline that the user chose, or 0."""
    from_aws = max(
        env.number("SAGEMAKER_GUNICORN_TIMEOUT_SECONDS", 0, low=0),
        env.number("SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS", 0, low=0),
    )
    return env.number("SAGEMAKER_TFS_TIMEOUT_SECONDS", from_aws)


def _log_level(env: Variables) -> int:
    # nginx's level never silenced the rest of AWS's container, so it can only add detail.
    return min(
        _LOG_LEVELS[env.choice("SAGEMAKER_GUNICORN_LOGLEVEL", "info", tuple(_LOG_LEVELS))],
        _LOG_LEVELS[env.choice("SAGEMAKER_TFS_NGINX_LOGLEVEL", "crit", tuple(_LOG_LEVELS))],
    )


def _safe_ports(env: Variables) -> range | None:
    name = "SAGEMAKER_SAFE_PORT_RANGE"
    if (text := env.text(name)) is None:
        return None
    match = re.fullmatch(r"([0-9]{1,5})\s*-\s*([0-9]{1,5})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 65535:
        env.refuse(name, "two ports as LOW-HIGH, such as 9000-9999")
    return range(int(match[1]), int(match[2]) + 1)


def _grpc_port(env: Variables, http_port: int, safe_ports: range | None) -> int | None:
    name = "SAGEMAKER_TFS_GRPC_PORT"
    port = env.optional_integer(name, 0, 65535) or None
    if port == http_port:
        env.refuse(name, "different from the HTTP port")
    if port and safe_ports and port not in safe_ports:
        env.refuse(name, "inside SAGEMAKER_SAFE_PORT_RANGE")
    return port


def _engine(env: Variables) -> EngineSettings:
    try:
        extra_args = tuple(shlex.split(env.text("SAGEMAKER_TFS_EXTRA_ARGS") or ""))
    except ValueError:
        env.refuse("SAGEMAKER_TFS_EXTRA_ARGS", "flags with balanced quotes")
    # TF Serving would ignore `--name value` and start with the default.
    if not all(argument.startswith("--") for argument in extra_args):
        env.refuse("SAGEMAKER_TFS_EXTRA_ARGS", "flags written as --name=value")
    return EngineSettings(
        kind=env.choice("SAGEMAKER_TFS_ENGINE", "auto", ENGINES),
        binary=env.text("SAGEMAKER_TFS_BINARY"),
        extra_args=extra_args,
        count=env.optional_integer("SAGEMAKER_TFS_INSTANCE_COUNT", high=256),
        inter_op_threads=env.integer("SAGEMAKER_TFS_INTER_OP_PARALLELISM", 0, low=0),
        intra_op_threads=env.integer("SAGEMAKER_TFS_INTRA_OP_PARALLELISM", 0, low=0),
        gpu_memory_margin=env.number("SAGEMAKER_TFS_FRACTIONAL_GPU_MEM_MARGIN", 0.2, 0, 0.99),
        models_each=env.integer("SAGEMAKER_TFS_MODELS_PER_ENGINE", 32),
        freeze_seconds=env.number("SAGEMAKER_TFS_FREEZE_SECONDS", 15, low=1),
    )


def _script(env: Variables, processes: int) -> ScriptSettings:
    classes = ("gevent", "eventlet", "sync", "gthread")
    return ScriptSettings(
        program=env.text("SAGEMAKER_PROGRAM"),
        shared_dir=Path(env.text("SAGEMAKER_TFS_CODE_DIR") or "/opt/ml/code").absolute(),
        bucket=env.text("SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET"),
        prefix=env.text("SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX"),
        processes=processes,
        threads=env.integer("SAGEMAKER_GUNICORN_THREADS", 1),
        cooperative=env.choice("SAGEMAKER_GUNICORN_WORKER_CLASS", "gevent", classes) in classes[:2],
        grace=env.number("SAGEMAKER_TFS_SCRIPT_GRACE_SECONDS", 60),
    )


def _batching(env: Variables, cpus: int, engine: EngineSettings) -> Batching | None:
    mode = (env.text(name := "SAGEMAKER_TFS_ENABLE_BATCHING") or "auto").lower()
    if not (is_auto := mode == "auto") and mode not in _SWITCHES:
        env.refuse(name, "auto, true or false")
    max_rows = env.optional_integer("SAGEMAKER_TFS_MAX_BATCH_SIZE")
    batching = Batching(
        max_rows=max_rows or 8,
        timeout_micros=env.integer("SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS", 1000, low=0),
        threads=env.integer("SAGEMAKER_TFS_NUM_BATCH_THREADS", cpus),
        # The limit on waiting requests already bounds this queue.
        max_enqueued=env.integer("SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES", 100_000_000),
        is_auto=is_auto,
        max_small_rows=64 if is_auto and not max_rows else 0,
    )
    return batching if _SWITCHES.get(mode, not engine.batches) else None


def _execution_parameters(env: Variables) -> dict[str, int | str]:
    strategies = ("multi_record", "single_record", "multirecord", "singlerecord")
    strategy = env.choice("SAGEMAKER_BATCH_STRATEGY", "multi_record", strategies)
    found: dict[str, int | str] = {
        "MaxConcurrentTransforms": env.integer("SAGEMAKER_MAX_CONCURRENT_TRANSFORMS", 1, low=0),
        "MaxPayloadInMB": env.integer("SAGEMAKER_MAX_PAYLOAD_IN_MB", 6, low=0),
    }
    # The SDK's local mode copies this key, and then refuses the service's own spelling of it.
    if env.text("SAGEMAKER_BATCH_STRATEGY"):
        found["BatchStrategy"] = "MULTI_RECORD" if strategy.startswith("multi") else "SINGLE_RECORD"
    return found
