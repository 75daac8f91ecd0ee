"""What a TFS URI resolves to, and one call of it."""

from dataclasses import dataclass
from typing import NamedTuple

from sagemaker_tfs.formats.options import NO_OPTIONS, ModelOptions
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature


@dataclass(frozen=True, eq=False)
class ModelVersion:
    """A version's entry in the table, with the signatures that its engine reports."""

    name: str
    version: int
    signatures: dict[str, Signature]
    metadata: serving.GetModelMetadataResponse
    stateful: frozenset[str] = frozenset()
    engine_batches: bool = False
    options: ModelOptions = NO_OPTIONS  # for its default signature
    serial: int = 1
    spare_number: int | None = None


class Target(NamedTuple):
    """What a request will run, looked up once."""

    uri: TfsUri  # as the client asked
    model: ModelVersion  # what that resolved to
    signature: Signature

    @property
    def options(self) -> ModelOptions:
        options = self.model.options
        return (
            options if options is NO_OPTIONS else options.of(self.signature, self.model.signatures)
        )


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
