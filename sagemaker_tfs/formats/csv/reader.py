"""CSV to arrays. Plain numbers take simdjson's fast path; all else takes the csv module's."""

import codecs
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from sagemaker_tfs.budget import Meter, Scratch
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import charsets, features, named
from sagemaker_tfs.formats.csv import layout as csv_layout
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.cells import BadCell, CellReader
from sagemaker_tfs.formats.csv.header import Expected
from sagemaker_tfs.formats.csv.layout import CsvLayout
from sagemaker_tfs.formats.csv.rows import LINE_BREAK, Row
from sagemaker_tfs.formats.interface import Body, Inputs, Lines
from sagemaker_tfs.formats.json.numbers import PIECE_BYTES, read_numbers
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.columns import Kept
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

_BYTES_PER_CELL, _BATCH_BYTES = 128, 16 << 20  # longer rows are charged for as they are cut
_PLAIN_COPIES = 20  # simdjson takes that many bytes for each one of a row of digits
_NUMBER_CHARACTERS = b"0123456789+-.eE \r"


def decode(body: Body, signature: Signature) -> Inputs:
    """The content type's parameters may give `header` and `charset`."""
    parameters, options = body.parameters, body.options.table
    header = parameters.get("header", "").lower() or None
    if header not in (None, "present", "absent"):
        raise InvalidInput(f"the header parameter must be present or absent, got {quoted(header)}")
    text = charsets.as_utf8(body.data, parameters.get("charset", "utf-8"), "CSV", body.meter)
    text = text.removeprefix(codecs.BOM_UTF8)
    view = _view(text, signature)
    has_features = view is not signature and bool(signature.traits.features)
    needs_names = has_features or len(view.inputs) > 1
    if not (header or needs_names or options.columns or options.keep):
        (spec,) = view.inputs.values()
        if (plain := _one_plain_piece(text, spec, body.limits)) is not None:
            array = _shaped(plain, spec, by_name=False)
            return Inputs({spec.name: array}, is_table=True, is_one_record=not array.ndim)
    expected = Expected(view, options, needs_names)
    with Scratch(body.meter) as scratch:
        layout = csv_layout.detect(text, expected, header, body.is_piece, scratch)
    start = 0
    for _ in range(layout.skipped_lines):
        start = match.end() if (match := LINE_BREAK.search(text, start)) else len(text)
    # A piece's last rows are not the file's last.
    end = len(text)
    if not (body.is_piece and expected.takes_empty_rows):
        end = csv_rows.padding_start(text, layout.separator, layout.padded)
    converter = _Converter(layout, expected, signature if has_features else None, body.meter)
    tables = _filled(converter.batches(text, start, end), _most_rows(text, layout), body)
    if not tables:
        last = LINE_BREAK.split(text, layout.skipped_lines)[max(layout.skipped_lines - 1, 0)]
        raise InvalidInput(
            f"CSV line {layout.skipped_lines}, column 1: expected rows of data, "
            f"got only what looks like a header: {quoted(last.decode(errors='replace'))}"
        )
    inputs = _as_inputs(tables, signature if has_features else view)
    inputs.lines = Lines(layout.skipped_lines, layout.has_header, layout.separator)
    inputs.kept = {name: Kept.of(cells) for name, cells in converter.kept.items()}
    if inputs.kept or has_features:
        inputs.form = "rows"
    return inputs


def _view(text: bytes, signature: Signature) -> Signature:
    """Columns name a graph's features or its ragged inputs, unless the header says otherwise."""
    if (view := signature.as_named()) is not signature:
        first_line = LINE_BREAK.split(text[:4096], 1)[0].decode(errors="replace")
        view = signature.as_named([name.strip('" ') for name in re.split(r"[,;\t|]", first_line)])
    if not view.inputs:
        raise InvalidInput(f"signature {signature.name!r} has no inputs for CSV to fill")
    for spec in view.inputs.values():
        if spec.dtype.kind in ("complex", "other"):
            raise InvalidInput(f"input {spec.name!r} is {spec.dtype.name}, which CSV cannot carry")
    return view


def _one_plain_piece(text: bytes, spec: TensorSpec, limits: Limits) -> Array | None:
    """Read a short body of nothing but numbers and commas, which has no layout to detect."""
    if not 0 < len(text) <= PIECE_BYTES:
        return None
    table = _plain_numbers(text, ",", text.partition(b"\n")[0].count(b",") + 1, spec)
    if table is not None and table.size > limits.tensor_elements:
        dtypes.element_count(f"input {spec.name!r}", table.shape, limits.tensor_elements)
    return table


def _most_rows(text: bytes, layout: CsvLayout) -> int:
    lines = text.count(b"\n") + (b"\r" in text and text.count(b"\r") - text.count(b"\r\n")) + 1
    return min(lines, len(text) // max(layout.width - layout.unused, 1) + 1)


def _filled(batches: Iterator[Arrays], most_rows: int, body: Body) -> Arrays:
    """Make room for the most rows that there can be, so that no batch is kept and copied again."""
    tables: Arrays = {}
    count, limits = 0, body.limits
    for batch in batches:
        start, count = count, count + len(next(iter(batch.values())))
        for name, array in batch.items():
            width = array.shape[1]
            dtypes.element_count(f"input {name!r}", (count, width), limits.tensor_elements)
            if not start:
                rows = min(most_rows, limits.tensor_elements // width)
                body.meter.charge(rows * width * array.itemsize, f"input {name!r}")
                tables[name] = np.empty((rows, width), array.dtype)
            tables[name][start:count] = array
    return {name: table[:count] for name, table in tables.items()}


class _Converter:
    """Turns a body's rows into a table for each input, some rows at a time."""

    def __init__(
        self, layout: CsvLayout, expected: Expected, parser: Signature | None, meter: Meter
    ) -> None:
        """`parser` is the signature, if the columns are features of its tf.Examples."""
        self._layout, self._expected, self._parser = layout, expected, parser
        self._meter = meter
        self._specs = expected.signature.inputs
        self._cells = CellReader(layout.separator, expected.options.missing)
        self.kept: dict[str, list[str]] = {name: [] for name in layout.kept}

    def batches(self, text: bytes, start: int, stop: int) -> Iterator[Arrays]:
        layout, spec, line = self._layout, self._expected.spec, self._layout.skipped_lines
        has_text = layout.kept or any(s.dtype.kind == "string" for s in self._specs.values())
        # Without quotes every line break ends a row, so the body can be cut at any of them.
        in_pieces = text.find(b'"', start) < 0
        may_be_plain = in_pieces and not (self._expected.needs_names or layout.unused or has_text)
        while start < stop:
            end = (in_pieces and text.find(b"\n", start + PIECE_BYTES, stop) + 1) or stop
            self._meter.check()
            of_piece, of_batch = Scratch(self._meter), Scratch(self._meter)
            of_piece.charge(2 * (end - start), "a copy of the CSV")
            piece, table = text[start:end], None
            if may_be_plain and not self._cells.uses_commas:
                table = _plain_numbers(piece, layout.separator, layout.width, spec, of_batch)
                of_batch.release()
            if table is not None:
                columns = layout.columns[spec.name]
                is_whole = columns == list(range(layout.width))
                yield {spec.name: table if is_whole else table[:, columns]}
            else:
                if layout.padded and has_text:
                    piece = csv_rows.without_trailing_spaces(piece, layout.separator, self._meter)
                rows = csv_rows.read(piece, layout.separator, layout.padded, of_batch, line)
                for batch in csv_rows.in_batches(rows):
                    size = len(batch) * (layout.width + 2) * _BYTES_PER_CELL
                    of_batch.charge(min(size, _BATCH_BYTES), "converting the CSV's cells")
                    yield self._convert(batch)
                    of_batch.release()
            of_piece.release()
            start, line = end, line + piece.count(b"\n")

    def _convert(self, batch: list[Row]) -> Arrays:
        layout = self._layout
        _check_widths(batch, layout)
        for name, index in layout.kept.items():
            self._charge(kept := [cells[index] for _, cells in batch], f"column {name!r}")
            self.kept[name] += kept
        picked = {
            name: [cells[index] for _, cells in batch for index in columns]
            for name, columns in layout.columns.items()
        }
        for name, values in picked.items():
            if self._specs[name].dtype.kind != "string":
                self._cells.learn_decimal_mark(values)
            elif not self._parser:
                self._charge(set(values), f"input {name!r}")  # equal cells share one object
        if self._parser:
            lists = {name: self._feature(name, cells, batch) for name, cells in picked.items()}
            found = features.as_examples(
                lists,
                self._parser,
                self._expected.options,
                lambda row: f"CSV line {batch[row][0]}",
                self._meter,
            )
            return {name: array.reshape(-1, 1) for name, array in found.items()}
        return {name: self._table(name, cells, batch) for name, cells in picked.items()}

    def _charge(self, texts: Collection[str], what: str) -> None:
        self._meter.charge(sum(map(len, texts)) + len(texts) * footprint.OBJECT, what)

    def _table(self, name: str, cells: list[str], batch: list[Row]) -> Array:
        columns = self._layout.columns[name]
        try:
            return self._cells.convert(cells, self._specs[name].dtype).reshape(-1, len(columns))
        except BadCell as error:
            row, column = divmod(error.index, len(columns))
            what = "feature" if self._parser else "input"
            note = " (its whole row is empty)" * csv_rows.is_empty(batch[row][1])
            raise InvalidInput(
                f"CSV line {batch[row][0]}, column {columns[column] + 1} ({what} {name!r}): "
                f"{error}{note}"
            ) from None

    def _feature(self, name: str, cells: list[str], batch: list[Row]) -> list[Any]:
        """Return each row's values. Empty cells leave out an optional feature, or end a list."""
        feature = self._expected.signature.traits.features[name]
        width = len(self._layout.columns[name])
        absent = np.array([not cell for cell in cells]).reshape(-1, width)
        if feature.shape is not None:
            absent &= absent.all(axis=1, keepdims=True) & feature.is_optional
        cells = ["0" if gap else cell for cell, gap in zip(cells, absent.flat, strict=True)]
        table = self._table(name, cells, batch).tolist()
        return [
            [value for value, gap in zip(row, gaps, strict=True) if not gap] or None
            for row, gaps in zip(table, absent.tolist(), strict=True)
        ]


def _plain_numbers(
    piece: bytes, separator: str, width: int, spec: TensorSpec, meter: Meter | None = None
) -> Array | None:
    text, mark = piece.removesuffix(b"\n"), separator.encode()
    if b"\r" in text and text.count(b"\r") != text.count(b"\r\n") + text.endswith(b"\r"):
        return None  # a lone CR ends a row, but JSON would take it for a space
    if meter:
        meter.charge(len(text) * _PLAIN_COPIES, "reading the CSV's numbers")
    skeleton = text.translate(None, _NUMBER_CHARACTERS) + b"\n"
    count = len(skeleton) // width
    if skeleton != (mark * (width - 1) + b"\n") * count:
        return None
    text = text if mark == b"," else text.replace(mark, b",")
    numbers = read_numbers(b"[%b]" % text.replace(b"\n", b","), spec.dtype)
    if numbers is None or numbers.size != count * width:
        return None
    with np.errstate(over="ignore"):
        return numbers.astype(spec.dtype.numpy).reshape(count, width)


def _check_widths(batch: list[Row], layout: CsvLayout) -> None:
    needed = layout.width - layout.unused
    for line, cells in batch:
        if len(cells) != needed and (len(cells) < needed or not csv_rows.is_empty(cells[needed:])):
            raise InvalidInput(
                f"CSV line {line}, column {min(len(cells), needed) + 1}: "
                f"expected {needed} columns separated by {layout.separator!r}, got {len(cells)}"
            )


def _as_inputs(tables: Arrays, signature: Signature) -> Inputs:
    specs = signature.inputs
    arrays = {name: _shaped(table, specs[name], len(specs) > 1) for name, table in tables.items()}
    is_one_record = not any(array.ndim for array in arrays.values())
    return Inputs(arrays, is_table=True, is_one_record=is_one_record)


def _shaped(table: Array, spec: TensorSpec, by_name: bool) -> Array:
    if not by_name and table.shape[1] > 1 and len(spec.shape or ()) < 3:
        return table
    if spec.shape == () and table.size == 1:
        return table.reshape(())
    array = named.shaped(table, spec, by_name)
    if by_name or spec.shape is None or len(spec.shape) < 3 or array.ndim == len(spec.shape):
        return array
    # No row is an instance. A graph may well run on such a table, and give nonsense.
    as_one = (1, *table.shape, *(1,) * (len(spec.shape) - 3))
    if spec.fits(as_one):
        return table.reshape(as_one)
    if spec.shape[0] == -1 and spec.shape.count(-1) == 1:
        raise InvalidInput(
            f"input {spec}: expected rows of {named.row_width(spec)} values, or a table with "
            f"the shape of one instance; got {len(table)} rows of {table.shape[1]}"
        )
    return array
