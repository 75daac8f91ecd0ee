"""A SageMaker model and its uploads, for an endpoint or a job, built without calling AWS."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sagemaker_tfs.errors import SetupError

Request = dict[str, Any]


def resource_prefix(endpoint: str) -> str:
    """Start the names of an endpoint's models and configs, so that `delete` knows its own."""
    return f"{endpoint[:40].rstrip('-')}-{hashlib.sha256(endpoint.encode()).hexdigest()[:8]}-"


def is_made_for(endpoint: str, resource: str) -> bool:
    return bool(re.fullmatch(re.escape(resource_prefix(endpoint)) + "[0-9a-f]{8}", resource))


def check_name(name: str, called: str = "--name") -> None:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise SetupError(
            f"{called} must be up to 63 letters, digits and inner hyphens, got {name!r}"
        )


@dataclass
class Plan:
    name: str
    image: str
    role: str
    bucket: str
    archives: list[Path] = field(default_factory=list)
    uploaded_url: str | None = None  # instead of archives
    instance_type: str | None = None
    instances: int | None = None
    multi_model: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    online_requirements: list[str] = field(default_factory=list)  # those that pip must download

    def check(self) -> None:
        check_name(self.name)

    @cached_property
    def resource_name(self) -> str:
        return resource_prefix(self.name) + secrets.token_hex(4)

    @cached_property
    def key_prefix(self) -> str:
        """The prefix is a hash of the content, so an upload never replaces a live model."""
        digest = hashlib.sha256()
        for archive in self.archives:
            with archive.open("rb") as file:
                digest.update(archive.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return f"{self.name}/{digest.hexdigest()[:16]}/"

    @property
    def url(self) -> str:
        url = self.uploaded_url or f"s3://{self.bucket}/{self.key_prefix}"
        if self.multi_model:  # SageMaker appends the target model's name
            return url.removesuffix("/") + "/"
        return url if self.uploaded_url else url + self.archives[0].name

    def model(self) -> Request:
        container = {
            "Image": self.image,
            "Mode": "MultiModel" if self.multi_model else "SingleModel",
            "ModelDataUrl": self.url,
            "Environment": self.environment,
        }
        return {
            "ModelName": self.resource_name,
            "ExecutionRoleArn": self.role,
            "PrimaryContainer": container,
        }

    def uploads(self) -> list[Request]:
        return [
            {"Upload": f"s3://{self.bucket}/{self.key_prefix}{archive.name}"}
            for archive in self.archives
        ]
