"""Write one record on each line."""

import codecs
import io
from collections.abc import Callable, Iterable
from itertools import chain

from sagemaker_tfs.formats.counting import line_breaks
from sagemaker_tfs.formats.interface import Joining, Lines

_BYTES_PER_LINE = 256  # as objects: the request's line, its number, and the reply's line


def write(
    parts: Iterable[list[bytes]], header: Callable[[], bytes], joining: Joining | None
) -> bytes:
    """`header` answers the request's header line, if the reply is joined to one."""
    if joining and joining.request is not None:
        records = list(chain.from_iterable(parts))
        parts = [_line_for_line(records, header(), joining.request, joining.lines)]
    written = io.BytesIO()  # joining the parts would hold the reply twice
    written.writelines(b"\n".join([*lines, b""]) for lines in parts)
    return written.getvalue()


def peak_of_joining(request: bytes) -> int:
    return len(request) + line_breaks(request) * _BYTES_PER_LINE


def _line_for_line(
    records: list[bytes], header: bytes, request: bytes, lines: Lines
) -> list[bytes]:
    """Give a header or a blank line its own line, so that Batch Transform's join holds."""
    total = line_breaks(request) + (not request.endswith((b"\r", b"\n")))
    if total == lines.skipped + len(records):  # No line below the header is left over.
        above = [b""] * lines.skipped
        return [*above[:-1], header, *records] if lines.has_header else above + records
    source = request.removeprefix(codecs.BOM_UTF8).splitlines()
    separator = lines.separator.encode()
    blank = b" \t".replace(separator, b"")
    filled = [n for n in range(lines.skipped, len(source)) if source[n].strip(blank)]
    padding = filled[len(records) :]
    # If a record spans lines, or the answers are not one for each, there is nothing to join.
    if len(filled) < len(records) or any(source[n].strip(b' \t"' + separator) for n in padding):
        return [header, *records] if lines.has_header else records
    written = [b""] * len(source)
    for number, record in zip(filled, records, strict=False):
        written[number] = record
    if lines.has_header:
        written[lines.skipped - 1] = header
    return written
