"""Cut CSV text into rows of cells."""

import csv
import io
import re
from collections.abc import Iterator

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import InvalidInput, quoted

csv.field_size_limit(2**31 - 1)  # the body limit already applies
LINE_BREAK = re.compile(rb"\r\n|\r|\n")
_TAIL_BYTES = 4096
_CELLS_AT_ONCE = 50_000
_LONG = 64 * 1024  # characters: a longer row is charged for, and the deadline is checked this often
_BYTES_PER_CHARACTER, _BYTES_PER_CELL = 8, 128  # of a row, as it is cut and converted

Row = tuple[int, list[str]]  # the line on which a row ends, and its cells


def read(
    text: bytes, separator: str, padded: bool, meter: Meter, lines_before: int = 0
) -> Iterator[Row]:
    """Yield every row. A blank line is none, but a line of separators, or of just "", is one.

    Long rows are charged for, and the caller refunds them.
    """
    line = ""
    position = row_start = 0

    def lines() -> Iterator[str]:
        nonlocal line, position
        checked = 0
        for line in io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""):
            position += len(line)
            if position - checked > _LONG:
                meter.check()
                checked = position
            if position - row_start > _LONG:
                size = len(line) * _BYTES_PER_CHARACTER + line.count(separator) * _BYTES_PER_CELL
                meter.charge(size, "a long row of CSV")
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=padded, strict=True)
    last = 0
    try:
        for cells in reader:
            last, row_start = reader.line_num, position
            if len(cells) > 1 or not line.isspace():
                yield lines_before + last, cells
    except csv.Error as error:
        raise InvalidInput(
            f"CSV line {lines_before + last + 1}: a quoted cell must end with a quote "
            f"and then a separator ({error})"
        ) from None
    except UnicodeDecodeError:
        raise _not_utf8(text, lines_before) from None


def in_batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Count cells and not rows, since a row may be far wider than it should."""
    batch, cells = [], 0
    for row in rows:
        batch.append(row)
        if (cells := cells + len(row[1])) > _CELLS_AT_ONCE:
            yield batch
            batch.clear()  # or the caller would still hold it while the next is cut
            cells = 0
    if batch:
        yield batch


def is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def padding_start(text: bytes, separator: str, has_quotes: bool) -> int:
    """Find the rows of empty cells that spreadsheets leave at the end. `has_quotes` allows ""."""
    blank, end = b" \t\r\n" + separator.encode() + b'"' * has_quotes, len(text)
    while end:  # in steps, since stripping would copy the whole body
        start = max(end - _TAIL_BYTES, 0)
        if (end := start + len(text[start:end].rstrip(blank))) > start:
            break
    if not (line_end := LINE_BREAK.search(text, end)):
        return len(text)
    if text.count(b'"', line_end.end()) > 2 * text.count(b'""', line_end.end()):
        return padding_start(text, separator, False)  # that quote closes a cell
    return line_end.end()


def without_trailing_spaces(text: bytes, separator: str, meter: Meter) -> bytes:
    """Drop spaces at the ends of cells, outside quotes. The csv module drops only leading ones."""
    mark = re.escape(separator.encode())
    trailing = rb"(?<! ) +(?![^%b\r\n])" % mark
    if not re.search(rb" (?![^%b\r\n])" % mark, text):
        return text
    # re.sub would hold several objects for every quoted cell.
    stripped, view, end = io.BytesIO(), memoryview(text), 0
    quoted_cell = rb'(?<![^%b\r\n]) *("[^"]*(?:""[^"]*)*")' % mark
    for count, match in enumerate(re.finditer(b"%b|%b" % (quoted_cell, trailing), text)):
        if not count % _CELLS_AT_ONCE:
            meter.check()
        stripped.write(view[end : match.start()])
        stripped.write(match[1] or b"")
        end = match.end()
    stripped.write(view[end:])
    return stripped.getvalue()


def _not_utf8(text: bytes, lines_before: int) -> InvalidInput:
    position = 0
    try:
        text.decode()
    except UnicodeDecodeError as error:
        position = error.start
    line = lines_before + text.count(b"\n", 0, position) + 1
    return InvalidInput(
        f"CSV line {line}: expected UTF-8, got {quoted(text[position : position + 8])}; "
        "save the file as UTF-8, or name its encoding as in 'text/csv; charset=cp1252'"
    )
