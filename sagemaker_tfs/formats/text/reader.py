"""Find the texts in a body. The usual decoders read them, given a signature of string inputs."""

import codecs
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sagemaker_tfs.errors import BadRecord, InvalidInput, listed
from sagemaker_tfs.formats import charsets, named
from sagemaker_tfs.formats.csv.layout import LayoutQuery
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.json import tables
from sagemaker_tfs.formats.json.document import LISTS, first_item
from sagemaker_tfs.formats.json.tfs import JsonRequest, is_named
from sagemaker_tfs.formats.options import INPUT_IDS, NO_OPTIONS
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

TEXT, TEXT_PAIR = "text", "text_pair"  # as transformers calls them
_HUGGING_FACE_COLUMN = "inputs"  # of the lines of its Batch Transform files
_PIECE_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class _EitherSignature(Signature):
    """A model's signature, which a table sees as string inputs if it has text and no token ids."""

    own: Signature | None = None
    text_columns: Sequence[str] = ()
    table_columns: Sequence[str] = ()
    found: set[str] = field(default_factory=set)  # which kinds of column the decoder has met
    unread: set[str] = field(default_factory=set)  # the other columns beside the text

    def as_named(self, names: Collection[str] = ()) -> Signature:
        assert self.own
        for given in (list(names), self.table_columns):
            if INPUT_IDS in named.positions(given, self.own):
                self.found.add(INPUT_IDS)
                break
            keys = set(map(named.key, given))
            wanted = self.text_columns or ((TEXT, TEXT_PAIR) if TEXT_PAIR in keys else (TEXT,))
            if not self.text_columns and TEXT not in keys and _HUGGING_FACE_COLUMN in keys:
                wanted = (_HUGGING_FACE_COLUMN,)
            if keys.intersection(map(named.key, wanted)):
                self.found.add(TEXT)
                self.unread.update(keys - set(map(named.key, wanted)))
                return _of_strings(self.name, wanted)
        return self.own


def either(signature: Signature, columns: Sequence[str], table_columns: Sequence[str]) -> Signature:
    own = signature
    parts = own.name, own.method, own.inputs, own.outputs, own.optional_inputs, own.traits
    return _EitherSignature(*parts, own, columns, table_columns)


def decode(
    decoder: Callable[[Body, Signature], Inputs], body: Body, signature: Signature
) -> Inputs:
    """Return token ids as `decoder` reads them, or else one array of texts, a row for each."""
    options, table_columns = body.options.text, body.options.table.columns
    assert options
    view = either(signature, options.columns, table_columns)
    if body.parsed and type(body.parsed.document.get(_HUGGING_FACE_COLUMN)) is str:
        body.parsed = JsonRequest({"instances": [body.parsed.document]})  # It is a lone line.
    if body.parsed and _holds_strings(body.parsed.document.get("instances"), bool(table_columns)):
        view = _of_strings(signature.name, (TEXT,))
    try:
        inputs = decoder(body, view)
    except InvalidInput as error:
        if isinstance(view, _EitherSignature) and not (
            view.found or isinstance(error, LayoutQuery)
        ):
            _add_hint(error, options.columns or (TEXT,))
        raise
    if INPUT_IDS in inputs.arrays:
        return inputs
    inputs = _as_texts(inputs.otherwise or inputs, view, options.columns)
    if isinstance(view, _EitherSignature) and options.is_one_score and not options.columns:
        unread = view.unread - set(map(named.key, body.options.table.keep))
        if unread and texts_of(inputs).shape[1] == 1:
            raise InvalidInput(
                f"one of the columns {listed(unread)} may be the second text of a pair; call that "
                f"{TEXT_PAIR!r}, or name the columns of text in `[text] column`"
            )
    return inputs


def from_json(items: Any, body: Body) -> Array:
    """Read a list of texts, of pairs, or of objects with `text` and maybe `text_pair`."""
    first = first_item(items)
    names = (TEXT, TEXT_PAIR) if is_named(first) and TEXT_PAIR in first else (TEXT,)
    if is_named(first) and (unknown := first.keys() - set(names)):
        raise InvalidInput(f"expected only {TEXT!r} and {TEXT_PAIR!r}, got {listed(unknown)} too")
    view: Signature = _of_strings("", names)
    if is_named(first):
        view = _EitherSignature("", "", view.inputs, {}, own=view)
    request = JsonRequest({"instances": items})
    inputs = tables.decode(request, view, replace(body, options=NO_OPTIONS))
    return texts_of(_as_texts(inputs, view, ()))


def texts_of(inputs: Inputs) -> Array:
    texts = inputs.arrays[TEXT]
    assert isinstance(texts, np.ndarray)
    return texts


def decode_lines(body: Body, _: Signature) -> Inputs:
    """In text/plain, each line that is not blank is one text, as Batch Transform would split it."""
    data = charsets.as_utf8(body.data, body.parameters.get("charset", "utf-8"), "text", body.meter)
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    lines: list[bytes] = []
    while start < len(data):
        body.meter.check()
        end = data.find(b"\n", start + _PIECE_BYTES) + 1 or len(data)
        breaks = data.count(b"\n", start, end) + data.count(b"\r", start, end)
        body.meter.charge(2 * (end - start) + breaks * footprint.OBJECT, "the lines of text")
        lines += [line for line in data[start:end].splitlines() if line.strip(b" \t")]
        start = end
    if not lines:
        raise InvalidInput("expected a text on each line, got an empty body")
    return Inputs({TEXT: dtypes.strings(lines)}, "rows")


def _of_strings(name: str, columns: Sequence[str]) -> Signature:
    inputs = {column: TensorSpec(column, dtypes.STRING, (-1,)) for column in columns}
    return Signature(name, "predict", inputs, {})


def _holds_strings(instances: Any, lists_are_records: bool) -> bool:
    first = first_item(instances) if isinstance(instances, LISTS) else None
    if isinstance(first, LISTS) and not lists_are_records:
        first = first_item(first)
    return isinstance(first, str)


def _as_texts(inputs: Inputs, view: Signature, columns: Sequence[str]) -> Inputs:
    """A list of two strings is a pair only where it has no name. A named pair has two names."""
    order = [*columns, TEXT, TEXT_PAIR, _HUGGING_FACE_COLUMN]
    parts = [inputs.arrays[name] for name in sorted(inputs.arrays, key=order.index)]
    arrays = [np.atleast_1d(part) for part in parts if isinstance(part, np.ndarray)]
    shapes = {array.shape for array in arrays}
    allowed = ((), (1,)) if isinstance(view, _EitherSignature) else ((), (1,), (2,))
    if len(arrays) < len(parts) or len(shapes) > 1 or arrays[0].shape[1:] not in allowed:
        got = ", ".join(
            str(list(part.shape)) if isinstance(part, np.ndarray) else "lists of several lengths"
            for part in parts
        )
        raise InvalidInput(f"expected one text in every record, or a pair in every one, got {got}")
    if not len(arrays[0]):
        raise InvalidInput("expected at least one text, got none")
    return replace(inputs, arrays={TEXT: np.column_stack(arrays)}, otherwise=None)


def _add_hint(error: InvalidInput, columns: Sequence[str]) -> None:
    hint = f". To send text, call its column {listed(columns)}, or set `[text] column`"
    error.args = (f"{error}{hint}",)
    if isinstance(error, BadRecord):
        error.reason += hint
        error.fields = {**error.fields, "reason": error.reason}
