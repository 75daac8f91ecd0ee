"""Cut CSV text into rows of cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

import numpy as np

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import BadRecord, quoted
from sagemaker_tfs.formats import counting
from sagemaker_tfs.formats.csv.layout import NO_SEPARATOR

csv.field_size_limit(2**31 - 1)  # the body limit already applies
LINE_BREAK = re.compile(rb"\r\n|\r|\n")
_TAIL_BYTES = 4096
_CELLS_AT_ONCE = 50_000
_LONG = 64 * 1024  # characters: a longer row is charged for, and the deadline is checked this often
_BYTES_PER_CHARACTER, _BYTES_PER_CELL = 8, 128  # of a row, as it is cut and converted

Row = tuple[int, list[str]]  # the line on which a row ends, and its cells


def bad_row(
    line: int, reason: str, column: int | None = None, subject: str | None = None
) -> BadRecord:
    return BadRecord(reason, line=line, column=column, subject=subject, noun="CSV line")


def cut(
    lines: Iterable[str], separator: str, padded: bool, lines_before: int = 0, strict: bool = True
) -> Iterator[Row]:
    """Yield every row, reading no line ahead of it.

    A blank line is no row, but a line of separators, or of just "", is one.
    """
    line = ""

    def remembered() -> Iterator[str]:
        nonlocal line
        for line in lines:  # noqa: UP028
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=padded, strict=strict)
    last = lines_before
    try:
        for cells in reader:
            last = lines_before + reader.line_num
            if len(cells) > 1 or line.strip(" \t\r\n"):
                yield last, cells
    except csv.Error as error:
        reason = f"a quoted cell must end with a quote and then a separator ({error})"
        if separator == NO_SEPARATOR:
            reason = (
                "a line that starts with a quote must end with one; put the whole text in "
                'quotes, and write each quote inside it as ""'
            )
        raise bad_row(last + 1, reason) from None


def read(
    text: bytes, separator: str, padded: bool, meter: Meter, lines_before: int = 0
) -> Iterator[Row]:
    """Cut a body. Long rows are charged for, and the caller refunds them."""
    position = row_start = 0

    def lines() -> Iterator[str]:
        nonlocal position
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

    try:
        for row in cut(lines(), separator, padded, lines_before):
            row_start = position
            yield row
    except UnicodeDecodeError:
        raise _not_utf8(text, lines_before) from None


def line_start(text: bytes, lines_before: int) -> int:
    start = 0
    for _ in range(lines_before):
        if not (match := LINE_BREAK.search(text, start)):
            return len(text)
        start = match.end()
    return start


def piece_end(text: bytes, start: int, stop: int, size: int) -> int:
    """Find a line's end that is `size` bytes on, and has an even number of quotes before it."""
    end = text.find(b"\n", start + size, stop) + 1 or stop
    quotes = counting.count(text, b'"', start, end)
    while quotes % 2 and end < min(stop, start + 2 * size):
        start_of_line, end = end, text.find(b"\n", end, stop) + 1 or stop
        quotes += text.count(b'"', start_of_line, end)
    return end


def quoted_edges(piece: bytes, separator: str) -> bytes | None:
    """Return the first and the last byte of each quoted cell, or None if a quote is irregular.

    A regular quote opens a cell, closes one, or is doubled inside one. All readers agree on those.
    """
    text = np.frombuffer(b"\n%b\n" % piece, np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    opening, closing = quotes[::2], quotes[1::2]
    outside = np.concatenate([text[opening - 1], text[closing + 1]])
    if len(quotes) % 2 or outside.tobytes().translate(None, b'"\r\n' + separator.encode()):
        return None
    inside = np.concatenate([text[opening + 1], text[closing - 1]])
    return bytes(inside[outside != ord('"')].data)


def in_batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Count cells and not rows, since a row may be far wider than it should."""
    batch, cells = [], 0
    for row in rows:
        batch.append(row)
        if (cells := cells + len(row[1])) > _CELLS_AT_ONCE:
            yield batch
            batch.clear()  # the caller would otherwise hold these rows while the next are cut
            cells = 0
    if batch:
        yield batch


def is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def padding_start(text: bytes, separator: str, has_quotes: bool) -> int:
    """Find the rows of empty cells that spreadsheets leave at the end. `has_quotes` allows ""."""
    blank, end = separator.encode() + (b' \t\r\n"' if has_quotes else b" \t\r\n"), len(text)
    while end:  # this goes in steps, since stripping would copy the whole body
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


def _not_utf8(text: bytes, lines_before: int) -> BadRecord:
    position = 0
    try:
        text.decode()
    except UnicodeDecodeError as error:
        position = error.start
    return bad_row(
        lines_before + counting.line_breaks(text[:position]) + 1,
        f"expected UTF-8, got {quoted(text[position : position + 8])}; "
        "save the file as UTF-8, or name its encoding as in 'text/csv; charset=cp1252'",
    )
