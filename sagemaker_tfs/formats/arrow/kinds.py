"""Arrow's many types, sorted into the few kinds that matter here."""

from collections.abc import Callable

import pyarrow as pa

_LARGE = {
    **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), pa.large_string()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), pa.large_binary()),
}
_LARGE_BY_ID = {kind.id: large for kind, large in _LARGE.items()}  # extension types do not hash
_LIST_TESTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


def is_text(kind: pa.DataType) -> bool:
    """Strings or bytes, of any length."""
    return kind.id in _LARGE_BY_ID


def is_view(kind: pa.DataType) -> bool:
    return kind in (pa.string_view(), pa.binary_view())


def is_list(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _LIST_TESTS)


def is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.uuid"


def storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Return the same nesting of lists, maps and structs, with each leaf's type changed."""

    def field(old: pa.Field) -> pa.Field:
        return old.with_type(with_leaves(old.type, change))

    if isinstance(kind, pa.MapType):
        return pa.map_(field(kind.key_field), field(kind.item_field), kind.keys_sorted)
    if isinstance(kind, pa.LargeListType):
        return pa.large_list(field(kind.value_field))
    if is_list(kind):
        return pa.list_(field(kind.value_field), getattr(kind, "list_size", -1))
    return pa.struct(map(field, kind)) if isinstance(kind, pa.StructType) else change(kind)


def converted(
    column: pa.ChunkedArray, change: Callable[[pa.DataType], pa.DataType]
) -> pa.ChunkedArray:
    kind = with_leaves(column.type, change)
    return column if kind == column.type else column.cast(kind)


def without_views(kind: pa.DataType) -> pa.DataType:
    """pyarrow can neither pick rows of a view nor, in every release, write one to Parquet."""
    if isinstance(kind, pa.DictionaryType):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    return _LARGE_BY_ID[kind.id] if is_view(kind) else kind


def spelled_out(kind: pa.DataType) -> pa.DataType:
    """Return the type without dictionary encoding, and with 64-bit offsets for text."""
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return _LARGE_BY_ID.get(kind.id, kind)
