"""CSV to arrays, a piece at a time.

JSON's readers take a piece of plain numbers, and pyarrow a regular piece of a long body. The csv
module reads any piece that they decline, and finds the line and column of every fault.
"""

import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sagemaker_tfs.budget import Meter, Scratch
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import arrow, charsets, counting, features, named
from sagemaker_tfs.formats.csv import columns as csv_columns
from sagemaker_tfs.formats.csv import detection
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.cells import BadCell, CellReader
from sagemaker_tfs.formats.csv.columns import Columns, Expected
from sagemaker_tfs.formats.csv.layout import COMMA, NO_SEPARATOR, POINT, Layout, LayoutQuery, choice
from sagemaker_tfs.formats.csv.rows import LINE_BREAK, Row, bad_row
from sagemaker_tfs.formats.interface import Body, Inputs, Lines
from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.formats.json.numbers import PIECE_BYTES, read_numbers
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.columns import Kept
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

_BYTES_PER_CELL, _BATCH_BYTES = 128, 16 << 20  # longer rows are charged for as they are cut
_PLAIN_COPIES = 20  # simdjson takes that many bytes for each one of a row of digits
# A body this long is decoded in a thread, so importing pyarrow does not hold up the loop.
_BULK_BYTES = 128 * 1024
_BULK_PIECE_BYTES, _BULK_COLUMNS = 256 * 1024, 512  # pyarrow has a price for each column of a piece
_BULK_COPIES, _BULK_BYTES_PER_CELL = 6, 32
_NUMBER_CHARACTERS = b"0123456789+-.eE \r"


def decode(body: Body, signature: Signature) -> Inputs:
    """The content type's parameters are `charset`, `header`, `decimal`, `piece` and `layout`."""
    parameters, options = body.parameters, body.options.table
    text = charsets.as_utf8(body.data, parameters.get("charset", "utf-8"), "CSV", body.meter)
    text = text.removeprefix(codecs.BOM_UTF8)
    view = _view(text, signature)
    has_features = view is not signature and bool(signature.traits.features)
    needs_names = (has_features and not named.only_feature(view)) or len(view.inputs) > 1
    has_parameters = bool(parameters) and parameters.keys() != {"charset"}
    if not (has_parameters or has_features or needs_names or options.columns or options.keep):
        (spec,) = view.inputs.values()
        if (plain := _one_plain_piece(text, spec, body.limits)) is not None:
            array = _shaped(plain, spec, by_name=False)
            return Inputs({spec.name: array}, is_table=True, is_one_record=not array.ndim)
    expected = Expected(view, options, needs_names)
    if choice(parameters, "piece", "true"):
        body = replace(body, is_piece=True)
    with Scratch(body.meter) as scratch:
        layout, columns = _plan(text, expected, body, scratch)
    start, end = csv_rows.line_start(text, layout.skipped_lines), len(text)
    # A piece's last rows are not the file's last, so empty ones are records.
    if not ("layout" in parameters or (body.is_piece and expected.takes_empty_rows)):
        end = csv_rows.padding_start(text, layout.separator, layout.padded)
    parser = signature if has_features else None
    converter = _Converter(layout, columns, expected, parser, body)
    most_rows = min(counting.line_breaks(text), len(text) // layout.width) + 1
    tables = _filled(converter.batches(text, start, end), most_rows, body)
    if not tables:
        last = text[csv_rows.line_start(text, layout.skipped_lines - 1) : start].rstrip()
        shown = quoted(last.decode(errors="replace"))
        reason = f"expected rows of data, got only what looks like a header: {shown}"
        raise bad_row(layout.skipped_lines, reason, 1)
    inputs = _as_inputs(tables, signature if has_features else view)
    inputs.lines = Lines(layout.skipped_lines, layout.has_header, layout.separator)
    inputs.kept = {name: Kept.of(cells) for name, cells in converter.kept.items()}
    if inputs.kept or has_features:
        inputs.form = "rows"
    return inputs


def _plan(text: bytes, expected: Expected, body: Body, meter: Meter) -> tuple[Layout, Columns]:
    """Take the layout from the content type, or else from the text."""
    parameters = body.parameters
    is_query = choice(parameters, "query", "layout") is not None
    if is_query and not text:
        raise LayoutQuery(Layout(), None, body.is_piece)
    layout = Layout.declared(parameters)
    is_of_job = body.is_piece and not (is_query or layout)  # nothing is known of its file
    if layout is None:
        declared = choice(parameters, "header", "present", "absent")
        decimal = choice(parameters, "decimal", POINT, COMMA)
        layout = detection.detect(text, expected, declared, decimal, is_of_job, meter)
    elif layout.width > len(text) + 1:
        reason = f"expected {layout.width} columns, got only {quoted(text)}"
        raise bad_row(counting.line_breaks(text.rstrip()) + 1, reason)
    header = None
    if layout.has_header:
        above = text[: csv_rows.line_start(text, layout.skipped_lines)]
        for row in csv_rows.read(above, layout.separator, layout.padded, meter):
            header = row
    columns = csv_columns.assign(header, layout.width, expected)
    if header and is_of_job:
        csv_columns.check_later_pieces(header, columns, layout.width, expected)
    if layout.decimal is None:
        layout = detection.find_decimal(text, layout, columns, expected, is_of_job, meter)
    if is_query:
        names = None
        if header and csv_columns.needs_header(columns, layout.width, expected):
            names = [name.strip() for name in header[1][: layout.width]]
        raise LayoutQuery(layout, names, body.is_piece)
    return layout, columns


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
    if table is None:
        return None
    if len(table) > 1 and not table[0, 0] and (table[0] == np.arange(table.shape[1])).all():
        return None  # the first row may be pandas' default header
    if table.size > limits.tensor_elements:
        dtypes.element_count(f"input {spec.name!r}", table.shape, limits.tensor_elements)
    return table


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
        self,
        layout: Layout,
        columns: Columns,
        expected: Expected,
        parser: Signature | None,
        body: Body,
    ) -> None:
        """`parser` is the signature, if the columns are features of its tf.Examples."""
        self._layout, self._expected, self._parser = layout, expected, parser
        self._columns, self._meter = columns, body.meter
        is_long = len(body.data) > _BULK_BYTES and layout.width <= _BULK_COLUMNS
        self._uses_pyarrow = is_long and not parser and arrow.is_installed()
        self._specs = expected.signature.inputs
        self._cells = CellReader(layout.decimal, expected.options.missing)
        self.kept: dict[str, list[str]] = {name: [] for name in columns.kept}

    def batches(self, text: bytes, start: int, stop: int) -> Iterator[Arrays]:
        layout, line = self._layout, self._layout.skipped_lines
        has_text = self.kept or any(s.dtype.kind == "string" for s in self._specs.values())
        is_numeric = layout.decimal == POINT and len(self._specs) == 1
        may_be_plain = is_numeric and not (has_text or self._parser)
        size = _BULK_PIECE_BYTES if self._uses_pyarrow and not may_be_plain else PIECE_BYTES
        while start < stop:
            self._meter.check()
            end = self._piece_end(text, start, stop, size)
            of_piece, of_batch = Scratch(self._meter), Scratch(self._meter)
            of_piece.charge(2 * (end - start), "a copy of the CSV")
            piece = text[start:end]
            tables = self._plain(piece, of_batch) if may_be_plain else None
            of_batch.release()
            if not tables and self._uses_pyarrow and len(piece) <= 4 * size:
                tables = self._in_bulk(piece, of_batch)
                of_batch.release()
            if tables:
                yield tables
            else:
                if layout.padded and has_text:
                    piece = csv_rows.without_trailing_spaces(piece, layout.separator, self._meter)
                rows = csv_rows.read(piece, layout.separator, layout.padded, of_batch, line)
                for batch in csv_rows.in_batches(rows):
                    cells = len(batch) * (layout.width + 2)
                    charge = min(cells * _BYTES_PER_CELL, _BATCH_BYTES)
                    of_batch.charge(charge, "converting the CSV's cells")
                    yield self._convert(batch)
                    of_batch.release()
            of_piece.release()
            start, line = end, line + counting.line_breaks(piece)

    def _piece_end(self, text: bytes, start: int, stop: int, size: int) -> int:
        """After an irregular quote, only the csv module can tell which line breaks end rows."""
        end = csv_rows.piece_end(text, start, stop, size)
        if end == stop or text.find(b'"', start, end) < 0:
            return end
        is_short = end - start <= 4 * size
        if is_short and csv_rows.quoted_edges(text[start:end], self._layout.separator) is not None:
            return end
        return stop

    def _plain(self, piece: bytes, meter: Meter) -> Arrays | None:
        layout, spec = self._layout, self._expected.spec
        if b'"' in piece:
            return None
        if (table := _plain_numbers(piece, layout.separator, layout.width, spec, meter)) is None:
            return None
        columns = self._columns.inputs[spec.name]
        return {spec.name: table if columns == list(range(layout.width)) else table[:, columns]}

    def _in_bulk(self, piece: bytes, meter: Meter) -> Arrays | None:
        from sagemaker_tfs.formats.csv import bulk

        layout, (inputs, kept) = self._layout, self._columns
        cells = (counting.line_breaks(piece) + 1) * layout.width
        size = len(piece) * _BULK_COPIES + min(cells, len(piece)) * _BULK_BYTES_PER_CELL
        meter.charge(size, "converting the CSV's cells")
        if not (columns := bulk.cut(piece, layout, set(kept.values()).union(*inputs.values()))):
            return None
        tables = {}
        for name, indexes in inputs.items():
            dtype = self._specs[name].dtype
            try:
                tables[name] = bulk.convert([columns[i] for i in indexes], dtype, self._cells)
            except BadCell:
                return None
            if dtype.kind == "string":
                self._charge(set(tables[name].ravel().tolist()), f"input {name!r}")
        for name, index in kept.items():
            self._charge(texts := columns[index].to_pylist(), f"column {name!r}")
            self.kept[name] += texts
        return tables

    def _convert(self, batch: list[Row]) -> Arrays:
        _check_widths(batch, self._layout)
        for name, index in self._columns.kept.items():
            self._charge(kept := [cells[index] for _, cells in batch], f"column {name!r}")
            self.kept[name] += kept
        picked = {
            name: [cells[index] for _, cells in batch for index in columns]
            for name, columns in self._columns.inputs.items()
        }
        for name, values in picked.items():
            if self._specs[name].dtype.kind == "string" and not self._parser:
                self._charge(set(values), f"input {name!r}")  # equal cells share one object
        if self._parser:
            lists = {name: self._feature(name, cells, batch) for name, cells in picked.items()}
            found = features.as_examples(
                lists,
                self._parser,
                self._expected.options,
                lambda row, reason, subject: bad_row(batch[row][0], reason, subject=subject),
                self._meter,
            )
            return {name: array.reshape(-1, 1) for name, array in found.items()}
        return {name: self._table(name, cells, batch) for name, cells in picked.items()}

    def _charge(self, texts: Collection[str | bytes], what: str) -> None:
        self._meter.charge(sum(map(len, texts)) + len(texts) * footprint.OBJECT, what)

    def _table(self, name: str, cells: list[str], batch: list[Row]) -> Array:
        columns = self._columns.inputs[name]
        try:
            return self._cells.convert(cells, self._specs[name].dtype).reshape(-1, len(columns))
        except BadCell as error:
            row, column = divmod(error.index, len(columns))
            (line, given), what = batch[row], "feature" if self._parser else "input"
            reason = f"{error} (its whole row is empty)" if csv_rows.is_empty(given) else str(error)
            raise bad_row(line, reason, columns[column] + 1, f"{what} {name!r}") from None

    def _feature(self, name: str, cells: list[str], batch: list[Row]) -> list[Any]:
        """Return each row's values. Empty cells leave out an optional feature, or end a list."""
        feature = self._expected.signature.traits.features[name]
        width = len(self._columns.inputs[name])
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
    text, kind = b"[%b]" % text.replace(b"\n", b","), spec.dtype.numpy
    if spec.dtype.name == "float32":  # The C reader writes the commonest type with no cast.
        table = np.empty((count, width), kind)
        if compiled.read_into(table, kind.kind, text, 0, len(text)):
            return table
    numbers = read_numbers(text, spec.dtype)
    if numbers is None or numbers.size != count * width:
        return None
    with np.errstate(over="ignore"):
        return numbers.astype(kind).reshape(count, width)


def _check_widths(batch: list[Row], layout: Layout) -> None:
    width = layout.width
    for line, cells in batch:
        if len(cells) != width and (len(cells) < width or not csv_rows.is_empty(cells[width:])):
            reason = f"expected {width} columns separated by {layout.separator!r}, got {len(cells)}"
            if layout.separator == NO_SEPARATOR:
                reason = "a text that holds the control character U+001F must be in quotes"
            raise bad_row(line, reason, min(len(cells), width) + 1)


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
