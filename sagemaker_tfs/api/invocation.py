"""One call of /invocations, with no script: decode by content type, run, encode by Accept."""

import codecs
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from sagemaker_tfs.api import media
from sagemaker_tfs.api.kserve import IMAGE_COST, KServe
from sagemaker_tfs.api.replies import Reply
from sagemaker_tfs.backend.interface import ModelRef, PredictCall, Trace
from sagemaker_tfs.codecs import (
    blobs,
    csv_input,
    csv_output,
    examples,
    images,
    json_document,
    json_output,
    kserve_rest,
    npy,
    tfrecord,
    tfs_json,
)
from sagemaker_tfs.codecs.attributes import Attributes
from sagemaker_tfs.codecs.json_output import Answer
from sagemaker_tfs.codecs.kserve_tensors import InferRequest
from sagemaker_tfs.errors import InvalidInput, UnsupportedMedia, from_status, listed, quoted
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature


@dataclass(slots=True)
class Invocation:
    kserve: KServe
    settings: Settings
    ref: ModelRef
    attributes: Attributes
    content_type: str
    reply_type: str
    body: bytes
    trace: Trace
    header_line: int | None = None  # of a CSV body

    def run(self) -> Reply:
        kind, parameters = media.parse(self.content_type)
        result: Answer | bytes | Reply
        if kind in (media.JSON, media.JSON_LINES):
            result = self._json(kind)
        elif kind == media.TRITON:
            length = parameters.get("json-header-size")
            result = self._v2(self.kserve.parse_body(self.ref, self.body, length, self.trace))
        elif kind in (media.EXAMPLE, media.TFRECORD):
            result = self._examples(kind)
        elif kind == media.CSV:
            result = self._csv(parameters)
        else:
            result = self._arrays(kind)
        return result if isinstance(result, Reply) else self.encode(result)

    def prepare(
        self, decode: Callable[[Signature], Arrays], cost: int | None = None
    ) -> PredictCall:
        if self._method != "predict":
            raise InvalidInput(
                f"tfs-method={self._method} takes JSON examples or serialized tf.Examples, "
                f"got {quoted(self.content_type)}"
            )
        return self.kserve.inference.prepare(self.ref, self._signature, decode, self.trace, cost)

    def encode(self, answer: Answer | bytes) -> Reply:
        inference = self.kserve.inference
        if isinstance(answer, bytes) or self._wants_document:
            kind = self.reply_type if self.reply_type == media.JSON_LINES else media.JSON
            return Reply(inference.to_json(answer), kind)
        return Reply(inference.encode(answer.arrays, lambda: self._write(answer)), self.reply_type)

    @property
    def _method(self) -> str:
        return self.attributes.method or "predict"

    @property
    def _signature(self) -> str:
        return self.attributes.signature_name or ""

    @property
    def _wants_document(self) -> bool:
        if self.reply_type == media.JSON_LINES:
            return not self.settings.jsonlines_per_record
        return self.reply_type == media.JSON

    def _json(self, kind: str) -> Answer | bytes | Reply:
        inference, depth = self.kserve.inference, self.settings.limits.json_depth

        def parse() -> tuple[Any, bool]:
            value, several = json_document.parse_records(self.body, depth)
            if kserve_rest.is_request(value):
                value = kserve_rest.from_document(value, memoryview(b""))
            return value, several

        value, several = inference.compute(len(self.body), parse)
        if isinstance(value, InferRequest):
            return self._v2(value)
        body = None
        if tfs_json.is_document(value):
            document = value
            body = self.body if self._wants_document and not self._signature else None
        elif self._method != "predict":
            document = {"examples": value if isinstance(value, json_document.LISTS) else [value]}
        elif several:
            document = {"instances": value}
        else:
            is_one = kind == media.JSON_LINES and self._is_one_record(value)
            document = {"instances": [value] if is_one else tfs_json.bare_rows(value)}
        if self._signature:
            document["signature_name"] = self._signature
        return inference.run_document(self.ref, self._method, document, self.trace, body)

    def _is_one_record(self, value: Any) -> bool:
        """A lone line holding a matrix is many rows on AWS, unless the model takes matrices."""
        model = self.kserve.inference.backend.metadata(self.ref, self.trace)
        specs = list(signatures.choose(model.signatures, self._signature).inputs.values())
        if len(specs) == 1 and specs[0].shape is not None:
            return len(specs[0].shape) == tfs_json.depth(value) + 1
        return self.settings.jsonlines_per_record

    def _v2(self, request: InferRequest) -> Reply:
        if self._signature:
            request.parameters["signature_name"] = self._signature
        request.parameters.setdefault("image_scale", self.attributes.image_scale or "")
        body, length = self.kserve.answer(self.ref, request, self.trace)
        return Reply(
            body, media.JSON if length is None else f"{media.TRITON};json-header-size={length}"
        )

    def _examples(self, kind: str) -> Answer:
        inference = self.kserve.inference

        def records() -> list[bytes]:
            return list(tfrecord.records(self.body)) if kind == media.TFRECORD else [self.body]

        if self._method in ("classify", "regress"):
            data = inference.compute(len(self.body), lambda: examples.from_serialized(records()))
            return inference.run_examples(self.ref, self._method, self._signature, data, self.trace)
        call = self.prepare(lambda signature: blobs.as_strings(records(), signature, kind))
        return inference.predict_rows(call, self.trace)

    def _csv(self, parameters: dict[str, str]) -> Answer:
        def decode(signature: Signature) -> Arrays:
            table = csv_input.decode(self.body, signature, parameters, self.settings.limits)
            self.header_line = table.header_line
            return table.arrays

        call, inference = self.prepare(decode), self.kserve.inference
        try:
            return inference.predict_rows(call, self.trace)
        except InvalidInput:
            # AWS sends one column as a vector. A model that refuses that gets its declared [n, 1].
            (name, array), *others = call.inputs.items()
            declared = call.signature.inputs[name].shape or ()
            is_vector = not others and array.ndim == 1 and declared[1:] in ((1,), (-1,))
            if not is_vector or call.signature.name in call.model.stateful:
                raise
        return inference.predict_rows(replace(call, inputs={name: array[:, None]}), self.trace)

    def _arrays(self, kind: str) -> Answer:
        body, limits, scale = self.body, self.settings.limits, self.attributes.image_scale
        if kind == media.NPY:
            # Mostly the array only points at the body.
            call = self.prepare(lambda s: npy.decode_npy(body, s, limits), len(body) // 16)
        elif kind == media.NPZ:
            call = self.prepare(lambda s: npy.decode_npz(body, s, limits), IMAGE_COST)
        elif kind in media.IMAGES:
            call = self.prepare(lambda s: images.decode(body, s, scale, limits), IMAGE_COST)
        else:
            entry = self.kserve.table().models.get(self.ref.name)
            hint = f"{entry.script_hint}. " if entry and entry.script_hint else ""
            raise UnsupportedMedia(
                f"Unsupported Media Type: {quoted(kind)}. {hint}"
                f"Expected one of {', '.join(media.REQUEST_TYPES)}"
            )
        return self.kserve.inference.predict_rows(call, self.trace)

    def _write(self, answer: Answer) -> bytes:
        arrays, joins = answer.arrays, self.settings.batch_transform
        if self.reply_type == media.NPZ:
            return npy.encode_npz(arrays)
        if self.reply_type == media.NPY:
            if len(arrays) != 1:
                message = f"{media.NPY} holds one array, but the outputs are {listed(arrays)}"
                raise from_status(406, f"{message}; accept {media.NPZ}")
            return npy.encode_npy(*arrays.values())
        is_csv = self.reply_type == media.CSV
        parts: Iterable[list[bytes]] = (
            csv_output.records(part.arrays, joins) if is_csv else json_output.records(part)
            for part in json_output.in_parts(answer)
        )
        if joins and media.parse(self.content_type)[0] in (media.CSV, media.JSON_LINES):
            header = csv_output.header(arrays) if is_csv else b"null"
            parts = [self._line_for_line(list(chain.from_iterable(parts)), header)]
        return b"".join(b"\n".join([*lines, b""]) for lines in parts)

    def _line_for_line(self, records: list[bytes], header: bytes) -> list[bytes]:
        """Give a header or a blank line its own line, so that Batch Transform's join holds."""
        first = self.header_line or 0
        source = self.body.removeprefix(codecs.BOM_UTF8).splitlines()
        has_record = [n >= first and bool(line.strip(b" \t,;")) for n, line in enumerate(source)]
        if sum(has_record) != len(records):  # a record spans lines, so there is nothing to join
            return records
        remaining = iter(records)
        lines = [next(remaining) if filled else b"" for filled in has_record]
        if first:
            lines[first - 1] = header
        return lines
