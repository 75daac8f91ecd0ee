"""Find where records end in CSV and JSON Lines.

Text is held as Latin-1, which keeps every byte as it is.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats import counting
from sagemaker_tfs.formats.csv import detection
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.layout import Layout
from sagemaker_tfs.settings import MEGABYTE

BYTES_AS_TEXT = "latin-1"
_BOM = "\xef\xbb\xbf"
_SPACES = "".join(filter(str.isspace, map(chr, range(256))))
_BLOCK_BYTES, _BLOCK_LINES = 64 * 1024, 1024
_LONGEST_ROW = 100 * MEGABYTE  # a job's largest payload


def line_breaks(text: str) -> int:
    return counting.line_breaks(text.encode(BYTES_AS_TEXT))


def of_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield each line that is not blank, with the blank ones before it."""
    blanks: list[str] = []
    for line in lines:
        if line.removeprefix(_BOM).strip(" \t\r\n"):
            yield "".join([*blanks, line])
            blanks.clear()
        else:
            blanks.append(line)


def of_csv(lines: Iterable[str], layout: Layout) -> Iterator[str]:
    """Yield the text of each record, with the blank lines before it. The header is not in `lines`.

    The rows of empty cells that spreadsheets leave at the end of a file are left out.
    """
    lines, last_line = iter(lines), layout.skipped_lines
    empty: list[str] = []
    while block := _block(lines):
        if _is_record_on_each_line(block, layout):
            yield from empty
            empty.clear()
            yield from block
            last_line += len(block)
            continue
        end = last_line + len(block)
        for last_line, cells, text in _rows(chain(block, lines), layout, last_line):  # noqa: B020
            if csv_rows.is_empty(cells) and (layout.padded or '"' not in text):
                empty.append(text)
            else:
                yield from empty
                empty.clear()
                yield text
            if last_line >= end:
                break


def _block(lines: Iterator[str]) -> list[str]:
    """Take as many lines as fill a block, if they are as long as the first."""
    block = list(islice(lines, 1))
    if block:
        block += islice(lines, min(_BLOCK_BYTES // len(block[0]), _BLOCK_LINES))
    return block


def _is_record_on_each_line(block: list[str], layout: Layout) -> bool:
    if not all(map(str.strip, block, repeat(f'{layout.separator}"{_SPACES}'))):
        return False
    quoted = [line for line in block if '"' in line]
    # A cell that is still open at the end swallows the line that is added here.
    rows = csv.reader([*quoted, "x"], delimiter=layout.separator, skipinitialspace=layout.padded)
    return len(list(rows)) == len(quoted) + 1


def _rows(
    lines: Iterable[str], layout: Layout, last_line: int
) -> Iterator[tuple[int, list[str], str]]:
    """Yield each row's last line, its cells and its text."""
    taken: list[str] = []
    size = 0

    def noted() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > _LONGEST_ROW:
                raise SetupError(f"line {last_line + 1}: a quote opens a cell, and none closes it")
            taken.append(line)
            yield line

    # The server reports a misplaced quote when it gets the row.
    rows = csv_rows.cut(noted(), layout.separator, layout.padded, last_line, strict=False)
    for last_line, cells in rows:
        yield last_line, cells, "".join(taken)
        taken.clear()
        size = 0


def without_bom(lines: Iterator[str]) -> Iterator[str]:
    if first := next(lines, "").removeprefix(_BOM):
        yield first
    yield from lines


def find_separator(lines: list[str]) -> str:
    """Find the separator of a table for which there is no model to ask."""
    return detection.find_separator("".join(lines).encode(errors="replace"))
