"""TF Serving's JSON for predict, and the bare forms that /invocations also takes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from sagemaker_tfs.errors import InvalidInput, Unimplemented, listed
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json.document import LISTS, batches, first_item, kind_of, meter_of
from sagemaker_tfs.formats.json.numbers import NumberList
from sagemaker_tfs.formats.json.tensors import (
    REFUSED_BY_TFS,
    WRAPPED_BY_TFS,
    Rules,
    is_b64,
    join,
    to_array,
)
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature

Document = dict[str, Any]


class LoneLine(NamedTuple):
    """A body of JSON Lines with only one line."""

    value: Any
    is_record: bool  # if the signature cannot tell

    def is_one_instance(self, signature: Signature) -> bool:
        """A lone line holding a matrix is many rows on AWS, unless the model takes matrices."""
        specs = list(signature.inputs.values())
        if len(specs) == 1 and specs[0].shape is not None:
            return len(specs[0].shape) == depth(self.value) + 1
        return self.is_record


@dataclass(slots=True)
class JsonRequest:
    document: Document
    text: bytes = b""  # the body, if it plainly holds this document and so may be relayed
    line: LoneLine | None = None
    bare: Any = None  # the body's one value, if it was taken for one instance and may be a table

    def name_signature(self, name: str) -> None:
        if "signature_name" in self.document or not self.text:
            self.text = b""
        else:
            self.text = self.text.replace(b"{", b'{"signature_name":%b,' % orjson.dumps(name), 1)
        self.document["signature_name"] = name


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


@lru_cache(maxsize=1024)
def reads_alike_in_tfs(signature: Signature) -> bool:
    """Say whether TF Serving's own REST API gives the answers that `decode` leads to."""
    inputs = {spec.dtype.name for spec in signature.inputs.values()}
    outputs = {spec.dtype.name for spec in signature.outputs.values()}
    differs = inputs & WRAPPED_BY_TFS or (inputs | outputs) & REFUSED_BY_TFS
    return not (differs or signature.traits.nests_outputs)


def check_form(document: Document, signature: Signature) -> None:
    if not signature.inputs:
        raise InvalidInput(f"signature {signature.name!r} has no inputs, so only gRPC can call it")
    if ("instances" in document) == ("inputs" in document):
        hint = "; 'examples' needs classify or regress" * ("examples" in document)
        raise InvalidInput(
            f"expected exactly one of 'instances' and 'inputs', got {listed(document)}{hint}"
        )


def check_instances(instances: Any) -> None:
    if not isinstance(instances, LISTS):
        raise InvalidInput(f"'instances' must be a list, got {kind_of(instances)}")
    if not instances:
        raise InvalidInput("expected at least one instance, got an empty list")


def decode(document: Document, signature: Signature, rules: Rules) -> Arrays:
    check_form(document, signature)
    if "inputs" in document:
        return _from_columns(document["inputs"], signature, rules)
    try:
        return _from_rows(document["instances"], signature, rules)
    except Unimplemented as error:  # TF Serving's status differs between the two formats
        raise InvalidInput(str(error)) from None


def is_named(value: Any) -> bool:
    return type(value) is dict and not is_b64(value)


def _from_columns(inputs: Any, signature: Signature, rules: Rules) -> Arrays:
    if not is_named(inputs):
        spec = signature.only_input("'inputs' without names")
        return {spec.name: to_array(inputs, spec, rules)}
    if missing := signature.inputs.keys() - inputs.keys():
        raise InvalidInput(f"'inputs' lacks {listed(missing)}; got {listed(inputs)}")
    return {name: to_array(inputs[name], spec, rules) for name, spec in signature.inputs.items()}


def _from_rows(instances: Any, signature: Signature, rules: Rules) -> Arrays:
    check_instances(instances)
    if not is_named(first_item(instances)):
        spec = signature.only_input("an instance without names")
        return {spec.name: to_array(instances, spec, rules)}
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
            columns[name].append(part := to_array([row[name] for row in batch], spec, rules))
            if type(instances) is not list:  # for the part, and for its share of the whole
                meter.charge(memory.held_by(part) + part.nbytes, memory.DECODING)
    return {name: join(columns.pop(name), spec, rules) for name, spec in signature.inputs.items()}


def outline(document: Document, signature: Signature) -> dict[str, tuple[int, ...]] | None:
    """Read the shapes off the first items alone. Return None if the names are not the inputs'."""
    names = signature.inputs.keys()
    rows: tuple[int, ...] = ()
    value: Any = document.get("inputs")
    if type(instances := document.get("instances")) is list and instances:
        rows, value = (len(instances),), instances[0]
    elif instances:  # too long to have been parsed yet
        value = instances
    if not is_named(value):
        return {name: rows + _first_shape(value) for name in names} if len(names) == 1 else None
    if value.keys() == names or (not rows and value.keys() >= names):
        return {name: rows + _first_shape(value[name]) for name in names}
    return None


def _first_shape(value: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    while isinstance(value, LISTS):
        items = value if type(value) is list else next(batches(value))
        shape += (len(items),)
        value = items[0] if items else None
    return shape
