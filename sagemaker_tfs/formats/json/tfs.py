"""TF Serving's JSON for predict, and the bare forms that /invocations also takes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json.document import LISTS, batches, first_item, kind_of, meter_of
from sagemaker_tfs.formats.json.numbers import NumberList
from sagemaker_tfs.formats.json.tensors import (
    is_b64,
    join,
    to_array,
)
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature

Document = dict[str, Any]


class LoneLine(NamedTuple):
    """A body of JSON Lines with only one line."""

    value: Any
    is_record: bool  # if the signature cannot tell

    def is_one_instance(self, signature: Signature) -> bool:
        """A lone line holding a matrix is many rows on AWS, unless the model takes matrices."""
        if isinstance(self.value, LISTS) and is_named(first_item(self.value)):
            return False  # no instance is a list of records
        specs = list(signature.inputs.values())
        if len(specs) == 1 and specs[0].shape is not None:
            return len(specs[0].shape) == depth(self.value) + 1
        return self.is_record


@dataclass(slots=True)
class JsonRequest:
    document: Document
    line: LoneLine | None = None
    bare: Any = None  # the body's one value, if it was taken for one instance and may be a table
    is_lines: bool = False  # by its content type


def as_document(value: Any) -> Document:
    if not isinstance(value, dict):
        raise InvalidInput(f"expected a JSON object, got {kind_of(value)}")
    return value


def is_document(value: Any) -> bool:
    return type(value) is dict and (
        "instances" in value or "inputs" in value or "examples" in value
    )


def signature_name(document: Document) -> str:
    name = document.get("signature_name", "")
    if not isinstance(name, str):
        raise InvalidInput(f"'signature_name' must be a string, got {kind_of(name)}")
    return name


def bare_rows(value: Any) -> Any:
    """Find the rows of bare JSON: a list of lists or of named rows is many; all else is one."""
    if isinstance(value, LISTS):
        first = first_item(value)
        if isinstance(first, LISTS) or is_named(first):
            return value
    return [value]


def depth(value: Any) -> int:
    if isinstance(value, NumberList):
        return value.rank
    return 1 + depth(first_item(value)) if isinstance(value, LISTS) else 0


def check_form(document: Document, signature: Signature) -> None:
    if not signature.inputs:
        raise InvalidInput(f"signature {signature.name!r} has no inputs, so only gRPC can call it")
    if ("instances" in document) == ("inputs" in document):
        hint = "; 'examples' needs classify or regress" if "examples" in document else ""
        raise InvalidInput(
            f"expected exactly one of 'instances' and 'inputs', got {listed(document)}{hint}"
        )


def check_instances(instances: Any) -> None:
    if not isinstance(instances, LISTS):
        raise InvalidInput(f"'instances' must be a list, got {kind_of(instances)}")
    if not instances:
        raise InvalidInput("expected at least one instance, got an empty list")


def decode(document: Document, signature: Signature, limits: Limits) -> Arrays:
    check_form(document, signature)
    if "inputs" in document:
        return _from_columns(document["inputs"], signature, limits)
    return _from_rows(document["instances"], signature, limits)


def is_named(value: Any) -> bool:
    return type(value) is dict and not is_b64(value)


def _from_columns(inputs: Any, signature: Signature, limits: Limits) -> Arrays:
    if not is_named(inputs):
        spec = signature.only_input("'inputs' without names")
        return {spec.name: to_array(inputs, spec, limits)}
    if missing := signature.inputs.keys() - inputs.keys():
        raise InvalidInput(f"'inputs' lacks {listed(missing)}; got {listed(inputs)}")
    return {name: to_array(inputs[name], spec, limits) for name, spec in signature.inputs.items()}


def _from_rows(instances: Any, signature: Signature, limits: Limits) -> Arrays:
    check_instances(instances)
    if not is_named(first_item(instances)):
        spec = signature.only_input("an instance without names")
        return {spec.name: to_array(instances, spec, limits)}
    names = signature.inputs.keys()
    columns: dict[str, list[Array]] = {name: [] for name in names}
    seen, meter = 0, meter_of(instances)
    for batch in batches(instances):
        for index, row in enumerate(batch, seen):
            if type(row) is not dict or row.keys() != names:
                got = f"the keys {listed(row)}" if type(row) is dict else kind_of(row)
                raise InvalidInput(
                    f"instance {index}: expected an object with the keys {listed(names)}, got {got}"
                )
        seen += len(batch)
        for name, spec in signature.inputs.items():
            columns[name].append(part := to_array([row[name] for row in batch], spec, limits))
            if type(instances) is not list:  # for the part, and for its share of the whole
                meter.charge(memory.held_by(part) + part.nbytes, memory.DECODING)
    return {name: join(columns.pop(name), spec, limits) for name, spec in signature.inputs.items()}
