"""Every format of /invocations, one row each. Routes, messages and commands all read this."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import PurePath

import falcon

from sagemaker_tfs.budget import COPIES
from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import arrow, examples, files, forms, images, npy, tfrecord
from sagemaker_tfs.formats.csv import reader as csv_reader
from sagemaker_tfs.formats.csv import writer as csv_writer
from sagemaker_tfs.formats.interface import UNBOUNDED_COST, Answer, Body, Inputs, Joining
from sagemaker_tfs.formats.json import body as json_body
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.formats.options import ModelOptions
from sagemaker_tfs.formats.text import reader as text_reader
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2.tensors import InferRequest
from sagemaker_tfs.tensors.signatures import Signature

# Writing a reply takes about so many times the size of its arrays.
TEXT_REPLY, BINARY_REPLY = 8, 4
# A compressed body is held with one copy. Its decoder charges for what it expands to.
_COMPRESSED = 2


def _by_size(body: Body) -> int:
    return len(body.data)


def _unbounded(_: Body) -> int:
    return UNBOUNDED_COST


@dataclass(frozen=True, eq=False)
class Format:
    media_type: str
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    decode: Callable[[Body, Signature], Inputs] | None = None
    # This comes before `decode`, for a body that can name its own signature, or be KServe's.
    parse: Callable[[Body], InferRequest | None] | None = None
    # This gives the serialized examples that classify and regress take.
    examples: Callable[[Body], Iterable[bytes]] | None = None
    encode: Callable[[Answer, Joining | None], bytes] | None = None
    cost: Callable[[Body], int] = _by_size  # of reading it, in bytes of JSON; much goes to a thread
    # A request reserves this multiple of its body, for the engine's copies and a likely reply too.
    memory_factor: int = COPIES
    reply_factor: int = TEXT_REPLY
    has_lines: bool = False  # one record on each
    loads_to_write: bool = False  # a library, on first use, so even a small reply needs a thread
    # Some types suit only some models. This takes the type that came, and the model.
    suits: Callable[[str, Signature, ModelOptions], bool] | None = None

    @property
    def is_read(self) -> bool:
        return bool(self.decode or self.parse)

    def is_for(self, media_type: str, signature: Signature, options: ModelOptions) -> bool:
        return not self.suits or self.suits(media_type, signature, options)


JSON = Format(
    "application/json",
    aliases=("", "*/*", "application/*"),
    suffixes=(".json",),
    parse=json_body.parse,
    decode=json_body.decode,
    cost=json_body.cost,
    encode=json_writer.encode,
)
JSON_LINES = Format(
    "application/jsonlines",
    aliases=(
        "application/jsons",
        "application/jsonl",
        "application/x-jsonlines",
        "application/x-ndjson",
    ),
    suffixes=(".jsonl", ".ndjson"),
    parse=json_body.parse_lines,
    decode=json_body.decode,
    cost=json_body.cost,
    encode=json_writer.encode_lines,
    has_lines=True,
)
PLAIN_TEXT = Format(
    "text/plain",
    decode=text_reader.decode_lines,
    has_lines=True,
    suits=lambda _, __, options: options.text is not None,
)
# This one also stands for every type that has no row.
FILE = Format(files.MEDIA_TYPE, decode=files.decode, cost=_unbounded, suits=files.suits)
_IMAGE = partial(Format, decode=images.decode, cost=_unbounded)


def _decode_upload(part: forms.Part, body: Body, signature: Signature) -> Inputs:
    """Clients seldom know the type of a file that they upload, so its suffix comes first."""
    declared, parameters = for_request(part.content_type)
    is_binary = part.content_type.startswith(files.BINARY_TYPES) and not signature.may_take_files
    media_type = part.content_type if is_binary else files.MEDIA_TYPE
    declared = None if declared and declared.media_type == forms.MEDIA_TYPE else declared
    for row in (BY_SUFFIX.get(PurePath(part.filename or "").suffix.lower()), declared, FILE):
        if row and row.decode and row.is_for(media_type, signature, body.options):
            return row.decode(replace(body, parameters=parameters), signature)
    raise InvalidInput(
        f"expected an uploaded file with one of the suffixes {', '.join(BY_SUFFIX)}, "
        f"got {quoted(part.filename)} of type {quoted(part.content_type)}"
    )


FORMATS = (
    JSON,
    JSON_LINES,
    PLAIN_TEXT,
    Format(
        "text/csv",
        aliases=("application/csv", "text/tab-separated-values"),
        suffixes=(".csv", ".tsv"),
        decode=csv_reader.decode,
        encode=csv_writer.encode,
        has_lines=True,
    ),
    Format(
        npy.NPY,
        suffixes=(".npy",),
        decode=npy.decode_npy,
        encode=npy.encode_one,
        cost=npy.cost,
        reply_factor=BINARY_REPLY,
    ),
    Format(
        npy.NPZ,
        suffixes=(".npz",),
        decode=npy.decode_npz,
        encode=npy.encode_all,
        memory_factor=_COMPRESSED,
        cost=_unbounded,
        reply_factor=BINARY_REPLY,
    ),
    Format(
        arrow.PARQUET,
        aliases=("application/vnd.apache.parquet", "application/parquet"),
        suffixes=(".parquet", ".pq"),
        decode=arrow.decode_parquet,
        encode=partial(arrow.encode, arrow.PARQUET),
        memory_factor=_COMPRESSED,
        cost=_unbounded,
        loads_to_write=True,
    ),
    Format(
        arrow.STREAM,
        aliases=("application/x-apache-arrow-stream", "application/x-arrow"),
        suffixes=(".arrows",),
        decode=arrow.decode_ipc,
        encode=partial(arrow.encode, arrow.STREAM),
        reply_factor=BINARY_REPLY,
        cost=_unbounded,
        loads_to_write=True,
    ),
    Format(
        arrow.FILE,
        aliases=("application/x-feather",),
        suffixes=(".arrow", ".feather"),
        decode=arrow.decode_ipc,
        encode=partial(arrow.encode, arrow.FILE),
        reply_factor=BINARY_REPLY,
        cost=_unbounded,
        loads_to_write=True,
    ),
    _IMAGE("image/jpeg", ("image/jpg",), (".jpg", ".jpeg")),
    _IMAGE("image/png", (), (".png",)),
    _IMAGE("image/webp", (), (".webp",)),
    _IMAGE("image/bmp", ("image/x-ms-bmp",), (".bmp",)),
    _IMAGE("image/gif", (), (".gif",)),
    _IMAGE("image/tiff", (), (".tif", ".tiff")),
    _IMAGE("application/x-image"),
    FILE,
    Format(forms.MEDIA_TYPE, decode=partial(forms.decode, _decode_upload), cost=_unbounded),
    Format(examples.MEDIA_TYPE, decode=examples.decode, examples=examples.serialized),
    Format(
        tfrecord.MEDIA_TYPE,
        suffixes=(".tfrecord", ".tfrecords"),
        decode=tfrecord.decode,
        examples=tfrecord.serialized,
    ),
    Format(v2_body.MEDIA_TYPE, parse=v2_body.parse_with_parameter, cost=v2_body.cost),
)
BY_SUFFIX = {suffix: row for row in FORMATS if row.is_read for suffix in row.suffixes}
_BY_TYPE = {name: row for row in FORMATS for name in (row.media_type, *row.aliases)}
# AWS answers a request for JSON Lines with TF Serving's whole document, on one line.
_DOCUMENT_AS_LINE = replace(JSON, media_type=JSON_LINES.media_type)


@lru_cache(maxsize=256)
def for_request(content_type: str) -> tuple[Format | None, dict[str, str]]:
    """Return the header's format, if it is one of ours, and its parameters."""
    name, parameters = falcon.parse_header(content_type)
    return _BY_TYPE.get(name.lower()), parameters


def memory_factor(content_type: str) -> int:
    """A type that we do not know may be meant for a script, or hold a KServe request."""
    row = for_request(content_type)[0]
    return row.memory_factor if row else COPIES


@lru_cache(maxsize=256)
def for_reply(accept: str, line_is_record: bool) -> Format:
    """Pick the best of the formats that we write. As on AWS, anything else gets JSON."""
    best, best_quality = JSON, 0.0
    for entry in accept.split(","):
        row, parameters = for_request(entry)
        is_json = entry.partition(";")[0].strip().lower() == JSON.media_type
        with suppress(ValueError):
            quality = float(parameters.get("q", 1))
            # JSON wins a tie, since clients that list it were written against AWS's replies.
            wins = quality > best_quality or (quality == best_quality and is_json)
            if row and row.encode and wins:
                best, best_quality = row, quality
    return _DOCUMENT_AS_LINE if best is JSON_LINES and not line_is_record else best
