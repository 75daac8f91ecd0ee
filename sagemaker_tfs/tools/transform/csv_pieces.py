"""Split CSV so that the server reads every piece as it would read the whole file.

The server works out a body's separator, header and columns from its first rows, and its decimal
mark from the first cell that shows it. So those rows lead every piece, and their answers are
dropped. The server says which of them are data, so none of its rules is written a second time.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats.csv.cells import MAYBE_THOUSANDS, means_missing, shows_decimal_comma
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.harness.client import Client, Refused
from sagemaker_tfs.tools.transform import pieces, replies, rows
from sagemaker_tfs.tools.transform.pieces import Excerpt, Lines, Splitting
from sagemaker_tfs.tools.transform.replies import CSV, JSON

log = logging.getLogger(__name__)
_HEAD_ROWS = 16  # more than the server looks at
_HEAD_BYTES = 64 * 1024  # rows that are longer than this are past any title
_ONLY_HEADER = "got only what looks like a header"
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


class CsvSplitter:
    def __init__(self, client: Client, splitting: Splitting) -> None:
        self._client = client
        self._splitting = splitting
        self._warned: set[str] = set()

    def split(self, lines: Iterator[str], content_type: str) -> Iterator[Lines]:
        first_lines = list(islice(lines, 2 * _HEAD_ROWS))
        separator = rows.find_separator(first_lines)
        items = rows.csv_rows(chain(first_lines, lines), separator)
        if self._splitting.opaque_replies or self._splitting.single_record:
            found = self._with_header(items, content_type, separator)
        else:
            found = self._with_head(items, content_type, separator)
        for piece in found:
            if any(isinstance(item, rows.Run) and item.spans_lines for item in piece.items):
                self._warn(
                    "breaks",
                    "a cell holds a line break. A Batch Transform job splits at any line break, "
                    "and may cut it; JSON Lines and Parquet are safe",
                )
            yield piece

    def _with_head(self, items: Iterator[str], kind: str, separator: str) -> Iterator[Lines]:
        start = _start(items)
        if not (head := _head(start)):
            yield from pieces.of_lines(start, kind, self._splitting)
            return
        marks = _decimal_commas(start[len(head) :], _line_after(head), separator)
        lead = _excerpts(head) + marks
        answers = self._answers(lead, kind)
        repeats = len(answers)
        above = _above_data(head, repeats - len(marks))
        header = None
        if has_header := _has_header(above):
            header = self._reply_header(lead, len(above), kind, repeats)
            self._rehearse(lead, len(above), kind, answers, separator)
        data = chain(start[len(above) :], items)
        del start
        for piece in pieces.of_lines(data, kind, self._splitting, _line_after(above)):
            piece.lead, piece.repeats = lead, repeats
            piece.takes_csv_reply, piece.reply_header = bool(header) == has_header, header
            yield piece
            if not marks and (marks := _decimal_commas(piece.items, piece.first_line, separator)):
                lead, repeats = lead + marks, repeats + len(marks)

    def _with_header(self, items: Iterator[str], kind: str, separator: str) -> Iterator[Lines]:
        """Repeat only the lines above the data, for when no answer can be dropped."""
        start = list(islice(items, _HEAD_ROWS))
        lead = _excerpts(_head(start))
        data_rows = (
            n for n in range(len(lead)) if self._ends_in_data(lead[: n + 1], kind, separator)
        )
        count = next(data_rows, 0)
        if count and self._try(lead[count : count + 1], kind) != self._try(lead[: count + 1], kind):
            self._advise(start[count - 1], separator)
        data, marks = chain(start[count:], items), list[Excerpt]()
        for piece in pieces.of_lines(data, kind, self._splitting, _line_after(start[:count])):
            piece.lead, piece.takes_csv_reply = lead[:count], not _has_header(start[:count])
            marks = marks or _decimal_commas(piece.items, piece.first_line, separator)
            if marks:
                _refuse_thousands(piece, marks, separator)
            yield piece

    def _ends_in_data(self, lead: list[Excerpt], kind: str, separator: str) -> bool:
        """A row with a number is data, even if it has a fault, unless it is clearly a header."""
        try:
            self._ask(lead, kind)
        except Refused as error:
            cells = [cell.strip() for cell in rows.cells(lead[-1].text, separator)]
            others = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
            may_be_names = pieces.declares_header(kind) or not all(map(means_missing, others))
            return others != cells and not (may_be_names and _ONLY_HEADER in str(error))
        return True

    def _ask(self, lead: list[Excerpt], kind: str, accept: str = JSON) -> replies.Reply:
        return self._client.send(Lines(kind, [], 0, lead).body(), kind, accept)

    def _try(self, lead: list[Excerpt], kind: str) -> bytes | None:
        with suppress(Refused):
            return self._ask(lead, kind).body
        return None

    def _answers(self, lead: list[Excerpt], kind: str) -> list[bytes]:
        try:
            return replies.json_records(self._ask(lead, kind))
        except Refused as error:
            probe = Lines(kind, [], lead[-1].line + rows.line_breaks(lead[-1].text), lead)
            if message := probe.relocate(str(error)):
                raise SetupError(message) from None
            good = (n for n in range(len(lead) - 1, 0, -1) if self._try(lead[:n], kind) is not None)
            if count := next(good, 0):
                bad = Lines(kind, [lead[count].text], lead[count].line)
                raise SetupError(f"{bad.where(0, 0)}: {error}") from None
            raise SetupError(f"from its first row of data: {error}") from None

    def _reply_header(self, lead: list[Excerpt], above: int, kind: str, count: int) -> bytes | None:
        """A server in Batch Transform mode answers a header with one, if each record is a line."""
        flat = [
            Excerpt(line, re.sub(r"[\r\n]+", " ", rows.last_row(text).rstrip("\r\n")) + "\n")
            for line, text in lead[above - 1 :]
        ]
        with suppress(Refused):
            found = replies.csv_records(self._ask(lead[: above - 1] + flat, kind, CSV))
            return found[0] if len(found) == len(flat) else None
        return None

    def _rehearse(
        self, lead: list[Excerpt], above: int, kind: str, answers: list[bytes], separator: str
    ) -> None:
        """Try the rows with no header, as in a job's second piece."""
        if "columns" in self._warned:
            return
        with suppress(Refused):
            if replies.json_records(self._ask(lead[above:], kind)) == answers:
                return
            if replies.json_records(self._ask(lead, kind)) != answers:
                return  # the model's answers vary anyway
        self._advise(lead[above - 1].text, separator)

    def _advise(self, header: str, separator: str) -> None:
        names = [
            cell.encode(rows.BYTES_AS_TEXT).decode(errors="replace").strip()
            for cell in rows.cells(header, separator)
        ]
        self._warn(
            "columns",
            "these rows need their header, so it is repeated in every piece. A Batch Transform "
            "job sends it only in the first; for that, put this in the model's serving.toml:\n"
            f"[table]\ncolumns = {json.dumps(names, ensure_ascii=False)}",
        )

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", message)


def _start(items: Iterator[str]) -> list[str]:
    """Take the head, and as many rows as the server reads before it settles the decimal mark."""
    start, size = [], 0
    for item in items:
        start.append(item)
        if (size := size + len(item)) > MEGABYTE and len(start) >= _HEAD_ROWS:
            break
    return start


def _head(start: list[str]) -> list[str]:
    head, size = [], 0
    for item in start[:_HEAD_ROWS]:
        if rows.record_count([item]):
            head.append(item)
        if size > _HEAD_BYTES:
            break
        size += len(item)
    return head


def _has_header(above: list[str]) -> bool:
    return bool(above) and not rows.SEPARATOR_LINE.fullmatch(above[-1])


def _line_after(items: list[str]) -> int:
    return 1 + rows.line_breaks("".join(items))


def _ended(text: str) -> str:
    return text if text.endswith(("\n", "\r")) else text + "\n"


def _excerpts(items: Iterable[str], line: int = 1) -> list[Excerpt]:
    found = []
    for item in items:
        found.append(Excerpt(line, _ended(item)))
        line += rows.line_breaks(item)
    return found


def _above_data(head: list[str], records: int) -> list[str]:
    """Return the title and the header: the rows before those that got an answer."""
    for count in range(len(head)):
        if rows.record_count(head[count:]) == records:
            return head[:count]
    raise SetupError(
        f"expected an answer for each row under the header in lines 1 to {_line_after(head) - 1}, "
        f"got {records}. {replies.COUNT_HINT}"
    )


def _decimal_commas(items: list[str], line: int, separator: str) -> list[Excerpt]:
    """Find the first row that shows a decimal comma, for each column, since some may be text."""
    if separator == "," or not re.search(",[0-9]", "".join(items)):
        return []
    found, shown = [], set[int]()
    for item in items:
        if "," in item and (columns := _comma_columns(item, separator) - shown):
            shown |= columns
            row = rows.last_row(item)
            before = rows.line_breaks(item) - rows.line_breaks(row)
            found.append(Excerpt(line + before, _ended(row)))
        line += rows.line_breaks(item)
    return found


def _comma_columns(row: str, separator: str) -> set[int]:
    return {
        index
        for index, cell in enumerate(map(str.strip, rows.cells(row, separator)))
        if shows_decimal_comma(cell)
    }


def _refuse_thousands(piece: Lines, marks: list[Excerpt], separator: str) -> None:
    """A piece with no decimal comma of its own would read 1.234 as a fraction."""
    columns = {column for mark in marks for column in _comma_columns(mark.text, separator)}
    for index, item in enumerate(piece.items):
        for column, cell in enumerate(rows.cells(item, separator) if "." in item else ()):
            if column in columns and "." in cell and MAYBE_THOUSANDS.fullmatch(cell.strip()):
                raise SetupError(
                    f"line {piece.span(index)[1]}, column {column + 1}: {cell!r} could have a "
                    "decimal mark or a thousands separator; write 1234.5"
                )
