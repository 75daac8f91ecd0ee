"""TF Serving's model list: reading it, checking it, and the versions that it asks for."""

import os
import re
from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.protos import serving

_M = TypeVar("_M", bound=Message)
Models = dict[str, serving.ModelConfig]


def read_text(path: str, message: _M) -> _M:
    try:
        return text_format.Parse(Path(path).read_bytes(), message)
    except (OSError, text_format.ParseError) as error:
        raise InvalidInput(f"Invalid protobuf file: {path!r}: {error}") from None


def from_flags(flags: Flags) -> serving.ModelServerConfig:
    config = serving.ModelServerConfig()
    if flags.model_config_file:
        return read_text(flags.model_config_file, config)
    config.model_config_list.config.add(
        name=flags.model_name, base_path=flags.model_base_path, model_platform="tensorflow"
    )
    return config


def validate(config: serving.ModelServerConfig) -> Models:
    if not config.HasField("model_config_list"):
        raise InvalidInput("expected a model_config_list, even an empty one")
    models: Models = {}
    for model in config.model_config_list.config:
        name = quoted(model.name)
        if model.name in models:
            raise InvalidInput(f"Illegal to list model {name} multiple times in config list")
        if not os.path.isabs(model.base_path) and "://" not in model.base_path:
            raise InvalidInput(f"Expected model {name} to have an absolute path or URI")
        if bool(model.model_platform) == bool(model.model_type):
            raise InvalidInput(f"model {name} needs exactly one of model_platform and model_type")
        if model.model_platform != "tensorflow" and model.model_type != serving.TENSORFLOW:
            raise InvalidInput(f"model {name} requests an unsupported platform")
        models[model.name] = model
    return models


def aspired_versions(model: serving.ModelConfig) -> dict[int, Path]:
    """Any child with a number for a name is a version, whatever it is or holds."""
    children = sorted(Path(model.base_path).iterdir())
    found = {int(c.name): c for c in children if re.fullmatch(r"[-+]?[0-9]+", c.name)}
    newest_first = sorted((version for version in found if abs(version) < 2**63), reverse=True)
    policy = model.model_version_policy
    if policy.HasField("specific"):
        newest_first = [version for version in newest_first if version in policy.specific.versions]
    elif not policy.HasField("all"):
        newest_first = newest_first[: policy.latest.num_versions or 1]
    return {version: found[version] for version in newest_first}
