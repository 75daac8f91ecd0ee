"""Parse a JSON body. Long lists stay text until the signature says what they hold."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from sagemaker_tfs.budget import TOO_SMALL_TO_COUNT, UNMETERED, Meter, Scratch
from sagemaker_tfs.errors import BadRecord, InvalidInput, quoted
from sagemaker_tfs.formats.json import memory
from sagemaker_tfs.formats.json import syntax as json_syntax
from sagemaker_tfs.formats.json.memory import PARSING
from sagemaker_tfs.formats.json.numbers import NumberList
from sagemaker_tfs.formats.json.syntax import syntax_error

LONG_BYTES = 32 * 1024
_MEMBERS_READ_SINGLY, _OBJECTS_READ_SINGLY = 256, 8  # each member takes tens of microseconds
_TOKEN = re.compile(rb"[^ \t\r\n]|\Z")
_LITERAL_END = re.compile(rb"[,\]} \t\r\n]|\Z")
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
_LINES_AT_ONCE = 1 << 16
_NOT_OPENERS = bytes(byte for byte in range(256) if byte not in b"[{")


@dataclass(frozen=True)
class LongList:
    """A long list of strings or objects, parsed a batch of items at a time."""

    body: bytes
    cuts: list[int]
    depth: int
    max_depth: int
    meter: Meter

    @property
    def start(self) -> int:
        return self.cuts[0]

    @property
    def end(self) -> int:
        return self.cuts[-1] + 1

    def batches(self, are_kept: bool = False) -> Iterator[list[Any]]:
        """Unless they `are_kept`, a batch is charged for only until the next."""
        body = self.body
        for before, after, is_one_item in self._runs():
            self.meter.check()
            if is_one_item:
                with Scratch(self.meter) as scratch:
                    reader = _Reader(body, self.max_depth, self.meter if are_kept else scratch)
                    item, end = reader.value(before + 1, after, self.depth + 1)
                    if (end := reader.token(end)) != after:
                        raise syntax_error("',' or ']'", body, end)
                    yield [item]
            elif batch := json_syntax.loads(text := b"[%b]" % body[before + 1 : after], before):
                if are_kept:
                    self.meter.charge(memory.to_parse(text), PARSING)
                yield batch
            else:
                raise syntax_error("a value", body, after)

    def _runs(self) -> Iterator[tuple[int, int, bool]]:
        """Join the short runs between cuts, since each batch has a price. A long item is alone."""
        start = self.cuts[0]
        for before, after in pairwise(self.cuts):
            is_long = after - before > LONG_BYTES + 1
            if start < before and (is_long or after - start > 2 * LONG_BYTES):
                yield start, before, False
                start = before
            if is_long or after == self.cuts[-1]:
                yield start, after, is_long
                start = after


LAZY = (LongList, NumberList)
LISTS = (list, *LAZY)


def parse(body: bytes, max_depth: int, meter: Meter = UNMETERED) -> Any:
    """Parse a body that holds exactly one value. Its long lists go on reporting to `meter`."""
    if len(body) <= LONG_BYTES:
        if len(body.translate(None, _NOT_OPENERS)) > max_depth:
            json_syntax.check_depth(body, max_depth)
        if len(body) > TOO_SMALL_TO_COUNT:
            meter.charge(memory.to_parse(body), PARSING)
        return json_syntax.loads(body.removeprefix(codecs.BOM_UTF8))
    reader = _Reader(body, max_depth, meter)
    value, end = reader.value(_start(body), len(body), 0)
    if (end := reader.token(end)) < len(body):
        raise syntax_error("nothing after the value", body, end)
    return value


def read_records(body: bytes, max_depth: int, meter: Meter = UNMETERED) -> tuple[Any, bool]:
    """Like `parse`, and say whether the value is a list of the body's several (JSON Lines)."""
    try:
        if len(body) > LONG_BYTES and _first_line_is_a_value(body, max_depth, meter):
            return _parse_lines(body, max_depth, meter), True
        return parse(body, max_depth, meter), False
    except InvalidInput:
        if len(body) > 512 * LONG_BYTES:  # The reading below keeps every value in memory.
            raise
    return list(_values(body.removeprefix(codecs.BOM_UTF8), max_depth, meter)), True


def check_lines(body: bytes, max_depth: int, meter: Meter) -> None:
    """Raise for the first short line that is not JSON, if other lines are."""
    fault, has_values = None, False
    for number, match in enumerate(_LINE.finditer(body, _start(body)), 1):
        meter.check()
        if match.end(1) - match.start(1) > LONG_BYTES or not (line := match[1].strip()):
            continue
        json_syntax.check_depth(line, max_depth)
        try:
            parse(line, max_depth)
        except InvalidInput:
            if fault:  # the second bad line in a row suggests one value, spread over the lines
                return
            shown = quoted(line.decode(errors="replace"))
            fault = BadRecord(f"invalid JSON: expected one value, got {shown}", line=number)
        else:
            has_values = True
        if fault and has_values:
            raise fault


def batches(value: Any) -> Iterator[list[Any]]:
    """Go through any of the three kinds of list."""
    if isinstance(value, NumberList):
        value = _Reader(value.body, 256, value.meter).long_list(value.start, 0)
    return value.batches() if isinstance(value, LongList) else iter([value])


def all_items(value: Any) -> list[Any]:
    """Parse any kind of list at once. Long lists inside it stay text."""
    if not isinstance(value, LAZY):
        return list(value)
    charge_for_all(value)
    return list(chain.from_iterable(batches(value)))


def charge_for_all(value: LongList | NumberList) -> None:
    for start in range(value.start, value.end, LONG_BYTES):
        text = value.body[start : min(start + LONG_BYTES, value.end)]
        value.meter.charge(memory.to_parse(text), PARSING)


def meter_of(value: Any) -> Meter:
    """A list that is already parsed has been charged for, with room to decode it."""
    return value.meter if isinstance(value, LAZY) else UNMETERED


def first_item(value: Any) -> Any:
    """Return a value of the same JSON type as a list's first item, or None if it is empty."""
    if type(value) is list:
        return value[0] if value else None
    if isinstance(value, NumberList):
        return [] if value.rank > 1 else 0
    batch = next(batches(value))
    return batch[0] if batch else None


def kind_of(value: Any) -> str:
    if isinstance(value, LISTS):
        return "a list"
    kinds = {dict: "an object", str: "a string", bool: "a boolean", type(None): "null"}
    return kinds.get(type(value), "a number")


def _start(body: bytes) -> int:
    return len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0


def _values(body: bytes, max_depth: int, meter: Meter) -> Iterator[Any]:
    json_syntax.check_depth(body, max_depth, meter)
    if len(body) > TOO_SMALL_TO_COUNT:  # here white space too may part two values
        separators = sum(map(body.count, (b"\n", b"\r", b"\t", b" "))) - body.count(b", ")
        meter.charge(memory.to_parse(body) + separators * memory.VALUE_BYTES, PARSING)
    for value in json_syntax.values(body):
        meter.check()
        yield value


def _first_line_is_a_value(body: bytes, max_depth: int, meter: Meter) -> bool:
    reader = _Reader(body, max_depth, meter)
    line_end = body.find(b"\n", reader.token(0))
    if line_end < 0 or reader.token(line_end) == len(body):
        return False
    try:
        with Scratch(meter) as scratch:
            scratch.charge(line_end, PARSING)
            parse(body[:line_end], max_depth, scratch)
    except InvalidInput:
        return False
    return True


def _parse_lines(body: bytes, max_depth: int, meter: Meter) -> Any:
    """Join the lines into one list. A raw line break is never inside a JSON string."""
    meter.charge(2 * len(body), PARSING)
    joined: list[bytes] = []
    start, count = _start(body), 0
    while start < len(body):
        meter.check()
        end = body.find(b"\n", start + _LINES_AT_ONCE) + 1 or len(body)
        lines = list(filter(bytes.strip, body[start:end].split(b"\n")))
        if lines:
            joined += [b"," if joined else b"[", b",".join(lines)]
        start, count = end, count + len(lines)
    text = b"".join([*joined, b"]"])
    joined.clear()
    meter.refund(len(body))
    records = parse(text, max_depth + 1, meter)
    if isinstance(records, NumberList) and records.shape("JSON Lines")[0] != count:
        raise InvalidInput("invalid JSON Lines: expected exactly one value on each line")
    return records


class _Reader:
    def __init__(self, body: bytes, max_depth: int, meter: Meter) -> None:
        self.body = body
        self.max_depth = max_depth
        self.meter = meter
        self._objects = 0

    def token(self, position: int) -> int:
        match = _TOKEN.search(self.body, position)
        return match.start() if match else position

    def value(self, position: int, stop: int, depth: int) -> tuple[Any, int]:
        start = self.token(position)
        opener = self.body[start : start + 1]
        if opener == b"{":
            return self._object(start, stop, depth)
        lazy: NumberList | LongList | None = None
        if opener != b"[":
            end = self._scalar_end(start)
        elif lazy := NumberList.at(self.body, start, stop, self.meter):
            end = lazy.end
            if depth + lazy.rank > self.max_depth:
                raise json_syntax.too_deep(self.max_depth)
        else:
            lazy = self.long_list(start, depth)
            end = lazy.end
        if lazy and end - start > LONG_BYTES:
            return lazy, end
        if isinstance(lazy, NumberList):
            json_syntax.check_depth(self.body[start:end], self.max_depth)
        return self._load(start, end), end

    def long_list(self, start: int, depth: int) -> LongList:
        cuts = self._cuts(start, depth)
        if self.body[cuts[-1]] != ord("]"):
            raise syntax_error("']'", self.body, cuts[-1])
        return LongList(self.body, cuts, depth, self.max_depth, self.meter)

    def _cuts(self, start: int, depth: int) -> list[int]:
        body, limit = self.body, self.max_depth
        return json_syntax.cut_points(body, start, LONG_BYTES, depth, limit, self.meter)

    def _load(self, start: int, end: int) -> Any:
        self.meter.check()
        self.meter.charge(end - start + memory.VALUE_BYTES, PARSING)
        text = self.body[start:end]
        is_nested = text.startswith((b"[", b"{"))
        self.meter.charge(memory.to_parse(text) if is_nested else memory.of_text(text), PARSING)
        return json_syntax.loads(text, start)

    def _object(self, start: int, stop: int, depth: int) -> tuple[Any, int]:
        if depth >= self.max_depth:
            raise json_syntax.too_deep(self.max_depth)
        self.meter.charge(memory.OBJECT_BYTES, PARSING)
        members: dict[str, Any] = {}
        position = self.token(start + 1)
        if self.body.startswith(b"}", position):
            return {}, position + 1
        self._objects += 1
        for _ in range(_MEMBERS_READ_SINGLY if self._objects <= _OBJECTS_READ_SINGLY else 0):
            self._expect(b'"', position)
            key, position = self.value(position, stop, depth + 1)
            member, position = self.value(self._expect(b":", position), stop, depth + 1)
            members.setdefault(key, member)
            if self.body.startswith(b"}", position := self.token(position)):
                return members, position + 1
            position = self._expect(b",", position)
        members.clear()
        end = self._cuts(start, depth)[-1] + 1
        return self._load(start, end), end

    def _expect(self, character: bytes, position: int) -> int:
        if not self.body.startswith(character, position := self.token(position)):
            raise syntax_error(repr(character.decode()), self.body, position)
        return position + 1

    def _scalar_end(self, start: int) -> int:
        if not self.body.startswith(b'"', start):
            match = _LITERAL_END.search(self.body, start)
            return match.start() if match else start
        end = start
        while (end := self.body.find(b'"', (last := end) + 1)) >= 0:
            if self.body[end - 1] != ord("\\"):
                return end + 1
            between = self.body[last:end]
            if (len(between) - len(between.rstrip(b"\\"))) % 2 == 0:
                return end + 1
            self.meter.check()
        raise syntax_error("a closing quote", self.body, len(self.body))
