"""CSV cells to values of the type that the signature asks for."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from sagemaker_tfs.errors import quoted
from sagemaker_tfs.formats import options
from sagemaker_tfs.formats.csv.layout import COMMA, POINT
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array, DType

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_WHOLE = re.compile(r"([-+]?[0-9]{1,40})(\.0*)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_MISSING = re.compile(r"#?n[./]?a\.?|<na>|null|none|nil|missing|", re.IGNORECASE)


def means_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def shown_mark(cells: Iterable[str], may_have_commas: bool) -> str | None:
    """Find a decimal mark that cannot be a thousands separator. A comma outweighs any point."""
    found = None
    for cell in cells:
        if "," in cell:
            if _DECIMAL_COMMA.fullmatch(cell := cell.strip()) and not _may_be_thousands(cell):
                return COMMA
        elif not found and "." in cell and not _may_be_thousands(cell.strip()):
            found = POINT
            if not may_have_commas:
                break
    return found


def _may_be_thousands(cell: str) -> bool:
    return _MAYBE_THOUSANDS.fullmatch(cell) is not None


class BadCell(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class CellReader:
    """Converts the cells of one body. With no decimal mark, neither 1.234 nor 1,234 is read."""

    def __init__(self, decimal: str | None, missing: float | None = None) -> None:
        self.decimal, self._missing = decimal, missing

    def convert(self, cells: Sequence[str], dtype: DType) -> Array:
        if dtype.kind == "string":
            encoded = {cell: cell.encode() for cell in set(cells)}  # categories repeat
            return dtypes.strings([encoded[cell] for cell in cells])
        joined = "".join(cells)
        # float() and int() also take 1_000 and other scripts' digits.
        is_plain = self.decimal == POINT and joined.isascii() and "_" not in joined
        if is_plain and dtype.kind != "bool":
            try:
                return self._array(list(map(float if dtype.kind == "float" else int, cells)), dtype)
            except (ValueError, OverflowError):
                pass
        return self._array([self._value(i, c.strip(), dtype) for i, c in enumerate(cells)], dtype)

    def _array(self, values: Sequence[float], dtype: DType) -> Array:
        with np.errstate(over="ignore"):
            return np.array(values, dtype.numpy)

    def _value(self, index: int, cell: str, dtype: DType) -> float:
        got = quoted(cell) if cell else "an empty cell"
        if means_missing(cell):
            filler: float | None = options.filler(dtype, self._missing)
            if filler is None:
                raise BadCell(index, options.no_filler(dtype, self._missing, got))
            return filler
        if (truth := _BOOLEANS.get(cell.lower())) is not None:
            return truth  # a numeric input takes it as 1 or 0, as from Parquet
        if dtype.kind == "bool":
            raise BadCell(index, f"expected true, false, 1 or 0, got {got}")
        if _may_be_thousands(cell) and self.decimal != (COMMA if "," in cell else POINT):
            raise BadCell(
                index,
                f"{got} could have a decimal mark or a thousands separator; write no thousands "
                "separators, and declare the mark as in 'text/csv; decimal=comma' or decimal=point",
            )
        text = cell.replace(",", ".") if self.decimal == COMMA else cell
        if dtype.kind == "int":
            bounds, whole = np.iinfo(dtype.numpy), _WHOLE.fullmatch(text)
            if not whole or not bounds.min <= int(whole[1]) <= bounds.max:
                raise BadCell(index, f"expected a whole number that fits {dtype.name}, got {got}")
            return int(whole[1])
        try:
            if text.isascii() and "_" not in text:
                return float(text)
        except ValueError:
            pass
        hint = "; write numbers as 1234.5" if any(map(str.isdigit, cell)) else ""
        raise BadCell(index, f"expected a {dtype.name} number, got {got}{hint}")
