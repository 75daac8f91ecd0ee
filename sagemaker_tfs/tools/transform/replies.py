"""Send a piece, cut the reply into its records, and check that they are those of the piece."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sagemaker_tfs.errors import BadRecord, SetupError, quoted
from sagemaker_tfs.formats.named import natural_key
from sagemaker_tfs.tools.harness.client import Client, Refused, Response, media_type
from sagemaker_tfs.tools.harness.client import Reply as Reply
from sagemaker_tfs.tools.transform import rows
from sagemaker_tfs.tools.transform.pieces import Piece

JSON, JSON_LINES, CSV = "application/json", "application/jsonlines", "text/csv"
COUNT_HINT = "If the model or its script means to answer so, add --as-job"
_ABOUT_NO_RECORD = (401, 403, 404, 405, 406, 415)
_LIST_START = re.compile(r'\s*\{\s*"(?:predictions|results)"\s*:\s*\[\s*')
_LIST_END = re.compile(r"\]\s*\}\s*")
_NUMBER = re.compile(r"[0-9]+")
_GAP = re.compile(r"\s*(?:,\s*)?")
# Numbers stay as the server spelled them.
_AS_SPELLED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def send(client: Client, piece: Piece, accept: str, is_opaque: bool) -> Reply:
    """Return a good answer, or raise. A piece that fails may have run, so it is not sent again.

    Behind a script, the instance that an error names need not be that record of the piece.
    """
    response = client.exchange(piece.body(), {"Content-Type": piece.content_type, "Accept": accept})
    status = response.status
    if response.ok:
        return Reply(response.body, media_type(response.content_type))
    if status in _ABOUT_NO_RECORD:
        raise SetupError(f"{client.name} answered {status}: {response.message}")
    if (fault := bad_record(response)) and (fault.line or not is_opaque):
        raise SetupError(piece.locate(fault))
    raise Refused(response.message if status == 400 else f"{response.message} (status {status})")


def bad_record(response: Response) -> BadRecord | None:
    with suppress(ValueError, LookupError, AttributeError):
        fields = json.loads(response.body)
        names = fields.keys() & {"line", "instance", "column", "subject"}
        return BadRecord(fields["reason"], **{name: fields[name] for name in names})
    return None


def expect(reply: Reply, wanted: str) -> None:
    if reply.media_type != wanted:
        raise SetupError(
            f"asked for {wanted}, but the server answered {reply.media_type}: "
            f"{quoted(reply.body)}. {COUNT_HINT}"
        )


def check_count(piece: Piece, count: int) -> None:
    if piece.records not in (None, count):
        raise Refused(
            f"expected one answer for each record, got {count} for {piece.records}. {COUNT_HINT}"
        )


def listed_records(body: bytes) -> list[bytes] | None:
    """Return the items of `{"predictions": [...]}` as they are written, or None."""
    text = body.decode(rows.BYTES_AS_TEXT)
    if not (match := _LIST_START.match(text)):
        return None
    records, start = [], match.end()
    try:
        while text[start] != "]":
            end = _AS_SPELLED.raw_decode(text, start)[1]
            records.append(body[start:end])
            start = gap.end() if (gap := _GAP.match(text, end)) else end
    except (ValueError, IndexError):
        return None
    return records if _LIST_END.fullmatch(text, start) else None


def json_records(reply: Reply) -> list[bytes]:
    expect(reply, JSON)
    if (records := listed_records(reply.body)) is None:
        raise SetupError(f"expected a list of predictions, got {quoted(reply.body)}. {COUNT_HINT}")
    return records


def any_records(reply: Reply) -> list[bytes]:
    """Read what a script or a model of any kind answered, as JSON values."""
    if reply.media_type in (JSON, JSON_LINES):
        if (records := listed_records(reply.body)) is not None:
            return records
        for records in ([reply.body], reply.body.splitlines()):
            if all(map(_is_json, records)):
                return records
    try:
        return [json.dumps(reply.body.decode().rstrip("\r\n"), ensure_ascii=False).encode()]
    except UnicodeDecodeError:
        raise SetupError(
            f"expected JSON or text to put in a table, got {reply.media_type} "
            f"{quoted(reply.body)}; name a folder as the output"
        ) from None


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def csv_records(reply: Reply) -> list[bytes]:
    """Leave out the blank lines that answer a title or a blank line."""
    expect(reply, CSV)
    records: list[bytes] = []
    if b'"' not in reply.body:
        return list(filter(None, reply.body.split(b"\n")))
    is_open = False
    for line in io.BytesIO(reply.body):  # our server puts quotes nowhere but round a cell
        if is_open:
            records[-1] += b"\n" + line.removesuffix(b"\n")
        elif line != b"\n":
            records.append(line.removesuffix(b"\n"))
        is_open ^= line.count(b'"') % 2 == 1
    return records


def flatten(record: bytes) -> dict[str, str]:
    """Make cells of a JSON value. Names that repeat are numbered, as in the server's CSV."""
    leaves = list(_leaves(_AS_SPELLED.decode(record.decode(errors="surrogateescape")), ""))
    if len(cells := dict(leaves)) == len(leaves):
        return cells
    totals, seen, cells = Counter(name for name, _ in leaves), Counter[str](), {}
    for name, cell in leaves:
        cells[f"{name}_{seen[name]}" if totals[name] > 1 else name] = cell
        seen[name] += 1
    if len(cells) < len(leaves):
        raise Refused(f"the answer's names clash as CSV columns: {quoted(list(totals))}")
    return cells


@lru_cache(maxsize=64)
def _in_natural_order(names: tuple[str, ...]) -> list[str]:
    """Sort the names that differ only in their numbers. Kept columns stay ahead of the outputs."""
    stems = [_NUMBER.sub("0", name) for name in names]
    alike: dict[str, list[str]] = {}
    for name in sorted(names, key=natural_key, reverse=True):
        alike.setdefault(_NUMBER.sub("0", name), []).append(name)
    return [alike[stem].pop() for stem in stems]


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif isinstance(value, dict) and value.keys() == {"b64"} and not name.endswith("_bytes"):
        yield name or "prediction", json.dumps(value, separators=(",", ":"))
    elif isinstance(value, dict):
        for key in _in_natural_order(tuple(value)):
            yield from _leaves(
                value[key], name if key == "b64" else f"{name}_{key}" if name else key
            )
    else:
        yield name or "prediction", "" if value is None else _spelled(value)


def _spelled(value: str | bool) -> str:
    return value if isinstance(value, str) else json.dumps(value)
