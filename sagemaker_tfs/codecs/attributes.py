"""The `tfs-*` keys of X-Amzn-SageMaker-Custom-Attributes."""

import re
from functools import lru_cache
from typing import NamedTuple

from sagemaker_tfs.errors import InvalidInput, quoted

METHODS = ("predict", "classify", "regress", "multi-inference")
IMAGE_SCALES = ("none", "unit", "symmetric")
_ATTRIBUTE = re.compile(r"(?<![\w=-])tfs-([a-z-]+) *=([^,]*)", re.IGNORECASE)


class Attributes(NamedTuple):
    model_name: str | None = None
    model_version: str | None = None
    model_label: str | None = None
    method: str | None = None
    signature_name: str | None = None
    image_scale: str | None = None


@lru_cache(maxsize=256)
def parse(header: str) -> Attributes:
    """Read our keys and ignore all others. The last of a repeated key wins."""
    found = {
        key.lower().replace("-", "_"): value.strip()
        for key, value in _ATTRIBUTE.findall(header)
        if value.strip()
    }
    attributes = Attributes(*map(found.get, Attributes._fields))
    if attributes.model_version is not None:
        parse_version(attributes.model_version, "tfs-model-version")
        if attributes.model_label is not None:
            raise InvalidInput("expected tfs-model-version or tfs-model-label, got both")
    for key, value, allowed in (
        ("tfs-method", attributes.method, METHODS),
        ("tfs-image-scale", attributes.image_scale, IMAGE_SCALES),
    ):
        if value is not None and value not in allowed:
            raise InvalidInput(f"{key} must be one of {', '.join(allowed)}, got {quoted(value)}")
    for key, value in (
        ("tfs-model-name", attributes.model_name),
        ("tfs-model-label", attributes.model_label),
    ):
        if value is not None and ("/" in value or not is_safe_name(value)):
            raise InvalidInput(f"{key} must be a name and not a path, got {quoted(value)}")
    return attributes


def parse_version(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,100}", text) or int(text) >= 2**63:
        raise InvalidInput(f"{what} must be a whole number within int64, got {quoted(text)}")
    return int(text)


def is_safe_name(name: str) -> bool:
    """Say whether a name can stand in a URI. Clients resolve `.` and `..` even when escaped."""
    return name.isprintable() and not {"", ".", ".."} & set(name.split("/"))
