"""How to run inputs that do not have the declared shapes: reshaped, or in groups of rows.

A plan never pads, invents a value or drops a row.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats.interface import Inputs
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Values = Mapping[str, Array | Ragged]
_BYTES_PER_ROW = 64  # of the ids and orders that group rows


@dataclass(frozen=True)
class Plan:
    values: Values
    rows: int = 0
    batched: frozenset[str] = frozenset()  # inputs that take a group's rows together
    by_row: frozenset[str] = frozenset()  # inputs that take one row's value; the rest are shared
    batch_size: int | None = None  # if the signature fixes it
    uneven: frozenset[str] = frozenset()  # inputs whose rows differ in shape

    @property
    def is_one_call(self) -> bool:
        return not (self.by_row or self.uneven or self.batch_size)

    @property
    def takes_single_rows(self) -> bool:
        """Whether the signature takes one row at a time, so that its outputs may have no rows."""
        return self.batch_size == 1 or not self.batched

    def groups(self, most: int, meter: Meter, first: int | None = None) -> list[Array]:
        """Return the rows of each call, or of the `first` few."""
        meter.charge(self.rows * _BYTES_PER_ROW, f"grouping {self.rows} rows")
        ids = np.zeros(self.rows, np.int64) if self.batched else np.arange(self.rows)
        for name in self.by_row | self.uneven if self.batched else ():
            value = self.values[name]
            own = _value_ids(value) if name in self.by_row else _shape_ids(name, value)
            ids = np.unique(ids * self.rows + own, return_inverse=True)[1]
        sizes = np.bincount(ids)
        if self.batch_size and (sizes % self.batch_size).any():
            raise InvalidInput(
                f"the model takes exactly {self.batch_size} rows at a time, and rows are never "
                f"padded; expected a multiple of {self.batch_size}, got "
                f"{sizes[(sizes % self.batch_size).argmax()]}"
                + " that can run together"
                * (len(sizes) > 1)
            )
        count = self.rows // self.batch_size if self.batch_size else len(sizes)
        if count > most:
            raise TooLarge(
                f"these {self.rows} rows need {count} calls of the model, since {self.reason()}; "
                f"the limit is {most} (SAGEMAKER_TFS_MAX_GROUPS)"
            )
        ends = (np.arange(count) + 1) * self.batch_size if self.batch_size else np.cumsum(sizes)
        return np.split(np.argsort(ids, kind="stable"), ends[:first])[:-1]

    def reason(self) -> str:
        if self.by_row:
            return f"input {min(self.by_row)!r} takes one row's value at a time"
        if self.batch_size:
            return f"its batch size is fixed at {self.batch_size}"
        return f"the rows of input {min(self.uneven)!r} differ in shape"

    def part(self, rows: Array) -> Values:
        picked = dict(self.values)
        for name in self.batched | self.by_row:
            value = self.values[name][rows[:1] if name in self.by_row else rows]
            if name in self.uneven and isinstance(value, Ragged):
                if (dense := value.dense()) is None:
                    raise _not_rectangular(name, int(rows[0]))
                value = dense
            picked[name] = value[0, ...] if name in self.by_row else value  # type: ignore[index]
        return picked


def make(inputs: Inputs, signature: Signature) -> Plan | None:
    """Return None if no plan gives the declared shapes."""
    view = signature.as_named(inputs.arrays)
    ragged = signature.traits.ragged_inputs if view is not signature else {}
    values: dict[str, Array | Ragged] = {}
    batched, by_row, uneven, sizes, fixed = set(), set(), set(), set(), {}
    for name, value in inputs.arrays.items():
        spec = view.inputs[name]
        value = values[name] = _reshaped(value, spec, inputs.is_table)
        shape = _shape(value)
        if isinstance(value, Ragged) and name not in ragged:
            uneven.add(name)
        if spec.shape is None or spec.shape[:1] == (-1,):
            if spec.fits(shape) or (name in ragged and len(shape) <= len(spec.shape or ())):
                batched.update([name] if shape else [])
                continue
        elif spec.fits(shape) and name not in uneven:
            fixed.update({name: shape[0]} if shape else {})
            continue
        elif _fits_but_for_rows(spec, shape) and _outputs_follow(signature, spec.shape[0]):
            batched.add(name)
            sizes.add(spec.shape[0])
            continue
        takes_rows = (spec.shape or ())[:1] == (-1,) and _outputs_follow(signature, -1)
        if takes_rows or name in ragged or not shape or not spec.fits(shape[1:]):
            if name in uneven:
                raise InvalidInput(
                    f"input {spec}: expected its rows to have that shape, but they differ"
                )
            return None
        by_row.add(name)
    counts = {len(values[name]) for name in batched | by_row}
    is_one_call = not (by_row or uneven or sizes)
    if is_one_call and all(value.ndim for value in inputs.arrays.values()):
        return Plan(values, counts.pop() if len(counts) == 1 else 0)
    if len(counts) > 1 or 0 in counts:
        return None
    rows = counts.pop() if counts else 1
    if not is_one_call and rows in fixed.values():  # a fixed batch, and as many rows as it takes
        batched |= {name for name, size in fixed.items() if size == rows}
        sizes.add(rows)
    if len(sizes) > 1:
        return None
    size = sizes.pop() if sizes else None
    return Plan(values, rows, frozenset(batched), frozenset(by_row), size, frozenset(uneven))


def as_fed(values: Values, signature: Signature) -> Arrays:
    """Split each ragged input into the parts that the signature takes."""
    view, renamed, fed = signature.as_named(values), signature.traits.renamed_inputs, {}
    for name, value in values.items():
        if view is signature or name not in signature.traits.ragged_inputs:
            assert isinstance(value, np.ndarray)
            fed[name if view is signature else renamed.get(name, name)] = value
            continue
        spec, (values_part, *split_parts) = view.inputs[name], signature.traits.ragged_inputs[name]
        flat: Array | Ragged | None = value
        for part in split_parts:
            if isinstance(flat, np.ndarray) and flat.shape == (0,):
                flat = flat.reshape(0, 0)
            if flat is None or (isinstance(flat, np.ndarray) and flat.ndim < 2):
                flat = None
                break
            level = Ragged.of(flat)
            flat, fed[part] = level.values, level.splits.astype(signature.inputs[part].dtype.numpy)
        flat = flat.dense() if isinstance(flat, Ragged) else flat
        inner = signature.inputs[values_part]
        if flat is not None and flat.shape == (0,):
            flat = flat.reshape(0, *(max(size, 0) for size in (inner.shape or ())[1:]))
        if flat is None or not inner.fits(flat.shape):
            raise InvalidInput(
                f"ragged input {spec}: expected rows of that shape, got {list(_shape(value))}"
            )
        fed[values_part] = flat
    return fed


def _shape(value: Array | Ragged) -> tuple[int, ...]:
    """A dimension in which the rows differ is -1."""
    if isinstance(value, np.ndarray):
        return value.shape
    lengths = np.diff(value.splits)
    size = int(lengths[0]) if len(lengths) and (lengths == lengths[0]).all() else -1
    return (len(value), size, *_shape(value.values)[1:])


def _fits_but_for_rows(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    return bool(spec.shape and shape and spec.fits((spec.shape[0], *shape[1:])))


def _outputs_follow(signature: Signature, size: int) -> bool:
    """Say whether an input's first dimension can be a batch, judging by the outputs'."""
    return (
        size == 1
        or signature.traits.nests_outputs
        or all(
            spec.shape is None or spec.shape[:1] in ((size,), (-1,))
            for spec in signature.outputs.values()
        )
    )


def _reshaped(value: Array | Ragged, spec: TensorSpec, is_table: bool) -> Array | Ragged:
    """Add or remove dimensions of size 1 at the end, which changes no row's values."""
    shape, declared = _shape(value), spec.shape
    if not declared or len(shape) == len(declared):
        return value
    if isinstance(value, Ragged):
        if set(declared[len(shape) :]) != {1}:
            return value
        return Ragged(
            _reshaped(value.values, TensorSpec("", spec.dtype, declared[1:]), False), value.splits
        )
    if len(shape) < len(declared):
        added = declared[len(shape) :]
        if set(added if shape else added[1:]) <= {1} or (
            is_table and added == (-1,) and value.ndim == 1
        ):
            return value.reshape(*shape, *(1,) * len(added))
    elif set(shape[len(declared) :]) == {1} and declared[0] == -1:
        return value.reshape(shape[: len(declared)])
    return value


def _value_ids(value: Array | Ragged) -> Array:
    if isinstance(value, Ragged) or not value.size:
        return np.arange(len(value))
    table = np.ascontiguousarray(value).reshape(len(value), -1)
    if table.dtype == object:
        seen: dict[tuple[bytes, ...], int] = {}
        return np.array([seen.setdefault(tuple(row), len(seen)) for row in table.tolist()])
    return np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_inverse=True)[1]


def _shape_ids(name: str, value: Array | Ragged) -> Array:
    if isinstance(value, np.ndarray):
        return np.zeros(len(value), np.int64)
    inner, lengths = _shape_ids(name, value.values), np.diff(value.splits)
    first = np.append(inner, 0)[value.splits[:-1]] * (lengths > 0)
    return np.unique(first * (lengths.max(initial=0) + 1) + lengths, return_inverse=True)[1]


def _not_rectangular(name: str, row: int) -> InvalidInput:
    return InvalidInput(
        f"input {name!r}: rows may differ in shape, but the lists inside one must be rectangular; "
        f"they are not in row {row}, or in a later one that starts like it"
    )
