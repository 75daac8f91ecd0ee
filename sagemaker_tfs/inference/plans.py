"""How to put inputs in the declared shapes: reshaped, or in groups of rows.

A plan never pads, invents a value or drops a row. What it cannot fit goes as it came.
"""

from dataclasses import dataclass, replace

import numpy as np

from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats.interface import Inputs
from sagemaker_tfs.inference.sparse import sparse_parts
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Values = dict[str, Array | Ragged]
SEND_TENSORS = 'if the first dimension does not count records, send the tensors as {"inputs": ...}'


@dataclass(frozen=True)
class Plan:
    values: Values
    rows: int = 0
    records: int | None = None  # how many answers there must be, if the request has records
    is_declared: bool = True  # whether every call will have the declared shapes
    reason: str = ""  # why the rows need several calls, or why they cannot have them
    batched: frozenset[str] = frozenset()  # inputs that take a group's rows together
    by_row: frozenset[str] = frozenset()  # inputs that take one row's value; the rest are shared
    batch_size: int | None = None  # if every group must have this many rows
    uneven: frozenset[str] = frozenset()  # inputs whose rows differ in shape
    # These differ if the reply must keep the rank that the request had before it was fitted.
    sent_rank: int = 0
    fitted_rank: int = 0

    @property
    def is_one_call(self) -> bool:
        return not (self.by_row or self.uneven or self.batch_size)

    @property
    def takes_single_rows(self) -> bool:
        """Whether the signature takes one row at a time, so that its outputs may have no rows."""
        return self.batch_size == 1 or not self.batched

    def groups(self, most: int) -> list[Array]:
        """Return the rows of each call."""
        ids = np.zeros(self.rows, np.int64) if self.batched else np.arange(self.rows)
        for name in self.by_row | self.uneven if self.batched else ():
            value = self.values[name]
            own = _value_ids(value) if name in self.by_row else _shape_ids(name, value)
            ids = np.unique(ids * self.rows + own, return_inverse=True)[1]
        sizes = np.bincount(ids)
        if self.batch_size and (sizes % self.batch_size).any():
            left = int(sizes[(sizes % self.batch_size).argmax()])
            raise InvalidInput(f"{_never_padded(self.batch_size, left)} that can run together")
        count = self.rows // self.batch_size if self.batch_size else len(sizes)
        if count > most:
            raise TooLarge(
                f"these {self.rows} rows need {count} calls of the model, since {self.reason}; "
                f"the limit is {most} (SAGEMAKER_TFS_MAX_GROUPS)"
            )
        ends = (np.arange(count) + 1) * self.batch_size if self.batch_size else np.cumsum(sizes)
        return np.split(np.argsort(ids, kind="stable"), ends)[:-1]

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


def make(inputs: Inputs, signature: Signature) -> Plan:
    sent, traits = inputs.arrays, signature.traits.broadcasting
    roles = _Roles(inputs, signature)
    plan = roles.plan()
    needs_groups = not (plan.is_one_call or roles.uneven or roles.scalars)
    if needs_groups and traits.is_elementwise and len({v.shape for v in sent.values()}) == 1:
        return Plan(dict(sent), plan.rows, plan.records)  # One call gives what the groups would.
    if traits.keeps_rank:  # TF Serving would have answered in the rank that came.
        names = sent.keys() - plan.by_row
        sent_rank, fitted_rank = (
            max((len(_shape(values[name])) for name in names), default=0)
            for values in (sent, plan.values)
        )
        return replace(plan, sent_rank=sent_rank, fitted_rank=fitted_rank)
    return plan


class _Roles:
    """What the first dimension of each input's value is to the signature."""

    def __init__(self, inputs: Inputs, signature: Signature) -> None:
        self._inputs, self._signature = inputs, signature
        self._view = view = signature.as_named(inputs.arrays)
        self._ragged = signature.traits.ragged_inputs if view is not signature else {}
        self.values = {
            name: _reshaped(value, view.inputs[name], inputs.is_table)
            for name, value in inputs.arrays.items()
        }
        self.batched: set[str] = set()  # It is a batch of any size.
        self.sized: dict[str, int] = {}  # It is a batch that must be cut to this size.
        self.fixed: dict[str, int] = {}  # It has the declared size, and may or may not be a batch.
        self.by_row: set[str] = set()  # It is not declared, so each call takes one row's value.
        self.scalars: set[str] = set()  # Of those, the ones that only the graph shows to be so.
        self.undeclared: set[str] = set()  # The value has no place in the declared shape.
        self.uneven = {n for n, v in self.values.items() if isinstance(v, Ragged)} - {*self._ragged}
        for name, value in self.values.items():
            self._assign(view.inputs[name], _shape(value))

    def _assign(self, spec: TensorSpec, shape: tuple[int, ...]) -> None:
        name, signature, first = spec.name, self._signature, (spec.shape or ())[:1]
        is_ragged = name in self._ragged
        if name in signature.traits.broadcasting.scalars and self._has_value_for_each_row(name):
            self.by_row.add(name)
            self.scalars.add(name)
        elif spec.shape is None or (first == (-1,) and spec.fits(shape)):
            self.batched.update([name] if shape else [])
        elif is_ragged and 0 < len(shape) <= len(spec.shape):
            self.batched.add(name)
        elif spec.fits(shape) and name not in self.uneven:
            self.fixed.update({name: shape[0]} if shape else {})
        elif _fits_but_for_rows(spec, shape) and _outputs_follow(signature, first[0]):
            self.sized[name] = first[0]
        elif (
            shape
            and spec.fits(shape[1:])
            and not is_ragged
            and not (first == (-1,) and _outputs_follow(signature, -1))
        ):
            self.by_row.add(name)
        elif name in self.uneven:
            raise InvalidInput(
                f"input {spec}: expected its rows to have that shape, but they differ"
            )
        else:
            self.undeclared.add(name)

    def _has_value_for_each_row(self, name: str) -> bool:
        """Say whether an input that the graph would spread has a value for each row."""
        inputs, value = self._inputs, self.values[name]
        if value.ndim != 1 or isinstance(value, Ragged) or inputs.form == "columns":
            return False
        has_columns = any(
            len(_shape(other)) > 1 and len(other) == len(value) for other in self.values.values()
        )
        if inputs.are_records:
            return has_columns or name not in self._signature.traits.broadcasting.doubtful
        # Arrays are whole tensors, so one that has its declared shape is taken as it is.
        return has_columns and self._view.inputs[name].shape is None

    def plan(self) -> Plan:
        inputs, values = self._inputs, self.values
        batched = self.batched | self.sized.keys()
        batched |= {name for name in self.undeclared if values[name].ndim}
        counts = {len(values[name]) for name in batched | self.by_row}
        if not counts and inputs.are_records:
            # A table with the declared shape is one instance, unless the outputs have its rows.
            counts = {
                size
                for size in self.fixed.values()
                if not inputs.is_table or _outputs_follow(self._signature, size)
            }
        if len(counts) != 1 or 0 in counts or inputs.is_one_record:
            return self._without_rows()
        rows = counts.pop()
        # A fixed first dimension is a batch if it matches the number of rows.
        in_step = {name for name, size in self.fixed.items() if size == rows}
        if inputs.are_records:
            self._check_rows_stay_apart(batched | in_step)
        sizes, reason = set(self.sized.values()), ""
        if self.sized or self.by_row or self.uneven or (rows == 1 and inputs.are_records):
            batched |= in_step
            sizes.update([rows] if in_step else [])
        if not sizes and (reason := self._why_alone(rows, in_step)):
            batched, sizes = batched | in_step, {1}
        if len(sizes) > 1:
            return self._without_rows()
        size, records = sizes.pop() if sizes else None, self._records(rows)
        if size and rows % size and not (self.by_row or self.uneven):
            return Plan(values, rows, records, False, _never_padded(size, rows))
        return Plan(
            values,
            rows,
            records,
            not self.undeclared,
            reason or self._why_groups(size),
            frozenset(batched),
            frozenset(self.by_row),
            size,
            frozenset(self.uneven),
        )

    def _without_rows(self) -> Plan:
        """Plan one call, for inputs that do not share a first dimension."""
        if self.uneven or (self.by_row and self._inputs.are_records):
            shapes = ", ".join(f"{n!r} {list(_shape(v))}" for n, v in self.values.items())
            raise InvalidInput(
                f"expected inputs with the same rows and the declared shapes, got {shapes}"
            )
        is_declared = not (self.undeclared or self.by_row or self.sized)
        rows = max((len(value) for value in self.values.values() if value.ndim), default=1)
        records = rows if self._inputs.form == "rows" and not self._inputs.is_one_record else None
        return Plan(self.values, rows, records, is_declared)

    def _check_rows_stay_apart(self, batched: set[str]) -> None:
        """Broadcasting lines up last dimensions, so inputs of different ranks can mix up rows."""
        if len({self.values[name].ndim for name in batched}) == 1:
            return
        traits = self._signature.traits.broadcasting
        for name in sorted(batched):
            declared, shape = self._view.inputs[name].shape or (), _shape(self.values[name])
            if name in self.undeclared and len(shape) != len(declared):
                raise InvalidInput(
                    f"input {name!r} expects shape {list(declared)}, got {list(shape)}"
                )
            if name in traits.spread - traits.doubtful and declared not in ((), (-1,), (1,)):
                raise InvalidInput(
                    f"input {name!r} expects {declared[0]} values in each record, got one"
                )

    def _why_alone(self, rows: int, in_step: set[str]) -> str:
        """Say why each row needs a call of its own although any number would fit, if it does."""
        inputs, signature = self._inputs, self._signature
        traits = signature.traits.broadcasting
        if inputs.form == "columns" or self.undeclared or not (self.batched or in_step):
            return ""
        for name in sorted(traits.spread & self.batched):
            if rows > 1 and self._has_value_for_each_row(name):
                return f"the graph would spread the values of input {name!r} over the columns"
        if traits.takes_first_row and self.batched:
            return "the graph reads only the first row"
        if _outputs_follow(signature, rows if in_step else -1):
            return ""
        has_other_rows = in_step or traits.adds_batch or self._is_one_series()
        if not inputs.are_records:
            # The rows of an array may be records, or parts of one instance that the graph pools.
            if rows == 1 or inputs.form or has_other_rows or not _has_batch_of_one(signature):
                return ""
        elif rows == 1 or not has_other_rows:
            return "its outputs have no batch dimension"
        outputs = ", ".join(map(str, signature.outputs.values()))
        raise InvalidInput(
            f"expected a model with an answer for each of the {rows} records, but it gives "
            f"{outputs}; {SEND_TENSORS}"
        )

    def _why_groups(self, size: int | None) -> str:
        if self.by_row:
            return f"input {min(self.by_row)!r} takes one row's value at a time"
        if size:
            return f"its batch size is fixed at {size}"
        return f"the rows of input {min(self.uneven)!r} differ in shape" if self.uneven else ""

    def _records(self, rows: int) -> int | None:
        """Arrays and files may be records, which need an answer each, or whole tensors."""
        inputs, signature = self._inputs, self._signature
        if inputs.are_records:
            return rows
        is_batch = signature.has_batch_dimension and not signature.traits.broadcasting.adds_batch
        if inputs.form or rows == 1 or not is_batch or self.undeclared or self._is_one_series():
            return None
        return rows

    def _is_one_series(self) -> bool:
        """A vector of numbers may well be a waveform, or the tokens of one text."""
        return all(
            isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype != object
            for name, value in self.values.items()
            if name not in self.by_row
        )


def _never_padded(size: int, rows: int) -> str:
    return (
        f"the model takes exactly {size} rows at a time, and rows are never padded; "
        f"expected a multiple of {size}, got {rows}"
    )


def _has_batch_of_one(signature: Signature) -> bool:
    return all((spec.shape or ())[:1] == (1,) for spec in signature.outputs.values())


def as_fed(values: Values, signature: Signature) -> Arrays:
    """Split each ragged or sparse input into the parts that the signature takes."""
    view, renamed = signature.as_named(values), signature.traits.renamed_inputs
    fed: Arrays = {}
    for name, value in values.items():
        if view is not signature and (sparse := signature.traits.sparse_inputs.get(name)):
            fed.update(zip(sparse.parts, sparse_parts(value, view.inputs[name]), strict=True))
            continue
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
