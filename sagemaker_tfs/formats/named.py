"""Match a table's columns to a signature's inputs, whichever format the table came in."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import BadRecord, InvalidInput, listed, quoted
from sagemaker_tfs.formats import features
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.options import TableOptions
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.columns import Columns, Kept, Ragged
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Positions = dict[str, list[int]]  # by input, the columns that fill it
_NOT_A_WORD = re.compile(r"[\W_]+")
_ELEMENT = re.compile(r"(.+?)_?(\d{1,9})")
_DIGITS = re.compile(r"[0-9]+")
_ROW_INDEX = re.compile(r"|unnamed_0|index_level_\d+")  # as pandas and R name it


class NamedTwice(InvalidInput):
    def __init__(self, name: str, index: int) -> None:
        super().__init__(f"expected one column for {name!r}, but it is named twice")
        self.index = index


class Table(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the columns means anything. That of an object's keys does not."""

    def holds_lists(self, index: int) -> bool: ...

    def array(self, index: int, spec: TensorSpec) -> Array | Ragged: ...

    def cells(self, index: int) -> Kept: ...


class _ArrayTable:
    """NumPy arrays by name."""

    def __init__(
        self, arrays: Collection[tuple[str, Array]], is_ordered: bool, meter: Meter
    ) -> None:
        self._meter = meter
        self.names = [name for name, _ in arrays]
        self._arrays = [array for _, array in arrays]
        self.is_ordered = is_ordered

    def holds_lists(self, index: int) -> bool:
        return self._arrays[index].ndim != 1

    def array(self, index: int, spec: TensorSpec) -> Array:
        return cast(self._arrays[index], spec, self._meter)

    def cells(self, index: int) -> Kept:
        array = np.atleast_1d(self._arrays[index])
        size = footprint.of_objects(array.shape) + array.nbytes
        self._meter.charge(size, f"the cells of {quoted(self.names[index])}")
        return Kept.of(array.tolist())


def decode(table: Table, signature: Signature, body: Body, rows: Sequence[int] = ()) -> Inputs:
    """`rows` numbers them for messages, if the table is a part of the body."""
    names, options = table.names, body.options.table
    view = signature.as_named(names)
    found = match(names, view, options, table.is_ordered, table.holds_lists)
    kept = {name: table.cells(index) for name, index in kept_columns(names, options).items()}
    if view.traits.features and view is not signature:
        columns = {name: _feature_cells(table, indexes) for name, indexes in found.items()}
        records = features.as_examples(
            columns,
            signature,
            options,
            lambda row, reason, subject: BadRecord(
                reason, instance=rows[row] if rows else row, subject=subject
            ),
            body.meter,
        )
        return Inputs(records, kept=kept)
    arrays = {}
    for name, indexes in found.items():
        spec = view.inputs[name]
        parts = [table.array(index, spec) for index in indexes]
        arrays[name] = parts[0] if len(parts) == 1 else _stacked(parts, spec, body)
    return Inputs(arrays, kept=kept)


def from_arrays(arrays: Arrays, signature: Signature, body: Body) -> Inputs:
    return from_tensors(
        _ArrayTable(arrays.items(), is_ordered=False, meter=body.meter), signature, body
    )


def from_frame(columns: Sequence[tuple[str, Array]], signature: Signature, body: Body) -> Inputs:
    """A data frame is a matrix, unless the model or its options give its columns a meaning."""
    view, options = signature.as_named(dict(columns)), body.options.table
    has_names = len(view.inputs) > 1 or signature.traits.features or options.columns or options.keep
    names = list(dict(columns))
    is_numbered = any(
        len(own) > 1 or is_element(names[own[0]], name)
        for name, own in positions(names, view).items()
    )
    if has_names or is_numbered or len({array.dtype == object for _, array in columns}) != 1:
        return from_tensors(
            _ArrayTable(columns, is_ordered=True, meter=body.meter), signature, body
        )
    spec = view.only_input("a data frame")
    return Inputs(
        {spec.name: cast(np.stack([array for _, array in columns], axis=1), spec, body.meter)}
    )


def from_tensors(table: Table, signature: Signature, body: Body) -> Inputs:
    """Like `decode`, for a form that holds a model's tensors and so need not have kept columns."""
    options = body.options.table
    if options.keep and set(options.keep).isdisjoint(set(table.names) - signature.inputs.keys()):
        body = replace(body, options=replace(body.options, table=replace(options, keep=())))
    return decode(table, signature, body)


def key(name: str) -> str:
    """Names that differ only in case, spaces or punctuation are the same."""
    return _NOT_A_WORD.sub("_", name.casefold()).strip("_")


def in_reply_order(arrays: Columns) -> list[str]:
    """Kept columns come first, and then the outputs by name."""
    kept = [name for name, column in arrays.items() if isinstance(column, Kept)]
    return kept + sorted(arrays.keys() - set(kept), key=natural_key)


def natural_key(name: str) -> tuple[str, str]:
    """Sort numbers by their values, so that output_2 comes before output_10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def is_row_index(name: str) -> bool:
    return _ROW_INDEX.fullmatch(key(name)) is not None


def is_element(column: str, name: str) -> bool:
    """Say whether a column that fills this input is called name_0 or the like."""
    return key(column) != key(name)


def positions(names: Sequence[str], signature: Signature, elements: bool = True) -> Positions:
    """Find each input's columns: by its name, or as name_0, name_1 and so on."""
    found: Positions = {}
    by_key: Positions = {}
    for index, name in enumerate(names):
        by_key.setdefault(key(name), []).append(index)
    taken = {key(name) for name in signature.inputs}
    numbered: dict[str, list[tuple[int, int]]] = {}
    for column, indexes in by_key.items():
        if elements and column not in taken and (element := _ELEMENT.fullmatch(column)):
            numbered.setdefault(element[1], []).extend((int(element[2]), i) for i in indexes)
    for name, spec in signature.inputs.items():
        if alike := [
            index
            for index in by_key.get(key(name), ())
            if names[index].strip() == name or names[index].strip() not in signature.inputs
        ]:
            found[name] = alike
        elif spec.shape not in ((), (-1,), (1,)) and key(name) in numbered:
            numbers, places = zip(*sorted(numbered[key(name)]), strict=True)
            # A lone x_7 is more likely another name.
            if len(numbers) > 1 or (numbers == (0,) and spec.shape):
                found[name] = list(places)
    return found


def match(
    names: Sequence[str],
    signature: Signature,
    options: TableOptions,
    is_ordered: bool,
    holds_lists: Callable[[int], bool] = lambda _: False,
) -> Positions:
    """Choose the columns for each input: by their names or, for an only input, in their order."""
    specs = signature.inputs
    is_only = len(specs) == 1 and not signature.traits.features
    has_all = specs.keys() <= set(names) and len(set(names)) == len(names)
    if has_all and (len(names) == len(specs) or not (is_only or is_ordered)):
        return {name: [names.index(name)] for name in specs}
    found = positions(names, signature)
    if not found and (is_ordered or options.columns) and (feature := only_feature(signature)):
        return {feature.name: _in_order(names, feature, options)}
    if is_only:
        (spec,) = specs.values()
        own, ignored = found.get(spec.name, []), set(map(key, options.keep))
        width = sum(key(name) not in ignored and not is_row_index(name) for name in names)
        is_whole = len(own) == 1 and (holds_lists(own[0]) or not (is_ordered or spec.shape))
        is_whole |= len(own) > 1 and row_width(spec) in (len(own), None)
        if not (own and (is_whole or len(own) >= width or takes_one_column(spec, width))):
            if own and is_element(names[own[0]], spec.name) and not options.columns:
                raise InvalidInput(
                    f"the columns {listed(names[index] for index in own)} do not fill input "
                    f"{spec}; number all its values so, or list its columns in their order as "
                    "`[table] columns` in serving.toml"
                )
            if is_ordered or options.columns:
                return {spec.name: _in_order(names, spec, options)}
            if own or (len(names) > 1 and spec.shape and spec.shape[-1] == len(names)):
                raise InvalidInput(
                    f"input {spec} takes its values in order, but the keys {listed(names)} have "
                    "none; send lists, or give their order as `[table] columns` in serving.toml"
                )
    _check(names, found, signature, options)
    return found


def only_feature(signature: Signature) -> TensorSpec | None:
    """Unnamed numbers can fill it. Unnamed strings are examples that are already serialized."""
    known = signature.traits.features
    if len(known) != 1 or any(feature.dtype == "string" for feature in known.values()):
        return None
    return next(iter(signature.by_feature.inputs.values()))


def takes_one_column(spec: TensorSpec, width: int) -> bool:
    """If not, a column called x, among y and z, is one feature of many."""
    return width == 1 if spec.shape is None else set(spec.shape[1:]) <= {1}


def _check(
    names: Sequence[str], found: Positions, signature: Signature, options: TableOptions
) -> None:
    for name, indexes in found.items():
        if len({key(names[index]) for index in indexes}) < len(indexes):
            raise NamedTwice(name, indexes[-1])
        if len(indexes) > 1:
            _check_numbering(name, [names[index] for index in indexes], options)
    absent = signature.inputs.keys() - found.keys()
    what = "features" if signature.traits.features else "inputs"
    if missing := absent - signature.optional_inputs:
        raise InvalidInput(
            f"the table lacks {listed(missing)}, which signature {signature.name!r} needs among "
            f"its {what}; add or rename a column. Got {listed(names)}"
        )
    used = {index for indexes in found.values() for index in indexes}
    known = {"index", *map(key, options.keep)}  # pandas' orient "table" adds that one
    unknown = [
        name
        for index, name in enumerate(names)
        if index not in used and key(name) not in known and not is_row_index(name)
    ]
    if absent and unknown:
        raise InvalidInput(
            f"got the unknown {listed(unknown)} and not the optional {listed(absent)}; is one "
            f"misspelt? Unknown names are ignored only when none of the {what} is missing"
        )


def _check_numbering(name: str, columns: list[str], options: TableOptions) -> None:
    """A gap in the numbers would move every later value to the wrong place in the vector."""
    keys = list(map(key, columns))
    numbers = [int(match[2]) for match in map(_ELEMENT.fullmatch, keys) if match]
    first = min(numbers[0], 1)
    if numbers != list(range(first, first + len(keys))) and not set(keys) <= set(
        map(key, options.columns)
    ):
        raise InvalidInput(
            f"expected the columns of {name!r} to be numbered from 0 or 1 with no gap, got the "
            f"numbers {listed(numbers)}; if none is missing, list them in `[table] columns`"
        )


def _in_order(names: Sequence[str], spec: TensorSpec, options: TableOptions) -> list[int]:
    """Return the columns for a model's only input, when none of them has its name."""
    indexes = [index for index, name in enumerate(names) if not is_row_index(name)]
    keys, kept = list(map(key, names)), set(map(key, options.keep))
    if declared := options.columns:
        if len(declared) != row_width(spec):  # Otherwise the kept ones are features too.
            declared = tuple(c for c in declared if key(c) in keys or key(c) not in kept)
        if lacking := [name for name in declared if keys.count(key(name)) != 1]:
            raise InvalidInput(
                f"the table does not have {listed(lacking)} exactly once, as `[table] columns` "
                f"of serving.toml requires; got {listed(names)}"
            )
        indexes = [keys.index(key(name)) for name in declared]
    elif (absent := kept - set(keys)) and sum(keys[i] not in kept for i in indexes) != row_width(
        spec
    ):
        # An id under another name would otherwise become a feature.
        raise InvalidInput(
            f"the table lacks the kept {listed(absent)}, so its other columns must be exactly "
            f"those of input {spec}; got {listed(names)}"
        )
    features = [index for index in indexes if key(names[index]) not in kept]
    if len(indexes) != row_width(spec):
        indexes = features
    elif indexes != features and not options.columns:
        raise InvalidInput(
            f"input {spec} takes {len(indexes)} values, got {len(features)} columns beside the "
            f"kept {listed(options.keep)}; if those are features too, list all the columns in "
            "`[table] columns`"
        )
    if not indexes:
        raise InvalidInput(f"expected columns for input {spec}, got only {listed(names)}")
    return indexes


def row_width(spec: TensorSpec) -> int | None:
    if spec.shape is None or -1 in spec.shape[1:]:
        return None
    return math.prod(spec.shape[1:])


def without_kept(spec: TensorSpec, options: TableOptions) -> tuple[str, ...]:
    """Return the declared columns of a table that has no ids, if the input has just those."""
    kept = set(map(key, options.keep))
    rest = tuple(name for name in options.columns if key(name) not in kept)
    return rest if len(rest) == row_width(spec) else options.columns


def kept_columns(names: Sequence[str], options: TableOptions) -> Mapping[str, int]:
    """A table that lacks one is answered without it."""
    found = {}
    for name in options.keep:
        indexes = [index for index, given in enumerate(names) if given == name] or [
            index for index, given in enumerate(names) if key(given) == key(name)
        ]
        if len(indexes) > 1:
            raise NamedTwice(name, indexes[-1])
        if indexes:
            found[name] = indexes[0]
    return found


def shaped(table: Array, spec: TensorSpec, by_name: bool) -> Array:
    """Give rows the declared shape where it is certain. A lone column is a vector, as on AWS."""
    rows, width = table.shape
    trailing = (spec.shape or ())[1:]
    if (by_name or len(trailing) > 1) and trailing and trailing.count(-1) < 2:
        known = abs(math.prod(trailing))
        if known == width or (-1 in trailing and known and width % known == 0):
            return table.reshape(rows, *(width // known if n == -1 else n for n in trailing))
    return table.reshape(rows) if width == 1 else table


def _stacked(parts: list[Array | Ragged], spec: TensorSpec, body: Body) -> Array:
    vectors = [part for part in parts if isinstance(part, np.ndarray) and part.ndim == 1]
    if len(vectors) < len(parts) or len(set(map(len, vectors))) > 1:
        raise InvalidInput(
            f"input {spec} is filled from {len(parts)} columns, so each must hold one value for "
            "each row, but one holds lists or has another length"
        )
    shape = len(vectors[0]), len(vectors)
    dtypes.element_count(f"input {spec.name!r}", shape, body.limits.tensor_elements)
    body.meter.charge(sum(vector.nbytes for vector in vectors), f"input {spec.name!r}")
    return shaped(np.stack(vectors, axis=1), spec, by_name=True)


def _feature_cells(table: Table, indexes: list[int]) -> Sequence[Any]:
    columns = [table.cells(index).values.tolist() for index in indexes]
    if len(set(map(len, columns))) > 1:
        raise InvalidInput(f"expected columns of one length, got {listed(set(map(len, columns)))}")
    return columns[0] if len(columns) == 1 else [list(row) for row in zip(*columns, strict=True)]
