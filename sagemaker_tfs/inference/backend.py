"""What a protocol may ask of the models behind it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.options import NO_OPTIONS, ModelOptions
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.lessons import Lessons
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature, default_name


@dataclass(eq=False)
class ModelVersion:
    name: str
    version: int
    signatures: dict[str, Signature]
    metadata: serving.GetModelMetadataResponse
    stateful: frozenset[str] = frozenset()
    engine_batches: bool = False
    options: ModelOptions = NO_OPTIONS  # for its default signature
    lessons: Lessons = field(default_factory=Lessons)

    @cached_property
    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.version)


class Target(NamedTuple):
    """What a request will run, looked up once."""

    ref: ModelRef  # as the client asked
    model: ModelVersion  # what that resolved to
    signature: Signature

    @property
    def options(self) -> ModelOptions:
        options = self.model.options
        if options is NO_OPTIONS or self.signature.name == default_name(self.model.signatures):
            return options
        return NO_OPTIONS

    @property
    def is_plain(self) -> bool:
        """Whether its inputs and outputs are just the engine's tensors, with nothing to apply."""
        return self.signature.is_plain and self.options is NO_OPTIONS


@dataclass(slots=True)
class PredictCall:
    target: Target
    inputs: Arrays
    outputs: tuple[str, ...] = ()  # empty means all
    unknown_fields: bytes = b""


@dataclass(slots=True)
class Prediction:
    outputs: Arrays
    version: int
    other_fields: bytes = b""  # of the engine's reply, serialized


class Backend(Protocol):
    def metadata(self, ref: ModelRef, context: RequestContext) -> ModelVersion: ...

    def status(self, ref: ModelRef, context: RequestContext) -> serving.GetModelStatusResponse: ...

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction: ...

    def classify(
        self, request: serving.ClassificationRequest, context: RequestContext
    ) -> serving.ClassificationResponse: ...

    def regress(
        self, request: serving.RegressionRequest, context: RequestContext
    ) -> serving.RegressionResponse: ...

    def multi_inference(
        self, request: serving.MultiInferenceRequest, context: RequestContext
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
