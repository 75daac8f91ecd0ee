"""What botocore's service models say about a request."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import botocore.session

from sagemaker_tfs.tools.aws.plan import Request

_SERVICES = ("sagemaker", "application-autoscaling")
_TYPES: dict[str, type | tuple[type, ...]] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    **dict.fromkeys(("integer", "long"), int),
    **dict.fromkeys(("float", "double"), (int, float)),
}
_LISTED_CHOICES = 8


@cache
def _model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(service)


def service_of(operation: str) -> str:
    return next(name for name in _SERVICES if operation in _model(name).operation_names)


def _operation(name: str) -> Any:
    return _model(service_of(name)).operation_model(name)


def as_request(described: Request, reader: str, writer: str, key: str | None = None) -> Request:
    """Drop what is known to be read-only, such as an ARN. Fields unknown to botocore stay.

    `key` names the list in the reader's reply from which `described` came.
    """
    read = _operation(reader).output_shape
    read = read.members[key].member if key else read
    read_only = read.members.keys() - _operation(writer).input_shape.members.keys()
    return {name: value for name, value in described.items() if name not in read_only}


def unknown_fields(operation: str, request: Request) -> list[str]:
    return [path for path, _, shape in _parts(operation, request) if shape is None]


def problems(operation: str, request: Request) -> list[str]:
    """botocore's own check leaves out upper limits, choices and patterns."""
    return [
        f"{path or 'the request'} must {rule}"
        for path, value, shape in _parts(operation, request)
        if shape is not None and (rule := _broken_rule(value, shape, ".Environment." in path))
    ]


def _parts(operation: str, request: Request) -> Iterator[tuple[str, Any, Any]]:
    def walk(path: str, value: Any, shape: Any) -> Iterator[tuple[str, Any, Any]]:
        yield path.removeprefix("."), value, shape
        kind = shape and shape.type_name
        if kind == "list" and isinstance(value, list):
            for index, entry in enumerate(value):
                yield from walk(f"{path}[{index}]", entry, shape.member)
        elif kind == "structure" and isinstance(value, dict):
            for name, entry in value.items():
                yield from walk(f"{path}.{name}", entry, shape.members.get(name))
        elif kind == "map" and isinstance(value, dict):
            for name, entry in value.items():
                yield from walk(f"{path}.{name}'s name", name, shape.key)
                yield from walk(f"{path}.{name}", entry, shape.value)

    return walk("", request, _operation(operation).input_shape)


def _broken_rule(value: Any, shape: Any, is_secret: bool) -> str | None:
    limits, got = shape.metadata, "" if is_secret else f", got {value!r}"
    if not issubclass(type(value), _TYPES.get(shape.type_name, object)):
        return f"be of type {shape.type_name}{got}"
    if missing := [name for name in limits.get("required", ()) if name not in value]:
        return f"have {', '.join(missing)}"
    has_length = isinstance(value, str | list | dict)
    size, subject = (len(value), "have a length of") if has_length else (value, "be")
    if "min" in limits and size < limits["min"]:
        return f"{subject} at least {limits['min']}, got {size}"
    if "max" in limits and size > limits["max"]:
        return f"{subject} at most {limits['max']}, got {size}"
    if (choices := limits.get("enum")) and value not in choices:
        known = ", ".join(choices) if len(choices) <= _LISTED_CHOICES else "those that boto3 lists"
        return f"be one of {known}{got}; if that is a new one, upgrade boto3"
    if "pattern" in limits and not _matches(limits["pattern"], value):
        return f"match {limits['pattern']}{got}"
    return None


def _matches(pattern: str, text: str) -> bool:
    """The patterns are Java's. One that Python cannot read is left to AWS."""
    pattern = pattern.replace(r"\p{L}\p{Z}\p{N}", r"\w\s")  # in tags
    try:
        return re.fullmatch(pattern, text) is not None
    except re.error:
        return True
