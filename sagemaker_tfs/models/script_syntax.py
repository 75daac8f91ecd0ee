"""Find a script's syntax errors without running it."""

import re
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

IMAGE_PYTHON = (3, 12)
# Python 3.12 added only these to the grammar: type parameters and aliases, and freer f-strings.
_F_STRING = rb"""\b(?i:r?fr?)(?P<quote>"{3}|'{3}|"|')"""
_NEW_ON_THE_LINE = re.compile(rb"\b(def|class)\s+[^\s(]+\s*\[|\btype\s+[^\s=]+.*=|" + _F_STRING)
# A field with its string's own quote in it can upset an older parser many lines later.
_OPEN_FIELD = re.compile(_F_STRING + rb"(?s:(?!(?P=quote)).)*?\{[^}]*?(?P=quote)")


class Findings(NamedTuple):
    errors: list[str]
    warnings: list[str]


def check(script: Path) -> Findings:
    """The modules beside the script get only warnings, since it may not import them."""
    found = Findings([], [])
    neighbours = sorted(set(script.parent.glob("[!.]*.py")) - {script})
    for path in filter(Path.is_file, (script, *neighbours)):
        source = path.read_bytes()
        if (error := _compile(source)) is None:
            continue
        line = f", line {error.lineno}" if error.lineno else ""
        text = f"code/{path.name}{line}: {type(error).__name__}: {error.msg}"
        if sys.version_info < IMAGE_PYTHON and _may_be_newer(source, error):
            here, there = (f"{v[0]}.{v[1]}" for v in (sys.version_info, IMAGE_PYTHON))
            found.warnings.append(
                f"{text}. This is Python {here}, and the image's {there} may accept it"
            )
        else:
            (found.errors if path == script else found.warnings).append(text)
    return found


def _compile(source: bytes) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<script>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:  # null bytes, or deep nesting
        return SyntaxError(str(error))
    return None


def _may_be_newer(source: bytes, error: SyntaxError) -> bool:
    first = error.lineno or 1
    lines = source.splitlines()[first - 1 : max(error.end_lineno or 0, first)]
    return (
        "f-string" in error.msg
        or any(map(_NEW_ON_THE_LINE.search, lines))
        or _OPEN_FIELD.search(source) is not None
    )
