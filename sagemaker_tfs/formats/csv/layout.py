"""A CSV body's form: where its data starts, and which input each column feeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.csv import header as csv_header
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.header import Expected
from sagemaker_tfs.formats.csv.rows import Row

_SEPARATOR_LINE = re.compile(rb'"?sep=([,;\t|])"?\r?\n', re.IGNORECASE)


@dataclass
class CsvLayout:
    separator: str
    skipped_lines: int = 0  # lines before the data
    width: int = 0
    columns: named.Positions = field(default_factory=dict)
    kept: Mapping[str, int] = field(default_factory=dict)
    unused: int = 0  # columns left by trailing separators, which must be empty
    padded: bool = False  # spaces round the cells are layout, not text
    has_header: bool = False


def detect(
    text: bytes, expected: Expected, header: str | None, is_piece: bool, meter: Meter
) -> CsvLayout:
    """`header` is the content type's parameter: present, absent or None."""
    if declared := _SEPARATOR_LINE.match(text):
        layout = CsvLayout(declared[1].decode(), skipped_lines=1)
    else:
        layout = CsvLayout(csv_header.find_separator(text, expected, meter))
    layout.padded = not expected.is_text
    head = csv_header.first_rows(text, layout.separator, layout.padded, meter)
    if not (head := [row for row in head if row[0] > layout.skipped_lines]):
        raise InvalidInput("expected CSV rows, got an empty body")
    options = expected.options
    index = None if header == "absent" else csv_header.by_names(head, expected)
    if index is not None:
        _map_header(layout, head[index], expected, is_piece)
    elif options.columns and header != "present":
        _map_by_name(layout, options.columns, expected)
    elif expected.needs_names or options.columns or options.keep:
        raise _no_header(head, expected, is_piece)
    else:
        if header != "absent" and not expected.is_text:
            index = csv_header.before_numbers(head)
        if header == "present" and index is None:
            index = 0
        _map_in_order(layout, head, index, expected)
    if index is not None and csv_header.is_title(head[index][1], layout.width - layout.unused):
        _refuse_spacer(text, layout, head[index][0], meter)
    if index is not None:
        layout.skipped_lines, layout.has_header = head[index][0], True
    if index is not None or options.columns:
        layout.padded |= layout.width > 1
    return layout


def _refuse_spacer(text: bytes, layout: CsvLayout, title_line: int, meter: Meter) -> None:
    rows = csv_rows.read(text, layout.separator, layout.padded, meter)
    line, cells = next((row for row in rows if row[0] > title_line), (0, ["none"]))
    if csv_rows.is_empty(cells):
        raise InvalidInput(
            f"CSV line {line}: a row of empty cells under a title may be a gap or a record; "
            "add a header row, or remove the title"
        )


def _map_header(layout: CsvLayout, header: Row, expected: Expected, is_piece: bool) -> None:
    line, cells = header
    declared = expected.options.columns
    given = [named.key(cell) for cell in cells]
    is_declared = given[: len(declared)] == list(map(named.key, declared))
    if is_piece and declared and not (is_declared and not any(given[len(declared) :])):
        raise InvalidInput(
            f"CSV line {line}: expected the header to be the columns of serving.toml in their "
            f"order, {quoted(list(declared))}, since the file's later pieces have no header and "
            f"are read by those; got {quoted(cells)}"
        )
    try:
        _map_by_name(layout, [cell.strip() for cell in cells], expected)
    except named.NamedTwice as error:
        raise InvalidInput(f"CSV line {line}, column {error.index + 1}: {error}") from None
    except InvalidInput as error:
        raise InvalidInput(f"CSV line {line}: {error}") from None


def _map_by_name(layout: CsvLayout, names: Sequence[str], expected: Expected) -> None:
    signature, options = expected.signature, expected.options
    layout.width, layout.kept = len(names), named.kept_columns(names, options)
    layout.columns = named.match(names, signature, options, is_ordered=True)
    while layout.unused < len(names) - 1 and not names[-1 - layout.unused]:
        layout.unused += 1


def _no_header(head: list[Row], expected: Expected, is_piece: bool) -> InvalidInput:
    signature, options = expected.signature, expected.options
    if expected.needs_names:
        line, cells = max(head, key=lambda row: len(named.positions(row[1], signature)))
        what = "features" if signature.traits.features else "inputs"
        wanted = f"the {what} {listed(signature.inputs)}, since they have no order"
        required = signature.inputs.keys() - signature.optional_inputs or signature.inputs.keys()
        missing = required - named.positions(cells, signature).keys()
    else:
        (line, cells), names = head[0], options.columns or options.keep
        wanted = f"the columns {listed(names)} of serving.toml"
        missing = {name for name in names if named.key(name) not in map(named.key, cells)}
    cause = "Batch Transform gives the header to a file's first piece only. " * is_piece
    remedy = f". {cause}For CSV with no header, set `[table] columns` in serving.toml"
    return InvalidInput(
        f"CSV line {line}: expected a header row that names {wanted}; "
        f"{listed(missing)} not found in {quoted(cells)}{remedy * (not options.columns)}"
    )


def _map_in_order(
    layout: CsvLayout, head: list[Row], header: int | None, expected: Expected
) -> None:
    spec = expected.spec
    data = head if header is None else head[header + 1 :]
    cells = head[header or 0][1]
    names = None if header is None else cells
    count = sum(not named.is_row_index(name) for name in names or ())
    numbered = named.positions(names or (), expected.signature).get(spec.name, ())
    if names and 1 < len(numbered) < count and len(numbered) == named.row_width(spec):
        _map_by_name(layout, names, expected)
        return
    if data and names and (len(names) == 1 or not data[0][1][-1].strip()):
        cells = data[0][1]  # a title, or a header without the rows' trailing separator
        if len(names) == 1 and len(cells) == 2 and (spec.shape or (1,))[-1] != 2:
            cells = names  # more likely decimal commas than two columns
    layout.width = end = len(cells)
    wanted = (spec.shape or (0,))[-1]
    # pandas and R write the row index under an empty name.
    has_index = names is not None and end > 1 and named.key(names[0]) in ("", "unnamed_0")
    if spec.dtype.kind != "string":
        # An empty cell that the header names, or that the model needs, is a missing value.
        named_width = max((i + 1 for i, name in enumerate(names or ()) if name.strip()), default=0)
        needed = max(wanted, named_width, 1)
        if (width := named.row_width(spec)) and width <= end:
            needed = max(needed, width)
        elif expected.options.missing is not None and names is None:
            needed = end
        while end > needed and not cells[end - 1].strip():
            end -= 1
    start = int(has_index and end != wanted)
    layout.columns = {spec.name: list(range(start, end))}
    layout.unused = layout.width - end
