"""The wrappers that other servers' clients put around a table, or around each record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sagemaker_tfs.errors import BadRecord, InvalidInput, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import uneven
from sagemaker_tfs.formats.json.document import LISTS, first_item, kind_of
from sagemaker_tfs.formats.json.tfs import JsonRequest, is_named
from sagemaker_tfs.tensors.signatures import Signature


def _from_records(value: Any) -> JsonRequest:
    return JsonRequest({"instances": value})


def _from_split(value: Any) -> JsonRequest:
    if not is_named(value) or not {"data"} <= value.keys() <= {"columns", "index", "data"}:
        got = f"the keys {listed(value)}" if is_named(value) else kind_of(value)
        raise InvalidInput(f"expected 'dataframe_split' to hold 'columns' and 'data', got {got}")
    columns = value.get("columns")
    # pandas numbers the columns of a frame that was made from an array.
    if columns is None or (type(columns) is list and columns == list(range(len(columns)))):
        return _from_records(value["data"])
    return JsonRequest({"instances": [value]}, bare=value)


# These are MLflow's.
_AROUND_TABLES: dict[str, Callable[[Any], JsonRequest]] = {
    "dataframe_split": _from_split,
    "dataframe_records": _from_records,
}
# These are the paths to a record's values that SageMaker Clarify and AWS's algorithms use.
_AROUND_RECORDS = (("data", "features", "values"), ("features",))


def removed(request: JsonRequest, signature: Signature, body: Body) -> JsonRequest:
    """A key that names one of the model's own inputs or columns is no wrapper."""
    rows = request.document.get("instances")
    if not (isinstance(rows, LISTS) and is_named(first := first_item(rows))):
        return request
    keys = first.keys() & {*_AROUND_TABLES, *(path[0] for path in _AROUND_RECORDS)}
    view, table = signature.as_named(first), body.options.table
    if not keys or named.positions(list(first), view) or keys & {*table.columns, *table.keep}:
        return request
    for key, unwrap in _AROUND_TABLES.items():
        if key in first and type(rows) is list and len(rows) == 1:
            if others := [name for name, value in first.items() if name != key and value]:
                raise InvalidInput(f"expected only {key!r}, got {listed(others)} too")
            return unwrap(first[key])
    for path in _AROUND_RECORDS:
        # A plain value among other columns is one of them.
        if isinstance(found := _at(first, path), (*LISTS, dict)) or (
            found is not None and len(first) == 1
        ):
            names = list(view.inputs) if len(view.inputs) == 1 else []
            records = [_record(r, i, path, names, body) for i, r in enumerate(uneven.parsed(rows))]
            return replace(request, document={"instances": records}, line=None, bare=None)
    return request


def _at(record: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        record = record.get(key) if type(record) is dict else None
    return record


def _record(
    record: Any, index: int, path: tuple[str, ...], only_input: list[str], body: Body
) -> Any:
    if (values := _at(record, path)) is None:
        raise BadRecord(f"expected {'.'.join(path)!r}, as in the first record", instance=index)
    if len(path) > 1 and len(around := _at(record, path[:-1])) > 1:
        reason = f"expected dense 'values' alone, got a sparse record with {listed(around)}"
        raise BadRecord(reason, instance=index)
    keep = set(map(named.key, body.options.table.keep))
    kept = {name: value for name, value in record.items() if named.key(name) in keep}
    if not keep:
        return values
    columns = [name for name in body.options.table.columns if named.key(name) not in keep]
    if type(values) is list and len(values) == len(columns):
        values = dict(zip(columns, values, strict=True))
    elif only_input and not is_named(values):
        values = {only_input[0]: values}
    if not is_named(values):
        reason = f"expected a value for each of the columns {listed(columns)}"
        raise BadRecord(f"{reason}, got {quoted(values)}", instance=index)
    return kept | values
