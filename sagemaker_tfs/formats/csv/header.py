"""Tell a CSV file's separator and its header from its first rows."""

import re
from dataclasses import dataclass
from itertools import islice

from sagemaker_tfs.budget import Meter, Scratch
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.csv import rows as csv_rows
from sagemaker_tfs.formats.csv.cells import means_missing
from sagemaker_tfs.formats.csv.rows import Row
from sagemaker_tfs.formats.options import TableOptions
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

HEAD_ROWS = 12
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)|true|false")
_NAME = re.compile(r"[\W_]*[^\W\d_]")
# Words that stand where a value should, although `[table] missing` does not replace them.
_NO_VALUE = re.compile(r"#(value|div/0|ref|num|null|name)[!?]|unknown|undefined|nat|n\.?d\.?")


@dataclass(frozen=True, slots=True)
class Expected:
    """What the model says of its table."""

    signature: Signature  # with the inputs that columns can name
    options: TableOptions
    needs_names: bool  # since its inputs have no order

    @property
    def spec(self) -> TensorSpec:
        return next(iter(self.signature.inputs.values()))

    @property
    def takes_empty_rows(self) -> bool:
        signature = self.signature
        return self.options.missing is not None or all(
            spec.dtype.kind == "string" or name in signature.optional_inputs
            for name, spec in signature.inputs.items()
        )

    @property
    def is_text(self) -> bool:
        """Whether any row at all could be data."""
        return not self.needs_names and self.spec.dtype.kind == "string"


def first_rows(text: bytes, separator: str, padded: bool, meter: Meter) -> list[Row]:
    """Leave out rows of empty cells, which show nothing of the layout, unless they are all."""
    rows = list(islice(csv_rows.read(text, separator, padded, meter), HEAD_ROWS))
    if any(csv_rows.is_empty(cells) for _, cells in rows):
        filled = (
            r for r in csv_rows.read(text, separator, padded, meter) if not csv_rows.is_empty(r[1])
        )
        return list(islice(filled, HEAD_ROWS)) or rows
    return rows


def find_separator(text: bytes, expected: Expected, meter: Meter) -> str:
    """Pick the separator that best explains the first rows."""
    declared_width = len(expected.options.columns) or (expected.spec.shape or (0,))[-1]

    scratch = Scratch(meter)

    def score(separator: str) -> tuple[bool, int]:
        scratch.release()
        if text.find(separator.encode(), 0, 1 << 20) < 0:
            return False, 0
        try:
            head = first_rows(text, separator, padded=True, meter=scratch)
        except InvalidInput:
            return False, -1
        index = by_names(head, expected)
        has_names = index is not None and len(head[index][1]) > 1
        widths = {len(cells) for _, cells in head}
        is_declared = declared_width > 1 and widths == {declared_width}
        if expected.is_text:  # text may hold any of them, so only names and shapes are evidence
            return has_names, int(is_declared)
        split = [cells for _, cells in head if len(cells) > 1]
        # Whole rows count, so that decimal commas do not outvote semicolons.
        numeric = sum(all(_is_number(c) or not c.strip() for c in cells) for cells in split)
        is_known = has_names or (is_declared and bool(expected.options.columns))
        return is_known, numeric * HEAD_ROWS + len(split)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    scratch.release()
    best = max(scores, key=scores.__getitem__)
    is_broken = not expected.is_text and scores[","][1] < 0
    return best if scores[best] > (False, 0) or is_broken else ","


def by_names(head: list[Row], expected: Expected) -> int | None:
    """Find the row that names the model's inputs, or the columns of its serving.toml."""
    declared = {named.key(name) for name in expected.options.columns or expected.options.keep}
    for index, (_, cells) in enumerate(head if declared else ()):
        if 2 * len(declared.intersection(map(named.key, cells))) > len(declared):
            # Only titles may stand above it. A row as full as this one is a record.
            return None if any(_filled(c) >= _filled(cells) for _, c in head[:index]) else index
    signature = expected.signature
    if expected.needs_names:
        found = [named.positions(cells, signature).keys() for _, cells in head]
        best = max(range(len(head)), key=lambda index: len(found[index]), default=None)
        required = signature.inputs.keys() - signature.optional_inputs
        return best if best is not None and found[best] and found[best] >= required else None
    if not head or not named.takes_one_column(expected.spec, len(head[-1][1])):
        return None
    for index, (_, cells) in enumerate(head[:1] if expected.is_text else head):
        if named.positions(cells, signature, elements=False):
            return index
        if any(map(_is_number, cells)):
            break
    return None


def before_numbers(head: list[Row]) -> int | None:
    """Find a row of names before the first number. Rows above it must look like titles."""
    count = next((i for i, (_, cells) in enumerate(head) if not _are_names(cells)), len(head))
    if count == 0:
        return None
    filled = [_filled(cells) for _, cells in head[:count]]
    if max(filled) == 1 and count < len(head) and len(head[count][1]) > 1:
        return count - 1  # only titles
    # A second row as full as the header is data gone wrong, and is reported as such.
    return filled.index(max(filled))


def is_title(cells: list[str], width: int) -> bool:
    return _filled(cells) == 1 and width > 1 and bool(cells[0].strip())


def _are_names(cells: list[str]) -> bool:
    """A row that mostly says "no value", in whatever words, is data."""
    words = [cell for cell in map(str.strip, cells) if cell]
    if any(map(_is_number, words)) or (len(words) > 1 and len(set(words)) == 1):
        return False
    # "Na" is sodium.
    gaps = {w for w in words if w != "Na" and (means_missing(w) or _NO_VALUE.fullmatch(w.lower()))}
    names = sum(bool(_NAME.match(word)) for word in words if word not in gaps)
    return names > sum(word in gaps for word in words)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip().lower()) is not None
