"""JSON as people write it for /invocations: records, columns, pandas' forms and uneven rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from sagemaker_tfs.errors import BadRecord, InvalidInput, listed
from sagemaker_tfs.formats import features, named
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.json import memory, uneven
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json.document import (
    LAZY,
    LISTS,
    all_items,
    batches,
    charge_for_all,
    first_item,
    kind_of,
)
from sagemaker_tfs.formats.json.tfs import JsonRequest, is_named
from sagemaker_tfs.tensors import columns, dtypes
from sagemaker_tfs.tensors.columns import Kept, Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec


@dataclass(slots=True)
class _Table:
    names: Sequence[str]
    values: Sequence[Any]  # one JSON value for each column
    body: Body
    is_ordered: bool = False
    is_tensors: bool = False  # each value is a whole input, whatever its shape
    rows: Sequence[int] = ()  # their places in the body, if the table is a part of it

    def holds_lists(self, index: int) -> bool:
        value = self.values[index]
        return (
            self.is_tensors or not isinstance(value, LISTS) or isinstance(first_item(value), LISTS)
        )

    def array(self, index: int, spec: TensorSpec) -> Array | Ragged:
        number = None if self.is_tensors else self._number
        return uneven.to_column(self.values[index], spec, self.body, number)

    def _number(self, row: int) -> int:
        return self.rows[row] if self.rows else row

    def cells(self, index: int) -> Kept:
        value = uneven.parsed(self.values[index])
        return Kept.of(value if type(value) is list else [value])


_PART_BYTES = 512


def decode(request: JsonRequest, signature: Signature, body: Body) -> Inputs:
    document = request.document
    if signature.traits.features and document.keys() & {"instances", "inputs", "examples"} == {
        "examples"
    }:
        document = {"instances": document["examples"]}
    tfs_json.check_form(document, signature)
    if "inputs" in document:
        inputs = _from_tensors(document["inputs"], signature, body)
        inputs.form = "columns"
        return inputs
    if request.line and request.line.is_one_instance(signature.nested):
        inputs = _from_rows([request.line.value], signature, body)
    elif request.bare is not None:
        inputs = _from_bare(request.bare, signature, body)
    else:
        inputs = _from_rows(document["instances"], signature, body)
    inputs.form = "rows"
    return inputs


def _from_tensors(value: Any, signature: Signature, body: Body) -> Inputs:
    if inputs := _as_only_feature(value, signature, body):
        return inputs
    if not is_named(value):
        spec = signature.nested.only_input("'inputs' without names")
        return Inputs({spec.name: uneven.to_column(value, spec, body)})
    table = _Table(list(value), list(value.values()), body, is_tensors=True)
    return named.from_tensors(table, signature, body)


def _from_rows(rows: Any, signature: Signature, body: Body) -> Inputs:
    tfs_json.check_instances(rows)
    first, names = first_item(rows), body.options.table.columns
    if is_named(first):
        return _joined(_by_keys(rows, signature, body), rows, signature, body)
    if names and isinstance(first, LISTS):
        view = signature.as_named()
        width = len(uneven.parsed(next(batches(rows))[0]))
        if len(view.inputs) > 1 or signature.traits.features or width == len(names):
            return _joined(_list_runs(rows, names, body), rows, signature, body)
    if inputs := _as_only_feature(rows, signature, body):
        return inputs
    spec = signature.nested.only_input("an instance without names")
    return Inputs({spec.name: uneven.to_column(rows, spec, body, number=int)})


def _as_only_feature(rows: Any, signature: Signature, body: Body) -> Inputs | None:
    if not (feature := named.only_feature(signature)) or not isinstance(rows, LISTS):
        return None
    first = rows
    while isinstance(first, LISTS):
        first = first_item(first)
    if isinstance(first, str | dict):
        return None
    cells = {feature.name: uneven.parsed(rows)}
    return Inputs(features.as_examples(cells, signature, body.options.table, meter=body.meter))


def _from_bare(value: Any, signature: Signature, body: Body) -> Inputs:
    """One value with no wrapper is one instance, as on AWS, if the model can take it so."""
    if is_named(value) and (table := _from_pandas(value, signature, body)):
        return table
    has_lists = any(isinstance(v, LISTS) for v in (value.values() if is_named(value) else [value]))
    try:
        one = _from_rows([value], signature, body)
    except InvalidInput:
        if not has_lists:
            raise
        return _from_columns(value, signature, body)
    if has_lists and is_named(value) and signature.as_named(value) is signature.by_feature:
        _refuse_if_also_columns(value, signature, body)
    specs = signature.as_named(one.arrays).inputs
    fits = all(
        not isinstance(array, Ragged) and specs[name].fits(array.shape)
        for name, array in one.arrays.items()
    )
    if has_lists and not fits:
        with suppress(InvalidInput):
            one.otherwise = _from_columns(value, signature, body)
    return one


def _refuse_if_also_columns(value: dict[str, Any], signature: Signature, body: Body) -> None:
    """Features of any length take a list as one record's values, or as a column."""
    try:
        (records,) = _from_columns(value, signature, body).arrays.values()
    except InvalidInput:
        return
    if len(records) > 1:
        raise InvalidInput(
            f"the lists of {listed(value)} could be one record or {len(records)}; "
            "send a list of records, as in [{...}]"
        )


def _from_columns(value: Any, signature: Signature, body: Body) -> Inputs:
    if is_named(value):
        inputs = named.decode(_Table(list(value), list(value.values()), body), signature, body)
    else:
        inputs = _from_rows(value, signature, body)
    specs = signature.as_named(inputs.arrays).inputs
    found: dict[str, columns.Column] = {**inputs.arrays, **inputs.kept}
    lengths = {
        name: column.shape[0] if column.shape else "one value"
        for name, column in found.items()
        if column.shape or specs[name].shape != ()
    }
    if len(set(lengths.values())) > 1:
        got = ", ".join(f"{length} for {name!r}" for name, length in lengths.items())
        raise InvalidInput(f"expected a list of the same length for each column, got {got}")
    inputs.form = "rows"
    return inputs


def _from_pandas(value: dict[str, Any], signature: Signature, body: Body) -> Inputs | None:
    """Read the orients split, table, columns and index. The other two are plain lists."""
    view, keys = signature.as_named(), value.keys()
    if isinstance(data := value.get("data"), LISTS) and not view.inputs.keys() <= keys:
        names = value.get("columns")
        if keys <= {"columns", "index", "data"} and type(names) is list:
            tfs_json.check_instances(data)
            return _joined(_list_runs(data, list(map(str, names)), body), data, signature, body)
        if keys == {"schema", "data"}:
            return _from_rows(data, signature, body)
    if not value or not all(map(is_named, value.values())):
        return None
    inner = next(iter(value.values()))
    wanted = {named.key(name) for name in body.options.table.columns}
    outer_fits, inner_fits = (
        bool(named.positions(list(level), view) or wanted & set(map(named.key, level)))
        for level in (value, inner)
    )
    if outer_fits and inner_fits:
        raise InvalidInput(
            f"expected the inputs' names as the outer keys or the inner ones, but {listed(value)} "
            f"and {listed(inner)} both hold some; send a list of records"
        )
    if inner_fits:
        return _from_rows(list(value.values()), signature, body)
    for name, column in value.items():
        if column.keys() != inner.keys():
            raise InvalidInput(
                f"column {name!r}: expected the rows {listed(inner)}, got {listed(column)}"
            )
    tfs_json.check_instances(list(inner))
    values = [[column[row] for row in inner] for column in value.values()]
    return named.decode(_Table(list(value), values, body), signature, body)


def _by_keys(rows: Any, signature: Signature, body: Body) -> Iterator[_Table]:
    """Make a table of the records that have the same keys, from each batch."""
    seen = 0
    for batch in batches(rows):
        if values := _uniform_columns(batch):
            yield _Table(list(batch[0]), values, body, rows=range(seen, seen + len(batch)))
        else:
            yield from _grouped(batch, seen, signature, body)
        seen += len(batch)


def _uniform_columns(records: list[Any]) -> list[list[Any]] | None:
    """Return a column for each key of the first record, if all the records have just those."""
    if set(map(type, records)) == {dict} and len(set(map(len, records))) == 1:
        with suppress(KeyError):
            return [list(map(itemgetter(name), records)) for name in records[0]]
    return None


def _grouped(batch: list[Any], seen: int, signature: Signature, body: Body) -> Iterator[_Table]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for index, record in enumerate(batch):
        if type(record) is not dict:
            raise BadRecord(f"expected an object, got {kind_of(record)}", instance=seen + index)
        alike.setdefault(tuple(record), []).append(index)
    for keys, indexes in alike.items():
        names = list(keys or signature.traits.features)  # {} leaves every feature out
        values = [[batch[index].get(name) for index in indexes] for name in names]
        yield _Table(names, values, body, rows=[seen + index for index in indexes])


def _list_runs(rows: Any, names: Sequence[str], body: Body) -> Iterator[_Table]:
    seen = 0
    for batch in batches(rows):
        batch = [all_items(row) if isinstance(row, LISTS) else row for row in batch]
        for index, row in enumerate(batch, seen):
            if type(row) is not list or len(row) != len(names):
                got = len(row) if type(row) is list else kind_of(row)
                raise BadRecord(
                    f"expected a list of {len(names)} values, got {got}; "
                    f"send one for each of the columns {listed(names)}",
                    instance=index,
                )
        values = list(map(list, zip(*batch, strict=True)))
        yield _Table(names, values, body, is_ordered=True, rows=range(seen, seen + len(batch)))
        seen += len(batch)


def _joined(tables: Iterable[_Table], source: Any, signature: Signature, body: Body) -> Inputs:
    if body.options.table.keep and isinstance(source, LAZY):
        charge_for_all(source)  # since kept cells stay as they were parsed
    parts: list[Inputs] = []
    numbers: list[Array] = []
    elements: Counter[str] = Counter()
    for table in tables:
        rows = table.rows
        if parts:  # records that differ in their keys are a table each
            body.meter.check()
            body.meter.charge(_PART_BYTES * (1 + len(parts[0].arrays)), memory.DECODING)
        try:
            parts.append(part := named.decode(table, signature, body, rows))
        except BadRecord:
            raise
        except InvalidInput as error:  # the keys are at fault, and this is the first to have them
            raise BadRecord(str(error), instance=rows[0]) from None
        if part.arrays.keys() != parts[0].arrays.keys():
            raise BadRecord(
                f"expected the inputs {listed(parts[0].arrays)}, as in the first one, "
                f"got {listed(part.arrays)}",
                instance=rows[0],
            )
        if unshared := part.kept.keys() ^ parts[0].kept.keys():
            raise BadRecord(
                f"only some records have {listed(unshared)}, which serving.toml keeps in the "
                "reply; give it in all of them or in none",
                instance=rows[0],
            )
        numbers.append(np.arange(rows.start, rows.stop) if type(rows) is range else np.array(rows))
        for name, array in columns.flattened(part.arrays).items():
            if isinstance(source, LAZY):  # the part, its copies when joined and sorted, its numbers
                size = memory.held_by(array) + 2 * array.nbytes + 24 * len(rows)
                source.meter.charge(size, memory.DECODING)
            elements[name] += array.size
            dtypes.element_count(f"input {name!r}", [elements[name]], body.limits.tensor_elements)
    if len(parts) == 1:
        return parts[0]
    order = np.concatenate(numbers)
    is_sorted = (np.diff(order) > 0).all()

    def join(name: str, pieces: list[Any]) -> Any:
        column = columns.concatenate(f"input {name!r}", pieces)
        return column if is_sorted else column[np.argsort(order)]

    return Inputs(
        {name: join(name, [part.arrays[name] for part in parts]) for name in parts[0].arrays},
        kept={name: join(name, [part.kept[name] for part in parts]) for name in parts[0].kept},
    )
