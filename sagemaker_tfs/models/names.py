"""How requests name a model and one of its versions."""

import re
from typing import NamedTuple

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.protos import serving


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


def first_task(request: serving.MultiInferenceRequest) -> serving.ModelSpec:
    """Task 0 alone selects the model and version."""
    if not request.tasks:
        raise InvalidInput("expected at least one task, got none")
    return request.tasks[0].model_spec


def check_metadata_fields(request: serving.GetModelMetadataRequest) -> None:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidInput(
            f"expected metadata_field to be 'signature_def', got {listed(request.metadata_field)}"
        )


def parse_version(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,100}", text) or int(text) >= 2**63:
        raise InvalidInput(f"{what} must be a whole number within int64, got {quoted(text)}")
    return int(text)


def is_safe_name(name: str) -> bool:
    """Say whether a name can stand in a URI. Clients resolve `.` and `..` even when escaped."""
    return name.isprintable() and not {"", ".", ".."} & set(name.split("/"))
