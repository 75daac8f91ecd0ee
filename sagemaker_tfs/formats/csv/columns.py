"""Decide which input each column of a CSV feeds, from its header and the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.csv.rows import Row, bad_row
from sagemaker_tfs.formats.options import TableOptions
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec


@dataclass(frozen=True, slots=True)
class Expected:
    """What the model says of its table."""

    signature: Signature  # with the inputs that columns can name
    options: TableOptions
    needs_names: bool  # since its inputs have no order

    @property
    def spec(self) -> TensorSpec:
        return next(iter(self.signature.inputs.values()))

    @property
    def takes_empty_rows(self) -> bool:
        signature = self.signature
        return self.options.missing is not None or all(
            spec.dtype.kind == "string" or name in signature.optional_inputs
            for name, spec in signature.inputs.items()
        )

    @property
    def is_text(self) -> bool:
        """Whether any row at all could be data."""
        return not self.needs_names and self.spec.dtype.kind == "string"

    @property
    def takes_one_text(self) -> bool:
        """Whether a row is one string, and serving.toml names no columns beside it."""
        shape, options = self.spec.shape, self.options
        if not self.is_text or shape is None or len(options.columns) > 1 or options.keep:
            return False
        # An input such as [3] has no batch dimension, and takes a whole row.
        return set(shape[1:]) == {1} or shape in ((), (-1,), (1,))

    def reads_by_name(self, header: Sequence[str]) -> bool:
        """If not, the columns fill the model's only input in the order of the file."""
        if self.needs_names or self.options.columns or (header and self.options.keep):
            return True
        if not (own := named.positions(header, self.signature).get(self.spec.name)):
            return False
        is_numbered = named.is_element(header[own[0]], self.spec.name)
        is_certain = len(own) > 1 or is_numbered or bool(self.signature.traits.features)
        return is_certain or named.takes_one_column(self.spec, len(header))

    def declared_columns(self, width: int) -> tuple[str, ...]:
        """Name the columns of rows with no header. Rows of just the input's numbers have no id."""
        if self.needs_names or self.is_text:
            return self.options.columns
        rest = named.without_kept(self.spec, self.options)
        return rest if len(rest) == width else self.options.columns


class Columns(NamedTuple):
    inputs: named.Positions
    kept: Mapping[str, int]


def assign(header: Row | None, width: int, expected: Expected) -> Columns:
    line, cells = header or (1, [])
    spec, options = expected.spec, expected.options
    names = [cell.strip() for cell in cells[:width]] or expected.declared_columns(width)
    if not expected.reads_by_name(names):
        # pandas and R write the row index under an empty name.
        has_index = bool(names) and width > 1 and named.key(names[0]) in ("", "unnamed_0")
        start = int(has_index and width != (spec.shape or (0,))[-1])
        if header and expected.takes_one_text and width - start > 1:
            raise bad_row(
                line,
                f"expected a column named after the input, {spec.name!r}, got {quoted(cells)}; "
                "give that name to the column of texts",
            )
        return Columns({spec.name: list(range(start, width))}, {})
    if len(names) > width:
        raise bad_row(line, f"expected a layout of {len(names)} columns, got one of {width}")
    try:
        kept = named.kept_columns(names, options)
        return Columns(named.match(names, expected.signature, options, is_ordered=True), kept)
    except named.NamedTwice as error:
        raise bad_row(line, str(error), error.index + 1) from None
    except InvalidInput as error:
        raise bad_row(line, str(error)) from None


def check_later_pieces(header: Row, columns: Columns, width: int, expected: Expected) -> None:
    """A job's later pieces lack the header. Refuse it if they would run, but on other columns."""
    are_named = expected.reads_by_name(()) or expected.options.keep
    if are_named or not needs_header(columns, width, expected):
        return
    if expected.is_text or named.row_width(expected.spec) in (None, width):
        raise bad_row(
            header[0],
            "these rows need their header, but Batch Transform gives it to a file's first piece "
            f"only; list {quoted(header[1])} as `[table] columns` in serving.toml",
        )


def needs_header(columns: Columns, width: int, expected: Expected) -> bool:
    """Say whether the rows would be read otherwise in a piece that lacks their header."""
    try:
        return assign(None, width, expected) != columns
    except InvalidInput:
        return True
