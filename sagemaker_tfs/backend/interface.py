"""What a protocol adapter may ask of the models behind it."""

from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, Protocol

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature

STAGES = ("queue", "decode", "model", "encode")
QUEUE, DECODE, MODEL, ENCODE = range(len(STAGES))


class Trace:
    """One request's deadline, and where its time went."""

    __slots__ = ("_mark", "body_bytes", "deadline", "model", "seconds", "started", "version")

    def __init__(self, timeout: float, body_bytes: int = 0, started: float = 0.0) -> None:
        self._mark = monotonic()
        self.started = started or self._mark  # when its first byte came
        self.deadline = self._mark + timeout
        self.body_bytes = body_bytes
        self.seconds = [0.0] * len(STAGES)
        self.model = self.version = ""  # set only to what is loaded, never to a client's text

    def lap(self, stage: int, now: float | None = None) -> None:
        """Charge the time since the last lap to a stage."""
        now = now or monotonic()
        self.seconds[stage] += now - self._mark
        self._mark = now

    def remaining(self) -> float:
        return self.deadline - monotonic()


class ModelRef(NamedTuple):
    name: str
    version: int | None = None
    label: str | None = None

    @classmethod
    def of(cls, spec: serving.ModelSpec) -> "ModelRef":
        if not spec.name:
            raise InvalidInput("Missing ModelSpec: expected model_spec.name, got none")
        version = spec.version.value if spec.HasField("version") else None
        return cls(
            spec.name, version, spec.version_label if spec.HasField("version_label") else None
        )

    def to_spec(self, signature: str = "") -> serving.ModelSpec:
        spec = serving.ModelSpec(name=self.name, signature_name=signature)
        if self.version is not None:
            spec.version.value = self.version
        elif self.label is not None:
            spec.version_label = self.label
        return spec


@dataclass(eq=False)
class ModelVersion:
    name: str
    version: int
    signatures: dict[str, Signature]
    metadata: serving.GetModelMetadataResponse
    stateful: frozenset[str] = frozenset()

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.version)


@dataclass(slots=True)
class PredictCall:
    ref: ModelRef  # as the client asked
    model: ModelVersion  # what that resolved to
    signature: Signature
    inputs: Arrays
    outputs: tuple[str, ...] = ()  # empty means all
    unknown_fields: bytes = b""


@dataclass(slots=True)
class Prediction:
    outputs: Arrays
    version: int
    other_fields: bytes = b""  # of the engine's reply, serialized


class Backend(Protocol):
    def metadata(self, ref: ModelRef, trace: Trace) -> ModelVersion: ...

    def status(self, ref: ModelRef, trace: Trace) -> serving.GetModelStatusResponse: ...

    def predict(self, call: PredictCall, trace: Trace) -> Prediction: ...

    def classify(
        self, request: serving.ClassificationRequest, trace: Trace
    ) -> serving.ClassificationResponse: ...

    def regress(
        self, request: serving.RegressionRequest, trace: Trace
    ) -> serving.RegressionResponse: ...

    def multi_inference(
        self, request: serving.MultiInferenceRequest, trace: Trace
    ) -> serving.MultiInferenceResponse: ...


def first_task(request: serving.MultiInferenceRequest) -> serving.ModelSpec:
    """Task 0 alone selects the model and version."""
    if not request.tasks:
        raise InvalidInput("expected at least one task, got none")
    return request.tasks[0].model_spec


def explain(error: InvalidInput, signature: Signature, inputs: Arrays) -> InvalidInput:
    """Put a shape that differs from the declared one before the graph's own complaint."""
    for name, array in inputs.items():
        if not (spec := signature.inputs[name]).fits(array.shape):
            return type(error)(
                f"input {name!r} expects shape {list(spec.shape or ())}, "
                f"got {list(array.shape)}. The model said: {error}"
            )
    return error
