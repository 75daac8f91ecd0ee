"""Find where records end in CSV and JSON Lines, without reading their values.

Text is held as Latin-1, which keeps every byte as it is.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.settings import MEGABYTE

BYTES_AS_TEXT = "latin-1"
_BOM = "\xef\xbb\xbf"
_SEPARATORS = "\t;|,"  # a tie goes to the first, since the comma may be a decimal mark
SEPARATOR_LINE = re.compile(rf'(?:{_BOM})?"?sep=([,;\t|])"?\s*', re.IGNORECASE)
_LONGEST_ROW = 100 * MEGABYTE  # a job's largest payload
_SPACE = " \t\r\n"


class Run(str):
    """Rows that must stay in one piece: some that look blank, then the next one that does not.

    A row such as `,,,` is a record, but at the end of a body a server may take it for padding.
    At the end of the file it is padding, and is not sent.
    """

    records: int
    last_row: int  # the offset at which it starts
    spans_lines = False  # the last row has a quoted line break
    optional = 0  # rows of just `""` that end the file: empty text to some models, else padding

    @classmethod
    def of(cls, blanks: list[str], row: str, records: int) -> "Run":
        before = "".join(blanks)
        run = cls(before + row)
        run.records, run.last_row = records, len(before)
        return run


def record_count(rows: Iterable[str]) -> int:
    return sum(row.records if isinstance(row, Run) else 1 for row in rows)


def last_row(row: str) -> str:
    return row[row.last_row :] if isinstance(row, Run) else row


def line_breaks(text: str) -> int:
    return text.count("\n") + ("\r" in text and text.count("\r") - text.count("\r\n"))


def plain_rows(lines: Iterable[str]) -> Iterator[str]:
    blanks: list[str] = []
    for line in lines:
        if not line.removeprefix(_BOM).strip(_SPACE):
            blanks.append(line)
        elif blanks:
            yield Run.of(blanks, line, 1)
            blanks = []
        else:
            yield line


def csv_rows(lines: Iterable[str], separator: str) -> Iterator[str]:
    mark = re.escape(separator)
    cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^{mark}]*+'
    is_closed = re.compile(rf"(?:{_BOM})?+{cell}(?:{mark}{cell})*+").fullmatch
    empty = rf'[ {"" if separator == chr(9) else chr(9)}]*+(?:" *" *)?+'
    looks_blank = re.compile(rf"(?:{_BOM})?+{empty}(?:{mark}{empty})*+[\r\n]*+").fullmatch
    suspects = f'{_SPACE}{separator}"{_BOM[0]}'
    blanks: list[str] = []
    lines, number = iter(lines), 0
    for row in lines:
        number += 1
        if row[0] in suspects and looks_blank(row):
            blanks.append(row)
            continue
        parts = None
        if '"' in row and not is_closed(row):
            parts, size = [row], 0
            while len(parts) == 1 or not is_closed('"' + parts[-1]):
                parts.append(line := next(lines, ""))
                if not line or (size := size + len(line)) > _LONGEST_ROW:
                    raise SetupError(f"line {number}: a quote opens a cell, and none closes it")
            row, number = "".join(parts), number + len(parts) - 1
        if blanks or parts:
            row = Run.of(blanks, row, 1 + sum(separator in b or '"' in b for b in blanks))
            row.spans_lines, blanks = parts is not None, []
        yield row
    if texts := [row for row in blanks if '"' in row and separator not in row]:
        last = Run.of(texts, "", 0)
        last.optional = len(texts)
        yield last


def cells(row: str, separator: str) -> list[str]:
    text = io.StringIO(last_row(row).removeprefix(_BOM), newline="")
    return next(csv.reader(text, delimiter=separator, skipinitialspace=True), [])


def find_separator(lines: list[str]) -> str:
    """Pick the one that cuts most rows alike. It only tells where a quote can open a cell."""
    if lines and (declared := SEPARATOR_LINE.fullmatch(lines[0])):
        return declared[1]

    def rows_alike(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        cut = [count for width, count in widths.items() if width > 1]
        # A mark that most lines lack is part of their text.
        return max(cut, default=0) if sum(cut) >= widths[1] else 0

    best = max(_SEPARATORS, key=rows_alike)
    return best if rows_alike(best) else ","
