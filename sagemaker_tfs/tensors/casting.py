"""Fit a client's NumPy array to an input's type, refusing any cast that changes an integer."""

import numpy as np

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_CHECKED_AT_ONCE = 1 << 20


def cast(array: Array, spec: TensorSpec, meter: Meter = UNMETERED) -> Array:
    target = spec.dtype
    if target.kind == "string" and array.dtype.kind in "OSU":
        meter.charge(2 * footprint.OBJECT * array.size, f"input {spec.name!r} as strings")
        return _to_strings(array, spec)
    if array.dtype == target.numpy:
        return array
    source_kinds = {"float": "biuf", "int": "biuf", "bool": "biuf", "complex": "biufc"}
    if array.dtype.kind not in source_kinds.get(target.kind, ""):
        raise InvalidInput(f"input {spec.name!r} expects {target.name}, got {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(target.numpy, order="C")
        if array.dtype.kind in "iu" or target.kind in ("int", "bool"):
            _check_unchanged(array.reshape(-1), converted.reshape(-1), spec)
    return converted


def _check_unchanged(before: Array, after: Array, spec: TensorSpec) -> None:
    for start in range(0, before.size, _CHECKED_AT_ONCE):
        old, new = (part[start : start + _CHECKED_AT_ONCE] for part in (before, after))
        # The round trip catches rounding; the direct comparison catches a wrapped sign.
        changed = (new.real.astype(old.dtype) != old) | (new != old)
        if changed.any():
            value = old[changed.argmax()].item()
            raise InvalidInput(
                f"input {spec.name!r} expects {spec.dtype.name}, which cannot hold "
                f"the {before.dtype} value {value}"
            )


def _to_strings(array: Array, spec: TensorSpec) -> Array:
    values = []
    for value in array.reshape(-1).tolist():
        if not isinstance(value, str | bytes):
            raise InvalidInput(f"input {spec.name!r} expects strings, got {quoted(value)}")
        values.append(value.encode(errors="surrogatepass") if isinstance(value, str) else value)
    return dtypes.strings(values).reshape(array.shape)
