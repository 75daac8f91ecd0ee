"""How a CSV file is written. It is decided once for a file, and holds for all of its pieces.

A client that cuts a file asks for the layout by sending the file's start as `text/csv;
query=layout`, which runs nothing. It then declares that layout in the content type of each piece.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sagemaker_tfs.errors import InvalidInput, listed, quoted

NO_SEPARATOR = "\x1f"  # the csv module needs one, and text does not hold this control character
POINT, COMMA = "point", "comma"
_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "none": NO_SEPARATOR}
_DECLARED = re.compile(rf"({'|'.join(_SEPARATORS)})-(\d{{1,9}})-(\d{{1,9}})(-header)?(-padded)?")


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str = ","
    width: int = 1  # any cells after these must be empty, as trailing separators leave them
    skipped_lines: int = 0  # lines before the data
    has_header: bool = False  # the last row of those lines names the columns
    padded: bool = False  # spaces round the cells are layout, not text
    decimal: str | None = None  # POINT, COMMA, or None while it is not known

    def parameters(self) -> dict[str, str]:
        """Return the parameters of the content type that declare this layout."""
        name = next(name for name, mark in _SEPARATORS.items() if mark == self.separator)
        parts = [name, str(self.width), str(self.skipped_lines)]
        if self.has_header:
            parts.append("header")
        if self.padded:
            parts.append("padded")
        return {"layout": "-".join(parts)} | ({"decimal": self.decimal} if self.decimal else {})

    @classmethod
    def declared(cls, parameters: Mapping[str, str]) -> "Layout | None":
        if (text := parameters.get("layout")) is None:
            return None
        if not (match := _DECLARED.fullmatch(text)) or not int(match[2]):
            raise InvalidInput(f"expected a layout as query=layout gives it, got {quoted(text)}")
        name, width, skipped, header, padded = match.groups()
        decimal = choice(parameters, "decimal", POINT, COMMA)
        return cls(_SEPARATORS[name], int(width), int(skipped), bool(header), bool(padded), decimal)


class LayoutQuery(InvalidInput):
    """A body with `query=layout` is refused unscored, and the refusal holds the answer."""

    def __init__(
        self, layout: Layout, needed_header: list[str] | None, answers_header: bool
    ) -> None:
        super().__init__("no row was scored, since the content type asks for the layout alone")
        self.fields = {
            "parameters": layout.parameters(),
            "needed_header": needed_header,  # if the rows would be read otherwise without it
            "answers_header": answers_header,  # a CSV reply would start with a header
        }


def choice(parameters: Mapping[str, str], name: str, *allowed: str) -> str | None:
    value = parameters.get(name, "").lower() or None
    if value is not None and value not in allowed:
        raise InvalidInput(
            f"the {name} parameter must be one of {listed(allowed)}, got {quoted(value)}"
        )
    return value
