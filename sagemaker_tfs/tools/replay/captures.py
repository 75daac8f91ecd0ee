"""Read the records of SageMaker Data Capture files, one at a time."""

import base64
import gzip
import io
import json
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from sagemaker_tfs.errors import SetupError, quoted
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.transform import files

LONGEST_LINE = 128 * MEGABYTE  # well above an endpoint's largest request and reply, in base64
_TYPE_BY_ENCODING = {"CSV": "text/csv", "JSON": "application/json", "BASE64": ""}
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff]*")  # `cat` keeps each file's byte order mark.
_MANIFEST = re.compile(rb'\s*\[\s*\{\s*"prefix"\s*:')
_DECODER = json.JSONDecoder()
_IS_MANIFEST = (
    "the file is a Batch Transform job's capture, which only lists its files; "
    "score those again with `sagemaker-tfs transform`"
)


class CaptureFile(NamedTuple):
    name: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]


class Payload(NamedTuple):
    body: bytes
    content_type: str  # empty if it was not recorded


class Record(NamedTuple):
    place: str  # file:line
    event: str | None
    attributes: str
    request: Payload
    reply: Payload | str  # or why there is none


class Unusable(NamedTuple):
    place: str
    reason: str  # one of a few, so that they can be counted
    detail: str = ""


class _Fault(Exception):
    """Its arguments are a reason, and perhaps a detail."""


def find(captures: Sequence[str], region: str | None) -> list[CaptureFile]:
    found = []
    for capture in captures:
        listed = _in_s3(capture, region) if capture.startswith("s3://") else _on_disk(Path(capture))
        if not listed:
            raise SetupError(f"no files in {capture}")
        found += listed
    return found


def _on_disk(path: Path) -> list[CaptureFile]:
    if not path.exists():
        raise SetupError(
            f"expected a capture file, a folder or an s3:// prefix, but {path} does not exist"
        )
    paths = files.walk(path) if path.is_dir() else [path]
    return [CaptureFile(str(p), p.stat().st_size, partial(_opened, p)) for p in paths]


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _in_s3(url: str, region: str | None) -> list[CaptureFile]:
    from sagemaker_tfs.tools.aws.objects import sizes_under, split_url
    from sagemaker_tfs.tools.aws.session import doing, open_session

    @contextmanager
    def downloaded(key: str) -> Iterator[IO[bytes]]:
        # S3 would hang up on a stream that is read only as fast as the model answers.
        with tempfile.TemporaryFile() as file:
            with doing(f"download s3://{bucket}/{key}"):
                s3.download_fileobj(bucket, key, file)
            file.seek(0)
            yield file

    bucket, prefix = split_url(url)
    with doing(f"list {url}"):
        s3 = open_session(region).client("s3")
        sizes = sizes_under(s3, bucket, prefix)
    folder = prefix.rstrip("/") + "/" if prefix else ""  # `iris` must not match `iris-old/`
    return [
        CaptureFile(f"s3://{bucket}/{key}", size, partial(downloaded, key))
        for key, size in sizes.items()
        if (key == prefix or key.startswith(folder)) and not key.endswith("/")
    ]


def read(file: CaptureFile, advance: Callable[[int], object]) -> Iterator[Record | Unusable]:
    """Call `advance` with the count of the file's bytes that have been read since the last call."""
    with file.open() as raw:
        unpacked = gzip.GzipFile(fileobj=raw) if files.is_gzip(file.name) else raw
        stream = cast(io.BufferedReader, unpacked)
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        number = position = 0
        try:
            if _MANIFEST.match(stream.peek(256)):
                yield Unusable(file.name, _IS_MANIFEST)
                return
            while line := text.readline(LONGEST_LINE):
                number += 1
                place = f"{file.name}:{number}"
                if len(line) == LONGEST_LINE and line[-1] != "\n":
                    yield Unusable(place, f"the line is over {LONGEST_LINE // MEGABYTE} MB")
                    while line and line[-1] != "\n":
                        line = text.readline(MEGABYTE)
                else:
                    yield from _records(line, place)
                if raw.seekable():
                    advance(raw.tell() - position)
                    position = raw.tell()
        except (OSError, EOFError, zlib.error) as error:  # An unknown number of records is lost.
            raise SetupError(f"cannot read {file.name} after line {number}: {error}") from None
        if not number:
            yield Unusable(file.name, "the file is empty")


def _records(line: str, place: str) -> Iterator[Record | Unusable]:
    """A line holds several records if files that lack a final line break were joined."""
    if "\0" in line or (not line.isascii() and _NOT_UTF8.search(line)):
        yield Unusable(place, "the line is not UTF-8 text")
        return
    end = 0
    while (start := cast(re.Match[str], _BETWEEN_RECORDS.match(line, end)).end()) < len(line):
        try:
            document, end = _DECODER.raw_decode(line, start)
            if not isinstance(document, dict):
                raise ValueError(f"got {quoted(line[start:].rstrip())}")
        except (ValueError, RecursionError) as error:
            detail = getattr(error, "msg", str(error)).removesuffix(" at").removesuffix(" starting")
            yield Unusable(place, "the line is not one whole JSON object", detail)
            return
        try:
            yield _record(document, place)
        except _Fault as fault:
            yield Unusable(place, *fault.args)


def _record(document: dict[str, Any], place: str) -> Record:
    if not isinstance(data := document.get("captureData"), dict):
        raise _Fault("the record has no captureData")
    request = _payload(data, "endpointInput")
    reply: Payload | str
    try:
        reply = _payload(data, "endpointOutput")
    except _Fault as fault:  # The request is still of use with --against.
        reply = fault.args[0]
    metadata = document.get("eventMetadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    event, attributes = metadata.get("eventId"), metadata.get("customAttributes")
    if isinstance(attributes, list) and all(isinstance(item, str) for item in attributes):
        attributes = ",".join(attributes)
    attributes = _header(attributes, "customAttributes")
    return Record(place, None if event is None else str(event), attributes, request, reply)


def _payload(data: dict[str, Any], name: str) -> Payload:
    if not isinstance(part := data.get(name), dict):
        raise _Fault(f"the record has no {name}")
    text, encoding = part.get("data"), str(part.get("encoding")).upper()
    if encoding not in _TYPE_BY_ENCODING:
        got = f"got {quoted(part.get('encoding'))}"
        raise _Fault(f"{name}'s encoding is not CSV, JSON or BASE64", got)
    if not isinstance(text, str):
        raise _Fault(f"{name}'s data is not a string", f"got {quoted(text)}")
    try:
        is_base64 = encoding == "BASE64"
        body = (
            base64.b64decode("".join(text.split()), validate=True) if is_base64 else text.encode()
        )
    except ValueError:
        raise _Fault(f"{name}'s data is not valid {encoding}", f"got {quoted(text)}") from None
    content_type = _header(part.get("observedContentType"), f"{name}'s observedContentType")
    return Payload(body, content_type or _TYPE_BY_ENCODING[encoding])


def _header(value: object, name: str) -> str:
    if value is None:
        return ""
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise _Fault(f"{name} cannot be sent as a header", f"got {quoted(value)}")
    return value.strip()
