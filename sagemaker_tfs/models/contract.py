"""What a signature takes and gives on /invocations. OpenAPI, `inspect` and the page all read it."""

import base64
import io
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from PIL import Image

from sagemaker_tfs.formats import images, named
from sagemaker_tfs.formats.options import EMBEDDING, ClassOptions, ModelOptions, TextOptions
from sagemaker_tfs.formats.text.reader import TEXT
from sagemaker_tfs.models import samples
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Schema = dict[str, Any]  # in JSON Schema 2020-12, which OpenAPI 3.1 uses
Shape = tuple[int, ...] | None
Kind = Literal["table", "image", "text", "file", "tensors"]
_TYPES = {"float": "number", "int": "integer", "bool": "boolean", "string": "string"}
_FORMATS = {"float32": "float", "float64": "double", "int32": "int32", "int64": "int64"}
_FILE = {"type": "object", "properties": {"b64": {"type": "string"}}, "required": ["b64"]}
_MOST_CELLS = 128  # A longer record is a tensor, which nobody would type in.


@dataclass(frozen=True)
class Field:
    """One value of a record."""

    name: str
    dtype: dtypes.DType
    shape: Shape = ()
    is_required: bool = True

    @property
    def schema(self) -> Schema:
        return _tensor(self.dtype, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.example_shape)

    @property
    def example_shape(self) -> list[int]:
        return samples.shape_of(None if self.shape is None else (1, *self.shape))[1:]

    def example(self) -> Any:
        return np.full(self.example_shape, samples.ZEROS.get(self.dtype.kind, 0)).tolist()


@dataclass(frozen=True)
class Contract:
    kind: Kind
    fields: list[Field]
    is_bare: bool  # A record is its only field's value, and not an object.
    reply: Schema
    has_records: bool = True  # If not, the fields are whole tensors, under "inputs".

    @property
    def request(self) -> Schema:
        record = _object({f.name: f.schema for f in self.fields}, self._required)
        if self.kind in ("image", "file"):
            record = {"anyOf": [_FILE, self.fields[0].schema]}
        elif self.is_bare:
            record = self.fields[0].schema
        if not self.has_records:
            return _object({"inputs": record})
        return _object({"instances": {"type": "array", "items": record, "minItems": 1}})

    def example(self, most_values: int) -> dict[str, Any] | None:
        """Return a JSON body that works, unless it would need more values than this."""
        if self.kind in ("image", "file"):  # We cannot make up a file of an unknown format.
            return {"instances": [{"b64": _picture()}]} if self.kind == "image" else None
        fields = [field for field in self.fields if field.is_required] or self.fields
        if not fields or sum(field.size for field in fields) > most_values:
            return None
        values = {f.name: "a sample text" if self.kind == "text" else f.example() for f in fields}
        record = values[fields[0].name] if self.is_bare else values
        return {"instances": [record]} if self.has_records else {"inputs": record}

    @property
    def _required(self) -> list[str]:
        return [field.name for field in self.fields if field.is_required]


def of(signature: Signature, options: ModelOptions) -> Contract:
    view, keep = signature.as_named(), options.table.keep
    specs = list(view.inputs.values())
    if (text := options.text) and not text.refusal:
        fields = [Field(name, dtypes.STRING) for name in text.columns or [TEXT]]
        is_bare = len(fields) == 1 and not keep
        reply = _predictions(_text_outputs(signature, text.for_records), keep)
        return Contract("text", _with_kept(fields, keep), is_bare, reply)
    reply = _predictions(_outputs(signature, options.classes), keep)
    if len(specs) == 1 and (kind := _file_kind(specs[0], signature, options)):
        return Contract(kind, [_row(specs[0], view)], True, reply)
    if not specs or not all(map(_has_rows, specs)):
        fields = [
            Field(s.name, s.dtype, s.shape, s.name not in view.optional_inputs) for s in specs
        ]
        outputs = {n: _output(spec, spec.shape) for n, spec in signature.outputs.items()}
        whole = {} if options.classes or signature.traits.nests_outputs else _one_or_named(outputs)
        return Contract("tensors", fields, False, _object({"outputs": whole}), has_records=False)
    fields = _columns(options.table.columns, keep, view) or [_row(s, view) for s in specs]
    fields = _with_kept(fields, keep)
    is_bare = len(fields) == 1 and view is signature and not options.table.columns
    if is_bare and (fields[0].dtype, fields[0].shape) == (dtypes.STRING, ()):
        return Contract("text", fields, True, reply)
    is_small = all(f.size <= _MOST_CELLS and len(f.shape or ()) <= 1 for f in fields)
    return Contract("table" if is_small else "tensors", fields, is_bare, reply)


def _has_rows(spec: TensorSpec) -> bool:
    return (spec.shape or ())[:1] in ((-1,), (1,))


def _row(spec: TensorSpec, view: Signature) -> Field:
    shape = spec.shape and spec.shape[1:] if _has_rows(spec) else spec.shape
    return Field(spec.name, spec.dtype, shape, spec.name not in view.optional_inputs)


def _file_kind(spec: TensorSpec, signature: Signature, options: ModelOptions) -> Kind | None:
    if spec.dtype is dtypes.STRING:
        return signature.traits.decodes
    is_image = images.is_image_input(spec, options.image)
    return "image" if is_image and not images.refusal(spec, options.image) else None


def _columns(names: tuple[str, ...], keep: tuple[str, ...], view: Signature) -> list[Field]:
    """Type the columns of [table] by the inputs that they fill."""
    found = {}
    for name, indexes in named.positions(names, view).items():
        whole = _row(view.inputs[name], view)
        for index in indexes:
            is_cell = len(indexes) > 1 or whole.size == 1
            found[index] = replace(whole, name=names[index], shape=() if is_cell else whole.shape)
    if not found and len(view.inputs) == 1:
        (spec,) = view.inputs.values()
        takes_all = len(names) == _row(spec, view).size
        found = {i: Field(n, spec.dtype) for i, n in enumerate(names) if takes_all or n not in keep}
    return [found[index] for index in sorted(found)]


def _with_kept(fields: list[Field], keep: tuple[str, ...]) -> list[Field]:
    taken = {field.name for field in fields}
    return [Field(name, dtypes.STRING, (), False) for name in keep if name not in taken] + fields


def _outputs(signature: Signature, classes: ClassOptions | None) -> dict[str, Schema]:
    if classes:
        label = {"type": "string" if classes.labels else "integer"}
        ranked = _object({"label": label, "score": {"type": "number"}})
        return {classes.output: {"type": "array", "items": ranked}}
    if signature.traits.nests_outputs or not all(map(_has_rows, signature.outputs.values())):
        return {"": {}}  # Their shape is known only once the model has run.
    return {n: _output(spec, (spec.shape or ())[1:]) for n, spec in signature.outputs.items()}


def _text_outputs(signature: Signature, text: TextOptions) -> dict[str, Schema]:
    if text.embedding:
        return {EMBEDDING: _tensor(dtypes.BY_NAME["float32"], (-1,))}
    return _outputs(signature, text.classes) if text.classes else {"": {}}


def _output(spec: TensorSpec, shape: Shape) -> Schema:
    is_base64 = spec.dtype is dtypes.STRING and spec.name.endswith("_bytes")
    return _tensor(spec.dtype, shape, _FILE if is_base64 else None)


def _predictions(outputs: dict[str, Schema], keep: tuple[str, ...]) -> Schema:
    record = _one_or_named(outputs)
    if keep and record:  # A request without its kept columns is answered without them.
        with_ids = _object({name: {} for name in keep} | outputs, list(outputs))
        record = with_ids if len(outputs) > 1 else {"anyOf": [with_ids, record]}
    return _object({"predictions": {"type": "array", "items": record}})


def _one_or_named(outputs: dict[str, Schema]) -> Schema:
    return next(iter(outputs.values())) if len(outputs) == 1 else _object(outputs)


def _object(properties: dict[str, Schema], required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def _tensor(dtype: dtypes.DType, shape: Shape, element: Schema | None = None) -> Schema:
    if shape is None or dtype.kind not in _TYPES:
        return {"description": f"{dtype.name}, of any shape"}
    schema = element or {"type": _TYPES[dtype.kind]}
    if dtype.name in _FORMATS:
        schema["format"] = _FORMATS[dtype.name]
    for size in reversed(shape):
        bounds = {"minItems": size, "maxItems": size} if size >= 0 else {}
        schema = {"type": "array", "items": schema, **bounds}
    return schema


def _picture() -> str:
    Image.new("RGB", (samples.IMAGE_SIDE,) * 2, "gray").save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
