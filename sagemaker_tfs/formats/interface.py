"""What a format is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.formats.options import NO_OPTIONS, ModelOptions
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.columns import Columns, Kept, Ragged
from sagemaker_tfs.tensors.dtypes import Array

UNBOUNDED_COST = 1 << 30  # of a small file that can hold a great deal, such as an image


@dataclass(slots=True)
class Body:
    """A request's bytes, and all else that bears on how to read them."""

    data: bytes
    limits: Limits = field(default_factory=Limits)
    parameters: Mapping[str, str] = field(default_factory=dict)  # of the content type
    method: str = "predict"
    signature_name: str = ""
    image_scale: str | None = None
    line_is_record: bool = False  # decides a lone JSON line, if the signature cannot
    is_piece: bool = False  # of a file that Batch Transform has split
    options: ModelOptions = NO_OPTIONS
    meter: Meter = UNMETERED
    parsed: Any = None  # what the format's `parse` has left for its `decode`


class Lines(NamedTuple):
    """Which of a body's lines hold records."""

    skipped: int = 0  # before the first record
    has_header: bool = False  # on the last of those
    separator: str = ""  # a line of only these is a record, unless no other follows


NO_LINES = Lines()


@dataclass(slots=True)
class Inputs:
    """What a decoder found in a body."""

    arrays: Mapping[str, Array | Ragged]
    # The request may choose the form of its reply. A script's own arrays come back as "arrays".
    form: Literal["rows", "columns", "arrays"] | None = None
    is_table: bool = False  # so a vector is one column
    is_one_record: bool = False  # for an input with no batch dimension, which the arrays lack too
    kept: dict[str, Kept] = field(default_factory=dict)
    otherwise: "Inputs | None" = None  # a second reading, in case this one does not fit
    lines: Lines = NO_LINES

    @property
    def are_records(self) -> bool:
        """Whether the first dimension counts records, each of which needs an answer."""
        return (self.is_table or self.form == "rows") and not self.is_one_record


class Answer(NamedTuple):
    """A model's outputs, and the form of the request that they answer."""

    form: Literal["rows", "columns", "arrays", "classify", "regress"]
    arrays: Columns
    meter: Meter = UNMETERED  # for an encoder to check between pieces


@dataclass(frozen=True, slots=True)
class Joining:
    """Batch Transform will join the reply to its request, line by line."""

    request: bytes | None  # if it is made of lines
    lines: Lines = NO_LINES
