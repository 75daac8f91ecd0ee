"""Say what an update changes, one field to a line."""

import json
from collections.abc import Iterator
from typing import Any

from sagemaker_tfs.tools.aws.setup import Setup, tag_map

_NAMES = ("VariantName", "PolicyName", "ScheduledActionName")
# These fields change with every update, or only repeat the endpoint's name.
_UNREMARKABLE = (
    "ModelName",
    "EndpointConfigName",
    "ServiceNamespace",
    "ResourceId",
    "ScalableDimension",
)


def lines(old: Setup | None, new: Setup) -> list[str]:
    before, after = _fields(old) if old else {}, _fields(new)
    found = []
    for path in sorted(before.keys() | after.keys()):
        if before.get(path) != after.get(path):
            mark = "+" if path not in before else "-" if path not in after else "~"
            values = " -> ".join(side[path] for side in (before, after) if path in side)
            # A variable's value may be a secret.
            found.append(
                f"{mark} {path}" if ".Environment." in path else f"{mark} {path}: {values}"
            )
    return found


def _fields(setup: Setup) -> dict[str, str]:
    parts: dict[str, Any] = {
        "model": setup.model,
        "config": setup.config,
        "endpoint": {"Tags": setup.tags, "DeploymentConfig": setup.guardrails},
    }
    if scaling := setup.scaling:
        more = {"Policies": scaling.policies, "ScheduledActions": scaling.schedule}
        parts["autoscaling"] = scaling.target | more
    return {path: text for name, part in parts.items() for path, text in _leaves(name, part)}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if path.endswith(".Tags") and isinstance(value, list):
        value = tag_map(value)
    if isinstance(value, dict):
        is_users = path.endswith((".Tags", ".Environment"))
        for name, entry in value.items():
            if is_users or name not in _NAMES + _UNREMARKABLE:
                yield from _leaves(f"{path}.{name}", entry)
    elif isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        for index, entry in enumerate(value):
            label = next((entry[name] for name in _NAMES if name in entry), index)
            yield from _leaves(f"{path}[{label}]", entry)
    else:
        yield path, json.dumps(value, ensure_ascii=False)
