"""Find where records end in CSV and JSON Lines.

Text is held as Latin-1, which keeps every byte as it is.
"""

from collections.abc import Iterable, Iterator

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats.csv import detection
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.layout import Layout
from sagemaker_tfs.settings import MEGABYTE

BYTES_AS_TEXT = "latin-1"
_BOM = "\xef\xbb\xbf"
_LONGEST_ROW = 100 * MEGABYTE  # a job's largest payload


def line_breaks(text: str) -> int:
    return csv_rows.line_breaks(text.encode(BYTES_AS_TEXT))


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
    taken: list[str] = []
    size, last_line = 0, layout.skipped_lines

    def noted() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > _LONGEST_ROW:
                raise SetupError(f"line {last_line + 1}: a quote opens a cell, and none closes it")
            taken.append(line)
            yield line

    empty: list[str] = []
    # The server reports a misplaced quote when it gets the row.
    rows = csv_rows.cut(noted(), layout.separator, layout.padded, last_line, strict=False)
    for last_line, cells in rows:  # noqa: B007
        text, size = "".join(taken), 0
        taken.clear()
        if csv_rows.is_empty(cells) and (layout.padded or '"' not in text):
            empty.append(text)
        else:
            yield from empty
            empty.clear()
            yield text


def without_bom(lines: Iterator[str]) -> Iterator[str]:
    if first := next(lines, "").removeprefix(_BOM):
        yield first
    yield from lines


def find_separator(lines: list[str]) -> str:
    """Find the separator of a table for which there is no model to ask."""
    return detection.find_separator("".join(lines).encode(errors="replace"))
