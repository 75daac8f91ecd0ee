"""Write features as tf.Examples, for a signature that parses those."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import BadRecord, InvalidInput, listed, quoted
from sagemaker_tfs.formats.json.document import kind_of
from sagemaker_tfs.formats.json.tensors import is_b64, to_bytes
from sagemaker_tfs.formats.options import TableOptions
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.tensors.traits import Feature

LIST_OF = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def _bad_instance(row: int, reason: str, subject: str) -> BadRecord:
    return BadRecord(reason, instance=row, subject=subject)


def as_examples(
    columns: Mapping[str, Sequence[Any]],
    signature: Signature,
    options: TableOptions,
    fault: Callable[[int, str, str], BadRecord] = _bad_instance,
    meter: Meter = UNMETERED,
) -> Arrays:
    """Take a list for each feature, with None where a row lacks it.

    `fault` makes an error from a row's index, a reason and a subject.
    """
    counts = set(map(len, columns.values()))
    if len(counts) != 1:
        raise InvalidInput(
            f"expected features with a value for every row, got {listed(columns)} with "
            f"{listed(counts)} rows; the features are {listed(signature.traits.features)}"
        )
    records = []
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        example = tf.Example()
        for name, cell in zip(columns, cells, strict=True):
            feature = signature.traits.features[name]
            try:
                if cell is not None or not feature.is_optional:
                    target = getattr(example.features.feature[name], LIST_OF[feature.dtype])
                    target.SetInParent()
                    target.value.extend(_values(cell, feature, options.missing))
            except InvalidInput as error:
                raise fault(row, str(error), f"feature {name!r}") from None
        records.append(example.SerializeToString())
        meter.charge(len(records[-1]) + footprint.OBJECT, "the rows as tf.Examples")
        meter.check()
    spec = signature.only_input("a tf.Example")
    array = dtypes.strings(records)
    return {spec.name: array[:, None] if len(spec.shape or ()) == 2 else array}


def as_type(value: Any, dtype: str) -> Any:
    """Return a value as the feature's own type, or None if that would change it."""
    if dtype == "string":
        is_text = isinstance(value, str) or is_b64(value)
        return to_bytes(value, "the text") if is_text else value if type(value) is bytes else None
    if type(value) not in (int, float, bool):
        return None
    if dtype == "float32":
        return float(value) if type(value) is float or abs(value) < 2**1000 else None
    # Beyond 2**53 a float may already have been rounded.
    is_whole = type(value) is not float or (value.is_integer() and abs(value) <= 2**53)
    return int(value) if is_whole and -(2**63) <= value < 2**63 else None


def _values(cell: Any, feature: Feature, missing: float | None) -> list[Any]:
    values = [cell]
    while values and all(type(value) is list for value in values):
        if len(set(map(len, values))) > 1:
            raise InvalidInput("expected lists of one length, got lists that differ")
        values = [item for value in values for item in value]
    if feature.shape is not None and len(values) != math.prod(feature.shape):
        raise InvalidInput(f"expected the shape {list(feature.shape)}, got {len(values)} values")
    if missing is not None:
        filler = "" if feature.dtype == "string" else missing
        values = [filler if value is None else value for value in values]
    converted = [as_type(value, feature.dtype) for value in values]
    if None in converted:
        wrong = values[converted.index(None)]
        got = quoted(wrong) if isinstance(wrong, str | int | float) else kind_of(wrong)
        raise InvalidInput(f"expected {feature.dtype} values, got {got}")
    return converted
