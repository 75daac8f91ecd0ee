"""Values that one array cannot hold. Like an array, each has a shape and can be sliced by row."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.traits import SPARSE_PARTS, Traits


class Rows(ABC):
    ndim = 1

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice | Array) -> "Rows": ...

    @abstractmethod
    def parts(self) -> Arrays:
        """Return plain arrays, each under the suffix that it adds to the column's name."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts().values())


@dataclass(frozen=True)
class Ragged(Rows):
    """Rows of different lengths: row i is values[splits[i]:splits[i + 1]]."""

    values: "Array | Ragged"
    splits: Array

    @classmethod
    def of(cls, column: "Array | Ragged") -> "Ragged":
        if isinstance(column, Ragged):
            return column
        rows, length, *inner = column.shape
        return cls(column.reshape(rows * length, *inner), np.arange(rows + 1) * length)

    @classmethod
    def from_lengths(cls, values: "Array | Ragged", lengths: Sequence[int] | Array) -> "Ragged":
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.splits) - 1

    def __getitem__(self, rows: slice | Array) -> "Ragged":
        starts, ends = self.splits[:-1][rows], self.splits[1:][rows]
        picked = Ragged.from_lengths(self.values, lengths := ends - starts)
        offsets = np.repeat(starts - picked.splits[:-1], lengths)
        return Ragged(self.values[offsets + np.arange(len(offsets))], picked.splits)

    def levels(self) -> tuple[Array, list[Array]]:
        """Return the innermost values, and the row splits from the outside in."""
        values, splits = (
            self.values.levels() if isinstance(self.values, Ragged) else (self.values, [])
        )
        return values, [self.splits, *splits]

    def parts(self) -> Arrays:
        values, splits = self.levels()
        return dict(zip(ragged_suffixes(len(splits)), [values, *splits], strict=True))

    def dense(self) -> Array | None:
        """Return the rows as one array, if they have one shape after all."""
        values = self.values.dense() if isinstance(self.values, Ragged) else self.values
        lengths = np.diff(self.splits)
        if values is None or (lengths != lengths[:1]).any():
            return None
        return values.reshape(len(self), lengths[0] if len(self) else 0, *values.shape[1:])


@dataclass(frozen=True)
class Records(Rows):
    """An object in each row."""

    fields: "dict[str, Array | Ragged]"

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, rows: slice | Array) -> "Records":
        return Records({name: column[rows] for name, column in self.fields.items()})

    def parts(self) -> Arrays:
        return {f".{name}": array for name, array in flattened(self.fields).items()}


@dataclass(frozen=True)
class Kept(Rows):
    """A request's own cells, on their way to the reply unchanged."""

    values: Array  # of objects: text from CSV, or any JSON value
    source: Any = None  # the same in Arrow's types, if they came so

    @classmethod
    def of(cls, values: Sequence[Any], source: Any = None) -> "Kept":
        return cls(np.fromiter(values, object, len(values)), source)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> "Kept":
        if self.source is None:
            return Kept(self.values[rows])
        source = self.source[rows] if isinstance(rows, slice) else self.source.take(rows)
        return Kept(self.values[rows], source)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def parts(self) -> Arrays:
        kinds = set(map(type, self.values))
        if (
            kinds in ({int}, {float}, {bool})
            and (array := np.array(list(self.values))).dtype != "O"
        ):
            return {"": array}
        return {"": dtypes.strings(self.texts())}

    def texts(self) -> list[bytes]:
        def text(value: Any) -> bytes:
            if isinstance(value, bytes):
                return value
            if isinstance(value, bool | list | dict):
                value = json.dumps(
                    value, ensure_ascii=False, separators=(",", ":"), default=as_json
                )
            return b"" if value is None else str(value).encode(errors="backslashreplace")

        values = self.values.tolist()
        with suppress(TypeError, UnicodeEncodeError):
            return list(map(str.encode, values))
        return list(map(text, values))


@dataclass(frozen=True)
class Sparse:
    """A whole sparse tensor. Like a scalar, it has no rows until it is cut into them."""

    indices: Array
    values: Array
    dense_shape: Array
    ndim = 0
    shape = ()

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.values.nbytes

    def parts(self) -> Arrays:
        return {f".{name}": getattr(self, name) for name in SPARSE_PARTS}

    def by_row(self, rows: int) -> "Records | Sparse":
        """Give each row its own sparse tensor, if there are that many."""
        if self.dense_shape[:1].tolist() != [rows]:
            return self
        order = np.argsort(self.indices[:, 0], kind="stable")
        splits = np.searchsorted(self.indices[order, 0], np.arange(rows + 1))
        fields: tuple[Array | Ragged, ...] = (
            Ragged(self.indices[order, 1:], splits),
            Ragged(self.values[order], splits),
            np.tile(self.dense_shape[1:], (rows, 1)),
        )
        return Records(dict(zip(SPARSE_PARTS, fields, strict=True)))


Column = Array | Rows | Sparse
Columns = Mapping[str, Column]


def as_json(value: Any) -> Any:
    """Stand in for a kept value of a type that JSON lacks."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def ragged_suffixes(depth: int) -> list[str]:
    splits = [".row_splits"] if depth == 1 else [f".row_splits_{i}" for i in range(depth)]
    return [".values", *splits]


def assembled(outputs: Arrays, traits: Traits, rows: int | None) -> Columns:
    """Put ragged and sparse outputs together. Given `rows`, cut the sparse ones into them."""
    if not traits.nests_outputs:
        return outputs
    plain = dict(outputs)
    nested: dict[str, Column] = {}
    for name, parts in traits.ragged_outputs.items():
        values: Array | Ragged = plain.pop(parts[0])
        for part in reversed(parts[1:]):
            values = Ragged(values, plain.pop(part))
        nested[name] = values
    for name, parts in traits.sparse_outputs.items():
        sparse = Sparse(*map(plain.pop, parts))
        nested[name] = sparse if rows is None else sparse.by_row(rows)
    return dict(sorted({**plain, **nested}.items()))


def as_one_row(column: Column) -> Column:
    if isinstance(column, Ragged):
        return Ragged.from_lengths(column, [len(column)])
    if isinstance(column, Records):
        return Records(
            {name: Ragged.from_lengths(f, [len(f)]) for name, f in column.fields.items()}
        )
    if isinstance(column, Sparse):
        indices = np.pad(column.indices, ((0, 0), (1, 0)))
        return Sparse(indices, column.values, np.insert(column.dense_shape, 0, 1)).by_row(1)
    assert isinstance(column, np.ndarray)
    return column[np.newaxis]


def row_count(columns: Columns) -> int | None:
    """Return the first dimension, if all have the same one."""
    counts = {column.shape[0] if column.shape else None for column in columns.values()}
    return counts.pop() if len(counts) == 1 else None


def picked(columns: Columns, rows: Array) -> Columns:
    return {name: c if isinstance(c, Sparse) else c[rows] for name, c in columns.items()}


def flattened(columns: Columns) -> Arrays:
    """Take columns apart, for formats that hold only arrays."""
    return {
        name + suffix: array
        for name, column in columns.items()
        for suffix, array in (
            {"": column} if isinstance(column, np.ndarray) else column.parts()
        ).items()
    }


def concatenate(name: str, parts: Sequence[Any]) -> Any:
    """Join columns of one kind by row. Rows that differ in shape become Ragged."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Records):
        return Records({f: concatenate(name, [p.fields[f] for p in parts]) for f in first.fields})
    if isinstance(first, Kept):
        return Kept(np.concatenate([part.values for part in parts]))
    parts = [part for part in parts if len(part)] or [first]
    if all(isinstance(p, np.ndarray) and p.shape[1:] == parts[0].shape[1:] for p in parts):
        return np.concatenate(parts)
    if any(isinstance(part, np.ndarray) and part.ndim < 2 for part in parts):
        raise InvalidInput(
            f"{name}: expected every row to be nested equally deeply, but they differ"
        )
    ragged = [Ragged.of(part) for part in parts]
    lengths = np.concatenate([np.diff(part.splits) for part in ragged])
    return Ragged.from_lengths(concatenate(name, [part.values for part in ragged]), lengths)
