"""Which files to read, in what formats, and an output that appears whole or not at all."""

import codecs
import gzip
import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats import arrow
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.tools.harness.client import media_type
from sagemaker_tfs.tools.transform.replies import CSV, JSON_LINES
from sagemaker_tfs.tools.transform.rows import BYTES_AS_TEXT

_TYPES = {
    **dict.fromkeys((".bmp", ".gif", ".webp"), "application/x-image"),
    **{suffix: row.media_type for suffix, row in formats.BY_SUFFIX.items()},
}
_LITTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "_SUCCESS"}


class Source(NamedTuple):
    path: Path
    name: str  # within the input folder
    content_type: str
    size: int


def is_gzip(name: str) -> bool:
    return name.lower().endswith(".gz")


def suffix(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def type_of(name: str) -> str | None:
    return _TYPES.get(suffix(name))


def content_type(name: str, chosen: str | None, remedy: str = "") -> str:
    if found := chosen or type_of(name):
        return found
    raise SetupError(
        f"expected a file ending in {', '.join(sorted(_TYPES))}, with or without .gz, "
        f"got {name!r}; name its type with --content-type{remedy}"
    )


def usual_accept(content_type: str) -> str:
    """Answer a table in its own format, and all else in JSON Lines."""
    kind = media_type(content_type)
    return kind if kind in (CSV, arrow.PARQUET, arrow.STREAM) else JSON_LINES


def find(path: Path, chosen_type: str | None, patterns: list[str]) -> list[Source]:
    if path.is_file():
        return [Source(path, path.name, content_type(path.name, chosen_type), path.stat().st_size)]
    if not path.is_dir():
        got = "is neither" if path.exists() else "does not exist"
        raise SetupError(f"expected a file or a folder to score, but {path} {got}")
    sources = []
    for file in walk(path):
        name = file.relative_to(path).as_posix()
        if not patterns or any(fnmatchcase(name.lower(), p.lower()) for p in patterns):
            kind = content_type(name, chosen_type, ", or pick files as in --include '*.jpg'")
            sources.append(Source(file, name, kind, file.stat().st_size))
    if not sources:
        raise SetupError(
            f"no files in {path} match --include" if patterns else f"no files in {path}"
        )
    return sources


def walk(folder: Path, seen: frozenset[Path] = frozenset()) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in _LITTER:
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen | {folder.resolve()}:
            yield from walk(path, seen | {folder.resolve()})


def inflated(file: IO[bytes], source: Source) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip(source.name) else file


def wide_charset(content_type: str) -> str | None:
    """Return the charset, if it is one that cannot be cut at a line break's byte."""
    with suppress(LookupError):  # the server names an unknown one
        name = codecs.lookup(formats.for_request(content_type)[1]["charset"]).name
        if name.startswith(("utf-16", "utf-32")):
            return name
    return None


def with_parameters(content_type: str, parameters: Mapping[str, str]) -> str:
    merged = {**formats.for_request(content_type)[1], **parameters}
    return "; ".join([media_type(content_type), *map("=".join, merged.items())])


def lines(stream: IO[bytes], content_type: str) -> tuple[Iterator[str], str]:
    """Return the lines and their content type. A wide charset is recoded as UTF-8."""
    if not (charset := wide_charset(content_type)):
        return io.TextIOWrapper(stream, BYTES_AS_TEXT, newline=""), content_type
    kind = with_parameters(content_type, {"charset": "utf-8"})
    wide = io.TextIOWrapper(stream, charset, newline="")
    return (line.encode().decode(BYTES_AS_TEXT) for line in wide), kind


def check_output(output: Path, is_folder: bool, given: Path, sources: list[Source]) -> None:
    if output.exists():
        if not is_folder and any(output.samefile(source.path) for source in sources):
            raise SetupError(f"the output {output} is also an input; choose another name")
        if is_folder and (not output.is_dir() or any(output.iterdir())):
            raise SetupError(
                f"expected a new or empty folder for the outputs, but {output} is not; "
                "for one table, name a file such as scores.csv"
            )
        if is_folder and (os.path.ismount(output.resolve()) or output.samefile(".")):
            raise SetupError(
                f"the finished outputs cannot take the place of {output}, since it is a mount "
                "point or the current folder; name a new folder inside it"
            )
        if not is_folder and not output.is_file():
            raise SetupError(f"expected a file to write, but {output} is not one")
    if is_folder and output.resolve().is_relative_to(given.resolve()):
        raise SetupError(f"the output folder {output} is inside the input; choose another")


@contextmanager
def draft(output: Path, is_folder: bool) -> Iterator[Path]:
    """Give a hidden path beside the output, which takes its name if the block succeeds."""
    target = output.resolve()
    path = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        try:
            path.mkdir() if is_folder else path.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, path)
        except OSError as error:
            raise SetupError(f"cannot write {output}: {error.strerror}") from None
        yield path
        path.replace(target)
    finally:
        if is_folder:
            shutil.rmtree(path, ignore_errors=True)
        elif os.path.lexists(path):
            path.unlink()
