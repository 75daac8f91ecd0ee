"""Thrift's compact protocol, as far as it takes to find the numbers in Parquet's metadata."""

from typing import Any

from sagemaker_tfs.errors import TooLarge

I32, I64, LIST, STRUCT = 5, 6, 9, 12
_TRUE, _FALSE, _BYTE, _I16, _DOUBLE, _BINARY = 1, 2, 3, 4, 7, 8
_BITS = {_I16: 16, I32: 32, I64: 64}
_SKIPPED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15
_MOST_ITEMS = 1_000_000  # as in pyarrow
# This bounds a whole file, since one byte can become an object and columns can share pages.
_MOST_VALUES = 10_000_000
# Fields are keyed by number and type, since Thrift skips a field of an unexpected type.
Struct = dict[tuple[int, int], Any]


class Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self.position, self._left = data, 0, _MOST_VALUES

    def struct(self) -> Struct:
        fields: Struct = {}
        number = 0
        while mark := self._byte():
            self._count(1)
            kind = mark & 15
            number = number + (mark >> 4) if mark >> 4 else self._value(_I16)
            if (number, kind) in fields or number >= 1 << 15:
                raise ValueError("its metadata's fields are misnumbered")
            fields[number, kind] = None if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in _BITS:
            zigzag = self._varint(_BITS[kind])
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == STRUCT:
            return self.struct()
        if kind == LIST:
            count, kind = divmod(self._byte(), 16)
            count = self._varint(31) if count == _LONG_LIST else count
            if count > _MOST_ITEMS:
                raise ValueError("its metadata has a list that is too long")
            self._count(count)
            return [self._value(kind) for _ in range(count)]
        length = self._varint(31) if kind == _BINARY else _SKIPPED_BYTES[kind]
        self.position += length
        return None

    def _count(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise TooLarge(
                f"expected at most {_MOST_VALUES} values in a Parquet file's footer and page "
                "headers, got more; write it with fewer, larger row groups"
            )

    def _varint(self, bits: int) -> int:
        value = 0
        for shift in range(0, bits, 7):
            value |= ((byte := self._byte()) & 127) << shift
            if byte < 128 and not value >> bits:
                return value
        raise ValueError("its metadata has a number that is too large")

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]
