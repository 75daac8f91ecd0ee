"""The TFS URI, which is the address of every call, and the ways in which requests spell it.

    X-Amzn-SageMaker-Custom-Attributes: tfs-model-name=iris,tfs-model-version=2,tfs-method=classify
        parse            ->  Attributes(model_name="iris", model_version="2", method="classify")
        from_attributes  ->  TfsUri(ModelRef("iris", 2), "classify")
        TfsUri.path      ->  /v1/models/iris/versions/2:classify     for scripts and traces
        TfsUri.rpc       ->  Classify                                for the engine

A URI may leave the version open, or give a label. The model table then picks the version
(`ModelEntry.resolve`), and the engine's call always names it.
"""

import re
import string
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from sagemaker_tfs.errors import InvalidInput, Unavailable, quoted
from sagemaker_tfs.formats.images import IMAGE_SCALES
from sagemaker_tfs.models.names import ModelRef, is_safe_name, parse_version
from sagemaker_tfs.protos import serving
from sagemaker_tfs.state.table import ModelTable

HEADER = "X-Amzn-SageMaker-Custom-Attributes"
RPCS = {  # of TF Serving's PredictionService, by the URI's method
    "predict": "Predict",
    "classify": "Classify",
    "regress": "Regress",
    "multi-inference": "MultiInference",
}
PATH = re.compile(
    r"(?i:/v1/models)/(?P<name>[^/:]+)"
    r"(?:(?i:/versions)/(?P<version>[0-9]+)|(?i:/labels)/(?P<label>[^/:]+))?"
    rf"(?::(?P<method>{'|'.join(RPCS)})|/(?P<resource>(?i:metadata)))?"
)
_LONGEST_NAME_IN_REPLY = 960
_PLAIN_IN_REPLY = " " + string.punctuation.replace(",", "")
_ATTRIBUTE = re.compile(r"(?<![\w=-])tfs-([a-z-]+) *=([^,]*)", re.IGNORECASE)


class TfsUri(NamedTuple):
    model: ModelRef
    method: str = "predict"

    @property
    def path(self) -> str:
        return _path(self)

    @property
    def rpc(self) -> str:
        return RPCS[self.method]

    def at(self, version: int) -> "TfsUri":
        return TfsUri(ModelRef(self.model.name, version), self.method)

    def url(self, port: int) -> str:
        """Return what a script gets as `rest_uri`."""
        return f"http://localhost:{port}{_path(self)}"


class Attributes(NamedTuple):
    model_name: str | None = None
    model_version: str | None = None
    model_label: str | None = None
    method: str | None = None
    signature_name: str | None = None
    image_scale: str | None = None

    def uri(self, name: str) -> TfsUri:
        version = None if self.model_version is None else int(self.model_version)
        return TfsUri(ModelRef(name, version, self.model_label), self.method or "predict")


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
        ("tfs-method", attributes.method, RPCS),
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


def from_attributes(attributes: Attributes, target_model: str | None, table: ModelTable) -> TfsUri:
    """The model is a multi-model endpoint's target, the attributes' own, or the default."""
    if not target_model and attributes.model_name and "/" in attributes.model_name:
        raise _not_a_name("tfs-model-name", attributes.model_name)
    name = target_model or attributes.model_name or table.default_model
    if name is None:
        if table.phase == "starting":
            raise Unavailable(table.problem)
        raise InvalidInput("a multi-model server needs the model's name: POST /models/NAME/invoke")
    return attributes.uri(name)


def from_path(match: re.Match[str]) -> TfsUri:
    """Read a match of PATH, as TF Serving's REST API spells the URI."""
    version = parse_version(match["version"], "the version") if match["version"] else None
    label = match["label"] and unquote(match["label"])
    return TfsUri(ModelRef(unquote(match["name"]), version, label), match["method"] or "predict")


def from_spec(spec: serving.ModelSpec, method: str) -> TfsUri:
    """Read the URI as TF Serving's gRPC API spells it."""
    return TfsUri(ModelRef.of(spec), method)


def from_kserve(name: str, version: str | None) -> TfsUri:
    number = parse_version(version, "the model version") if version else None
    return TfsUri(ModelRef(name, number))


def from_openai(model: str | None, default_model: str | None) -> TfsUri:
    if not (name := model or default_model):
        raise InvalidInput("expected a model's name as 'model', since there is no default")
    return TfsUri(ModelRef(name))


@lru_cache(maxsize=1024)
def reply_attributes(name: str, version: str) -> str:
    """Say what answered. SageMaker passes on only 1,024 characters of ASCII."""
    escaped = quote(name, safe=_PLAIN_IN_REPLY)
    if len(escaped) > _LONGEST_NAME_IN_REPLY:
        return f"tfs-model-version={version}"
    return f"tfs-model-name={escaped},tfs-model-version={version}"


@lru_cache(maxsize=1024)
def _path(uri: TfsUri) -> str:
    """Names are escaped, so that none can reach another path."""
    name, version, label = uri.model
    path = f"/v1/models/{quote(name, safe='')}"
    if version is not None:
        path += f"/versions/{version}"
    elif label is not None:
        path += f"/labels/{quote(label, safe='')}"
    return f"{path}:{uri.method}"


def _not_a_name(key: str, value: str) -> InvalidInput:
    return InvalidInput(f"{key} must be a name and not a path, got {quoted(value)}")
