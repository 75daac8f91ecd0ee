"""Work out a CSV file's layout, from its text and from what the model expects."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from sagemaker_tfs.budget import UNMETERED, Meter, Scratch
from sagemaker_tfs.errors import BadRecord, InvalidInput, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.cells import means_missing, shown_mark
from sagemaker_tfs.formats.csv.columns import Columns, Expected
from sagemaker_tfs.formats.csv.layout import COMMA, NO_SEPARATOR, POINT, Layout
from sagemaker_tfs.formats.csv.rows import Row, bad_row
from sagemaker_tfs.formats.options import TableOptions
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

HEAD_ROWS = 12
_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(rb'"?sep=([,;\t|])"?(\r|\n)', re.IGNORECASE)
_COMMA_IN_NUMBER = re.compile(rb",[0-9]")
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)|true|false")
_NAME = re.compile(r"[\W_]*[^\W\d_]")
_SHORT_NAME = re.compile(r"(?=.{1,40}$)[^\W\d][\w./()%-]*( [\w./()%-]+){0,3}(?<!\.)")
_WORDS = re.compile(r"[^\W\d][\w ]*")
_PUNCTUATED = re.compile(r"^\W|\W$")
# Words that stand where a value should, although `[table] missing` does not replace them.
_NO_VALUE = re.compile(r"#(value|div/0|ref|num|null|name)[!?]|unknown|undefined|nat|n\.?d\.?")
_ANY_NUMBERS = Expected(
    Signature("", "", {"": TensorSpec("", dtypes.BY_NAME["float64"], None)}, {}),
    TableOptions(),
    needs_names=False,
)


def detect(
    text: bytes,
    expected: Expected,
    header: str | None,
    decimal: str | None,
    is_piece: bool,
    meter: Meter,
) -> Layout:
    """Decide all but the decimal mark. `header` and `decimal` are what the content type says."""
    declared = _SEPARATOR_LINE.match(text)
    separator = find_separator(text, expected, meter)
    if separator == "," and decimal == COMMA and not declared and b'"' not in text:
        separator = ";"  # the commas are inside the numbers of a lone column
    skipped, padded, options = int(bool(declared)), not expected.is_text, expected.options
    if not declared and _holds_one_text(text, separator, expected, header, meter):
        separator = NO_SEPARATOR
    try:
        head = [row for row in _first_rows(text, separator, padded, meter) if row[0] > skipped]
    except BadRecord:
        if separator == NO_SEPARATOR and not header:  # the quotes may be those of a table's cells
            _refuse_table_as_texts(text, expected.spec, meter)
        raise
    if not head:
        raise InvalidInput("expected CSV rows, got an empty body")
    index = _find_header(head, expected, header, is_piece)
    if separator == NO_SEPARATOR and index is None and not header and len(head) > 1:
        _refuse_table_as_texts(text, expected.spec, meter)
    if index is None:
        # Every piece of a job has the file's ids, so a shorter row there is a bad one.
        columns = options.columns if is_piece else expected.declared_columns(len(head[0][1]))
        width = len(columns) or _width_in_order([], head, expected)
        if options.keep and not columns and width != named.row_width(expected.spec):
            raise _no_header(head, expected, is_piece)
    else:
        skipped, names = head[index]
        if is_piece and options.columns:
            _check_order(head[index], options)
        if expected.reads_by_name(names):
            width = _named_width(names)
        else:
            width = _width_in_order(names, head[index + 1 :], expected)
    if separator == NO_SEPARATOR:
        width = 1
    if width > 1 and (index is not None or options.columns):
        padded = True
    return Layout(separator, width, skipped, index is not None, padded, decimal)


def find_decimal(
    text: bytes, layout: Layout, columns: Columns, expected: Expected, is_piece: bool, meter: Meter
) -> Layout:
    """Add the decimal mark. Any row may show it, so that the body's length makes no difference."""
    specs = expected.signature.inputs
    numeric = [
        index
        for name, indexes in columns.inputs.items()
        if specs[name].dtype.kind != "string"
        for index in indexes
    ]
    has_commas = layout.separator != "," and _COMMA_IN_NUMBER.search(text) is not None
    # Semicolons often go with decimal commas, which only another piece of the file may show.
    is_in_doubt = is_piece and layout.separator == ";" and b"." in text
    found = None
    if numeric and (has_commas or is_in_doubt):
        with suppress(BadRecord):  # converting the rows reports it, after any earlier fault
            cells = (
                row[index]
                for line, row in csv_rows.read(text, layout.separator, layout.padded, meter)
                if line > layout.skipped_lines and len(row) >= layout.width
                for index in numeric
            )
            found = shown_mark(cells, has_commas)
    return replace(layout, decimal=found or (None if is_in_doubt else POINT))


def _first_rows(text: bytes, separator: str, padded: bool, meter: Meter) -> list[Row]:
    """Leave out rows of empty cells, which show nothing of the layout, unless they are all."""
    rows = list(islice(csv_rows.read(text, separator, padded, meter), HEAD_ROWS))
    if any(csv_rows.is_empty(cells) for _, cells in rows):
        filled = (
            r for r in csv_rows.read(text, separator, padded, meter) if not csv_rows.is_empty(r[1])
        )
        return list(islice(filled, HEAD_ROWS)) or rows
    return rows


def find_separator(text: bytes, expected: Expected = _ANY_NUMBERS, meter: Meter = UNMETERED) -> str:
    """Pick the separator that best explains the first rows, unless Excel's first line names it."""
    if declared := _SEPARATOR_LINE.match(text):
        return declared[1].decode()
    declared_width = len(expected.options.columns) or (expected.spec.shape or (0,))[-1]
    scratch = Scratch(meter)

    def score(separator: str) -> tuple[bool, int]:
        scratch.release()
        if text.find(separator.encode(), 0, 1 << 20) < 0:
            return False, 0
        try:
            head = _first_rows(text, separator, padded=True, meter=scratch)
        except InvalidInput:  # A header that shows this separator makes the bad quote an error.
            first = csv_rows.LINE_BREAK.split(text[:4096], 1)[0].decode(errors="replace")
            names = [name.strip('" ') for name in first.split(separator)]
            return len(names) > 1 and _by_names([(1, names)], expected) is not None, -1
        index = _by_names(head, expected)
        has_names = index is not None and len(head[index][1]) > 1
        widths = {len(cells) for _, cells in head}
        is_declared = declared_width > 1 and widths == {declared_width}
        if expected.is_text:  # text may hold any of them, so only names and shapes are evidence
            return has_names, int(is_declared)
        split = [cells for _, cells in head if len(cells) > 1]
        # Whole rows count, so that decimal commas do not outvote semicolons.
        numeric = sum(all(_is_number(c) or not c.strip() for c in cells) for cells in split)
        is_known = has_names or (is_declared and bool(expected.options.columns))
        return is_known, numeric * HEAD_ROWS + len(split)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    scratch.release()
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > (False, 0) else ","


def _holds_one_text(
    text: bytes, separator: str, expected: Expected, header: str | None, meter: Meter
) -> bool:
    """For one string in each row, a line is one text, unless columns have been named."""
    if not expected.takes_one_text:
        return False
    if header != "absent":
        with suppress(BadRecord):  # a quote that these separators do not close is part of a text
            head = list(islice(csv_rows.read(text, separator, False, meter), 1))
            if head and (header == "present" or _by_names(head, expected) is not None):
                return len(head[0][1]) == 1
    return True


def _find_header(
    head: list[Row], expected: Expected, header: str | None, is_piece: bool
) -> int | None:
    options = expected.options
    if header != "absent" and (index := _by_names(head, expected)) is not None:
        return index
    has_columns = bool(options.columns) and header != "present"
    if not has_columns and (expected.needs_names or options.columns or (options.keep and is_piece)):
        raise _no_header(head, expected, is_piece)
    if header == "absent" or expected.is_text:
        return 0 if header == "present" else None
    if header == "present":
        return _before_numbers(head) or 0
    index = None if has_columns else _before_numbers(head)
    if index is None:
        _refuse_default_header(head, expected)
    elif _filled(cells := head[index][1]) == 1 and (len(cells) != 2 or cells[0].strip()):
        raise bad_row(
            head[index][0],
            f"{quoted(''.join(cells))} could be a header or a bad record. If it is a header, send "
            f"'text/csv; header=present', or name it after the input, {expected.spec.name!r}, "
            "or in `[table] columns` of serving.toml",
        )
    return index


def _refuse_default_header(head: list[Row], expected: Expected) -> None:
    """pandas numbers the columns of an unnamed frame, and gives its index an empty name."""
    (line, cells), *data = head
    names = [cell.strip() for cell in cells]
    if len(names) > 1 and not names[0]:
        del names[0]
    if not data or any(name != str(number) for number, name in enumerate(names)):
        return
    # A short count is a common record, above all of ids. It is in doubt only above a column of
    # floats, every value of which pandas writes as a decimal.
    takes_floats = any(spec.dtype.kind == "float" for spec in expected.signature.inputs.values())
    is_long = len(names) >= (3 if takes_floats else 4)
    below = data if len(names) == 1 else data[:1]
    if is_long or all(any(map(_is_decimal, row)) for _, row in below):
        raise bad_row(
            line,
            f"{quoted(','.join(cells))} could be pandas' default header or a record; "
            "send 'text/csv; header=present' or 'text/csv; header=absent'",
        )


def _refuse_table_as_texts(text: bytes, spec: TensorSpec, meter: Meter) -> None:
    """Look for a header under a title, or for one that does not name the input."""
    separators = [mark for mark in _SEPARATORS if mark.encode() in text]
    if spec.name.encode() in text:
        separators.insert(0, NO_SEPARATOR)
    for separator in separators:
        head = []
        with suppress(BadRecord), Scratch(meter) as scratch:
            head = _first_rows(text, separator, False, scratch)
        for index, (line, cells) in enumerate(head[:-1]):
            below = [row for _, row in head[index + 1 :]]
            if any(len(row) != len(cells) for row in below):
                continue
            if spec.name in cells or (not index and _looks_like_header(cells, below)):
                raise bad_row(
                    line,
                    f"{quoted(cells)} could be a table's header or a text. For a table, start with "
                    f"a header that names the input, {spec.name!r}, or set `[table] columns` in "
                    "serving.toml; if every line is a text, send 'text/csv; header=absent'",
                )


def _looks_like_header(cells: list[str], below: list[list[str]]) -> bool:
    """Prose has a space after each comma, and so its parts match neither pattern."""
    names = list(filter(None, cells))
    if len(names) > 1 and all(map(_SHORT_NAME.fullmatch, names)):
        return True
    has_numbers = any(all(map(_is_number, column)) for column in zip(*below, strict=True))
    return len(cells) > 1 and has_numbers and all(map(_WORDS.fullmatch, names))


def _check_order(header: Row, options: TableOptions) -> None:
    (line, cells), declared = header, options.columns
    if list(map(named.key, cells[: _named_width(cells)])) != list(map(named.key, declared)):
        raise bad_row(
            line,
            "expected the header to be the columns of serving.toml in their order, "
            f"{quoted(list(declared))}, since the file's later pieces have no header and "
            f"are read by those; got {quoted(cells)}",
        )


def _no_header(head: list[Row], expected: Expected, is_piece: bool) -> BadRecord:
    signature, options = expected.signature, expected.options
    if expected.needs_names:
        line, cells = max(head, key=lambda row: len(named.positions(row[1], signature)))
        what = "features" if signature.traits.features else "inputs"
        required = signature.inputs.keys() - signature.optional_inputs or signature.inputs.keys()
        missing = required - named.positions(cells, signature).keys()
    else:
        (line, cells), names = head[0], options.columns or options.keep
        what = "columns of serving.toml"
        missing = {name for name in names if named.key(name) not in map(named.key, cells)}
    reason = f"expected a header row that names {listed(missing)}, among the {what}"
    if not options.columns:
        reason += "; for CSV with no header, set `[table] columns` in serving.toml"
        if is_piece:
            reason += ", since Batch Transform gives the header to a file's first piece only"
    return bad_row(line, f"{reason}. Got {quoted(cells)}")


def _named_width(names: list[str]) -> int:
    return max((number for number, name in enumerate(names, 1) if name.strip()), default=1)


def _width_in_order(names: list[str], data: list[Row], expected: Expected) -> int:
    """Count the columns, leaving out those that trailing separators add."""
    spec, cells = expected.spec, names or data[0][1]
    wanted = (spec.shape or (0,))[-1]
    if data and names and (len(names) == 1 or not data[0][1][-1].strip()):
        cells = data[0][1]  # the header is a title, or lacks the rows' trailing separator
        if len(names) == 1 and len(cells) == 2 and wanted != 2:
            cells = names  # decimal commas are more likely than two columns
    end = len(cells)
    if spec.dtype.kind != "string":
        # An empty cell that the header names, or that the model needs, is a missing value.
        needed = max(wanted, _named_width(names))
        if (width := named.row_width(spec)) and width <= end:
            needed = max(needed, width)
        elif expected.options.missing is not None and not names:
            needed = end
        while end > needed and not cells[end - 1].strip():
            end -= 1
    return end


def _by_names(head: list[Row], expected: Expected) -> int | None:
    """Find the row that names the model's inputs, or the columns of its serving.toml."""
    if expected.takes_one_text:
        head = [(line, _without_sentences(cells, expected)) for line, cells in head]
    declared = {named.key(name) for name in expected.options.columns or expected.options.keep}
    for index, (_, cells) in enumerate(head if declared else ()):
        if 2 * len(declared.intersection(map(named.key, cells))) > len(declared):
            # Only titles may stand above it. A row as full as this one is a record.
            return None if any(_filled(c) >= _filled(cells) for _, c in head[:index]) else index
    signature = expected.signature
    if expected.needs_names or expected.spec.name in signature.traits.features:
        found = [named.positions(cells, signature).keys() for _, cells in head]
        best = max(range(len(head)), key=lambda index: len(found[index]), default=None)
        required = signature.inputs.keys() - signature.optional_inputs
        return best if best is not None and found[best] and found[best] >= required else None
    if not head or not named.takes_one_column(expected.spec, len(head[-1][1])):
        return None
    for index, (_, cells) in enumerate(head[:1] if expected.is_text else head):
        if named.positions(cells, signature, elements=False):
            return index
        if any(map(_is_number, cells)):
            break
    return None


def _without_sentences(cells: list[str], expected: Expected) -> list[str]:
    """Names match whatever their punctuation, but "Text!" is a text and not the input's name."""
    names = {name.casefold() for name in (expected.spec.name, *expected.options.columns)}
    texts = (cell.strip().casefold() for cell in cells)
    return ["" if _PUNCTUATED.search(text) and text not in names else text for text in texts]


def _before_numbers(head: list[Row]) -> int | None:
    """Find a row of names before the first number. Rows above it must look like titles."""
    count = next((i for i, (_, cells) in enumerate(head) if not _are_names(cells)), len(head))
    if count == 0:
        return None
    filled = [_filled(cells) for _, cells in head[:count]]
    if max(filled) == 1 and count < len(head) and len(head[count][1]) > 1:
        return count - 1  # all of those rows are titles
    # A second row as full as the header is data gone wrong, and is reported as such.
    return filled.index(max(filled))


def _are_names(cells: list[str]) -> bool:
    """A row that mostly says "no value", in whatever words, is data."""
    words = [cell for cell in map(str.strip, cells) if cell]
    if any(map(_is_number, words)) or (len(words) > 1 and len(set(words)) == 1):
        return False
    # "Na" is sodium.
    gaps = {w for w in words if w != "Na" and (means_missing(w) or _NO_VALUE.fullmatch(w.lower()))}
    names = sum(bool(_NAME.match(word)) for word in words if word not in gaps)
    return names > sum(word in gaps for word in words)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_decimal(cell: str) -> bool:
    return _is_number(cell) and not cell.strip().lstrip("-+").isdigit()


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip().lower()) is not None
