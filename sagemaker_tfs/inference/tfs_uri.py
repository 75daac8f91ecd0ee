"""From X-Amzn-SageMaker-Custom-Attributes to a TF Serving URI, in the order of this file.

    tfs-model-name=iris,tfs-model-version=2,tfs-method=classify
        parse      ->  Attributes(model_name="iris", model_version="2", method="classify")
        model_ref  ->  ModelRef("iris", 2)
        rest_path  ->  /v1/models/iris/versions/2:classify
        rest_uri   ->  http://localhost:PORT/v1/models/iris/versions/2:classify

The relay posts to `rest_path`, for the version that the model table picks. A script gets
`rest_uri`, which leaves that choice to the engine, as on AWS, unless [traffic] has made it.
"""

import re
import string
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from sagemaker_tfs.errors import InvalidInput, Unavailable, quoted
from sagemaker_tfs.formats.images import IMAGE_SCALES
from sagemaker_tfs.models.names import ModelRef, is_safe_name, parse_version
from sagemaker_tfs.state.table import ModelTable

HEADER = "X-Amzn-SageMaker-Custom-Attributes"
METHODS = ("predict", "classify", "regress", "multi-inference")
_LONGEST_NAME_IN_REPLY = 960
_PLAIN_IN_REPLY = " " + string.punctuation.replace(",", "")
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
    name, label = attributes.model_name, attributes.model_label
    if name is not None and not is_safe_name(name):
        raise _not_a_name("tfs-model-name", name)
    if label is not None and ("/" in label or not is_safe_name(label)):
        raise _not_a_name("tfs-model-label", label)
    return attributes


def model_ref(attributes: Attributes, target_model: str | None, table: ModelTable) -> ModelRef:
    """Choose the model: a multi-model endpoint's target, the attributes' own, or the default."""
    if not target_model and attributes.model_name and "/" in attributes.model_name:
        raise _not_a_name("tfs-model-name", attributes.model_name)
    name = target_model or attributes.model_name or table.default_model
    if name is None:
        if table.phase == "starting":
            raise Unavailable(table.problem)
        raise InvalidInput("a multi-model server needs the model's name: POST /models/NAME/invoke")
    version = None if attributes.model_version is None else int(attributes.model_version)
    return ModelRef(name, version, attributes.model_label)


@lru_cache(maxsize=1024)
def reply_attributes(name: str, version: str) -> str:
    """SageMaker passes on only 1,024 characters of ASCII."""
    escaped = quote(name, safe=_PLAIN_IN_REPLY)
    named = [f"tfs-model-name={escaped}"] * (len(escaped) <= _LONGEST_NAME_IN_REPLY)
    return ",".join([*named, f"tfs-model-version={version}"])


@lru_cache(maxsize=1024)
def rest_path(name: str, version: int | str | None, label: str | None, method: str) -> str:
    """Names are escaped, so that none can reach another path."""
    path = f"/v1/models/{quote(name, safe='')}"
    if version is not None:
        path += f"/versions/{version}"
    elif label is not None:
        path += f"/labels/{quote(label, safe='')}"
    return f"{path}:{method}"


def rest_uri(port: int, name: str, attributes: Attributes) -> str:
    method = attributes.method or "predict"
    path = rest_path(name, attributes.model_version, attributes.model_label, method)
    return f"http://localhost:{port}{path}"


def _not_a_name(key: str, value: str) -> InvalidInput:
    return InvalidInput(f"{key} must be a name and not a path, got {quoted(value)}")
