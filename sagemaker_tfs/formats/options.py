"""What a model's serving.toml says, and its signature cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sagemaker_tfs.formats.text.tokenizer import Tokenizer
from sagemaker_tfs.tensors.dtypes import DType
from sagemaker_tfs.tensors.ranked import Labels
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec, default_name

INPUT_IDS, MASK, TYPE_IDS = "input_ids", "attention_mask", "token_type_ids"
EMBEDDING = "embedding"  # what a reply calls the one vector of a text


@dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] = ()  # of a table that has no header
    keep: tuple[str, ...] = ()  # copied to each record of the reply
    missing: float | None = None  # stands in for an empty cell; None makes one an error


class Geometry(NamedTuple):
    """How an input holds an image. A free height or width is -1."""

    axes: str  # such as NHWC
    height: int
    width: int
    channels: int


@dataclass(frozen=True)
class ImageOptions:
    geometry: Geometry | None = None  # None leaves it to the signature
    # Before a crop: the exact height and width, or the least that keep the image's proportions.
    resize: tuple[int, int] | None = None
    keeps_proportions: bool = False
    resample: str = "bilinear"
    is_bgr: bool = False
    scale: str = "none"
    mean: tuple[float, ...] = ()  # for each channel, or one for all
    std: tuple[float, ...] = ()
    refusal: str = ""  # This says why the model's preprocessing is not known, if it is not.


@dataclass(frozen=True)
class ClassOptions:
    output: str
    labels: Labels | None = None  # None numbers the classes
    top_k: int | None = None
    softmax: bool = False

    def ranking_problem(self, spec: TensorSpec, width: int) -> str | None:
        """Say why an output with this many scores in a row cannot be ranked, if it cannot."""
        names = len(self.labels.names) if self.labels else width
        if (width, names) == (1, 2) and spec.dtype.kind == "float":  # one sigmoid unit
            return None
        if names != width:
            return f"names: expected {width}, one for each score of output {spec}, got {names}"
        if not width:
            return f"output: expected at least one score in each row of {spec}, got none"
        if width == 1:
            return (
                f"names: {spec} has one score, which cannot be ranked; if it is a sigmoid unit, "
                'name both classes, such as ["no", "yes"]'
            )
        return None


@dataclass(frozen=True)
class TextOptions:
    tokenizer: Tokenizer
    columns: tuple[str, ...] = ()  # of a table; none means `text`, and `text_pair` if it is there
    max_length: int = 0  # in tokens, with the special ones
    truncate: bool = False
    truncates_left: bool = False
    strips: bool = False  # the spaces round a text, as sentence-transformers does
    lowercase: bool = False
    pad_id: int | None = None  # None takes the first of `pad_tokens` that the tokenizer knows.
    pad_tokens: tuple[str, ...] = ()
    may_pad: bool = False  # since padding would change no answer
    embedding: str | None = None  # the output from which it comes
    pooling: str | None = None  # None if the graph has pooled that output
    normalize: bool = False
    classes: ClassOptions | None = None  # for texts; token ids get those of ModelOptions
    sigmoid: bool = False  # of each class's score
    refusal: str = ""  # This says why the model cannot take text, if it cannot.

    @property
    def is_one_score(self) -> bool:
        """Whether the model gives a single score, as a reranker does, and not classes to rank."""
        return bool(self.classes and self.classes.labels and len(self.classes.labels.names) == 1)

    @property
    def for_records(self) -> "TextOptions":
        """Only Hugging Face's JSON gives a single score a label, and a sigmoid."""
        return replace(self, classes=None, sigmoid=False) if self.is_one_score else self


@dataclass(frozen=True)
class ModelOptions:
    table: TableOptions = TableOptions()
    image: ImageOptions = ImageOptions()
    classes: ClassOptions | None = None
    text: TextOptions | None = None

    def of(self, signature: Signature, signatures: Mapping[str, Signature]) -> "ModelOptions":
        """Return what applies to one of the model's signatures. All applies to the default one."""
        if (default := signatures.get(default_name(signatures), signature)) is signature:
            return self
        # Another signature that takes the same pixels needs them prepared in the same way.
        theirs, ours = (
            [(i.dtype, i.shape) for i in s.inputs.values()] for s in (default, signature)
        )
        return ModelOptions(image=self.image) if theirs == ours else NO_OPTIONS


NO_OPTIONS = ModelOptions()


def filler(dtype: DType, missing: float | None) -> Any:
    """Return what stands in for a missing value, or None if there is none that the type holds."""
    if missing is None:
        return None
    if dtype.kind == "int":
        bounds = np.iinfo(dtype.numpy)
        is_whole = float(missing).is_integer() and bounds.min <= missing <= bounds.max
        return int(missing) if is_whole else None
    as_bool = {0.0: False, 1.0: True}.get(missing)
    return {"string": "", "float": missing, "bool": as_bool}.get(dtype.kind)


def no_filler(dtype: DType, missing: float | None, got: str) -> str:
    """Word the refusal of a missing value."""
    remedy = (
        "`[table] missing` in serving.toml can give it a value"
        if missing is None
        else f"the `missing` of serving.toml is {missing}, which {dtype.name} cannot hold"
    )
    return f"expected a value of type {dtype.name}, got {got}; {remedy}"
