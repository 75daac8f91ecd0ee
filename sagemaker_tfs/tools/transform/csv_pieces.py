"""Split CSV so that the server reads every piece as it would read the whole file.

The server is asked for the file's layout, which runs nothing. Every piece then declares that
layout in its content type, and starts with the file's header.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats.csv.layout import COMMA, NO_SEPARATOR, Layout
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.harness.client import Client, Response
from sagemaker_tfs.tools.transform import files, pieces, replies, rows
from sagemaker_tfs.tools.transform.files import Source
from sagemaker_tfs.tools.transform.pieces import Lines, Splitting
from sagemaker_tfs.tools.transform.replies import CSV

log = logging.getLogger(__name__)
_START_BYTES, _START_LINES, _LONGEST_START = MEGABYTE // 2, 3, 4 * MEGABYTE
_LINE_BREAK_IN_JOB = (
    "a cell holds a line break. A Batch Transform job splits at any line break, "
    "and may cut it; JSON Lines and Parquet are safe"
)


class _Answer(NamedTuple):
    """The fields of the server's `LayoutQuery`."""

    layout: Layout
    needed_header: list[str] | None
    answers_header: bool


class CsvSplitter:
    def __init__(self, client: Client, splitting: Splitting) -> None:
        self._client = client
        self._splitting = splitting
        self._warned: set[str] = set()

    @cached_property
    def _first_answer(self) -> _Answer | None:
        """A script that takes the request gives none, so this query holds no record to run."""
        return _answer_in(self._query(b"", CSV))

    @property
    def server_reads_csv(self) -> bool:
        return self._first_answer is not None

    def type_in_job(self, content_type: str) -> str:
        """A server that is not in a job would take each of a job's pieces for a whole file."""
        if self._first_answer and not self._first_answer.answers_header:
            return files.with_parameters(content_type, {"piece": "true"})
        return content_type

    def split(self, lines: Iterator[str], content_type: str, source: Source) -> Iterator[Lines]:
        lines = rows.without_bom(lines)
        start = _start(lines)
        if not any(map(str.strip, start)):
            return
        answer = self._ask(Lines(content_type, start, 1))
        layout = self._with_decimal(answer.layout, source)
        if answer.needed_header:
            self._warn(
                "columns",
                "these rows need their header, so it is repeated in every piece. A Batch "
                "Transform job sends it only in the first; for that, put this in the model's "
                "serving.toml:\n"
                f"[table]\ncolumns = {json.dumps(answer.needed_header, ensure_ascii=False)}",
            )
        piece = None
        for piece in _cut(chain(start, lines), content_type, layout, self._splitting):
            quoted = "".join([item.strip() for item in piece.items if '"' in item])
            if "\n" in quoted or "\r" in quoted:
                self._warn("breaks", _LINE_BREAK_IN_JOB)
            piece.takes_csv_reply = answer.answers_header or not layout.has_header
            yield piece
        if piece is None and layout.has_header:
            raise SetupError(
                f"line {layout.skipped_lines}: expected rows of data, "
                "got only what looks like a header"
            )

    def _with_decimal(self, layout: Layout, source: Source) -> Layout:
        """The file's last row may be the first to show a decimal comma, so look through it all."""
        if layout.decimal == COMMA or layout.separator in (",", NO_SEPARATOR):
            return layout
        with source.path.open("rb") as file:
            lines, content_type = files.lines(files.inflated(file, source), source.content_type)
            undecided = replace(layout, decimal=None)
            for piece in _cut(
                rows.without_bom(lines), content_type, undecided, Splitting(MEGABYTE)
            ):
                if b"," in piece.body() and self._ask(piece).layout.decimal == COMMA:
                    return replace(layout, decimal=COMMA)
        return layout

    def _ask(self, piece: Lines) -> _Answer:
        response = self._query(piece.body(), piece.content_type)
        if answer := _answer_in(response):
            return answer
        if fault := replies.bad_record(response):
            raise SetupError(piece.locate(fault))
        raise SetupError(f"{self._client.name} answered {response.status}: {response.message}")

    def _query(self, body: bytes, content_type: str) -> Response:
        asking = files.with_parameters(content_type, {"query": "layout"})
        return self._client.exchange(body, {"Content-Type": asking})

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", message)


def _answer_in(response: Response) -> _Answer | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        fields = json.loads(response.body)
        if layout := Layout.declared(fields["parameters"]):
            return _Answer(layout, fields["needed_header"], fields["answers_header"])
    return None


def _start(lines: Iterator[str]) -> list[str]:
    """Take the lines that show the layout, and try not to stop inside a quoted cell."""
    start: list[str] = []
    size = quotes = 0
    for line in lines:
        start.append(line)
        size, quotes = size + len(line.strip()), quotes + line.count('"')
        enough = _LONGEST_START if quotes % 2 else _START_BYTES
        if size >= enough and len(start) >= _START_LINES:
            break
    return start


def _cut(
    lines: Iterator[str], content_type: str, layout: Layout, splitting: Splitting
) -> Iterator[Lines]:
    above = "".join(islice(lines, layout.skipped_lines))
    content_type = files.with_parameters(content_type, layout.parameters())
    records = rows.of_csv(lines, layout)
    for piece in pieces.of_lines(records, content_type, splitting, layout.skipped_lines + 1):
        piece.above, piece.has_header = above, layout.has_header
        yield piece
