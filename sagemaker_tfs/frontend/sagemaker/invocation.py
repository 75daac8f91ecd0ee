"""Answer a body from a model: read it by its format, run it, and write the reply's format."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from sagemaker_tfs.errors import InvalidInput, NotFound, Unavailable, UnsupportedMedia, quoted
from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats import lines as line_writer
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.formats.interface import UNBOUNDED_COST, Answer, Body, Inputs, Joining, Lines
from sagemaker_tfs.formats.table import JSON, JSON_LINES, Format
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2.tensors import InferRequest
from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.inference import answers, documents, loose_json, v2
from sagemaker_tfs.inference.backend import Target
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.shortcut import Shortcut
from sagemaker_tfs.inference.tfs_uri import Attributes
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.tensors.columns import flattened
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.transport.replies import Reply


@lru_cache(maxsize=256)
def _shortcut_for(content_type: str) -> Callable[..., bytes | None] | None:
    row, parameters = formats.for_request(content_type)
    if row is JSON:
        return Shortcut.answer_json
    is_plain = all(
        (key, value.lower()) == ("charset", "utf-8") for key, value in parameters.items()
    )
    return Shortcut.answer_csv if row and row.media_type == "text/csv" and is_plain else None


class Invocation(NamedTuple):
    """What a request chose. The body is passed apart, since a script may replace it."""

    resources: Resources
    ref: ModelRef
    attributes: Attributes
    context: RequestContext
    script_hint: str  # why a script that might have taken this body is not in use

    def answer(self, data: bytes, content_type: str, reply_format: Format) -> Reply:
        if reply_format is JSON and (answer := _shortcut_for(content_type)):
            found = self.resources.table().memo.get(key := (self.ref, self.attributes))
            (shortcut,) = found or self._find_shortcut(key)
            if shortcut and (content := answer(shortcut, data, self.context)):
                return Reply(content)
        row, parameters = formats.for_request(content_type)
        if row is None or not row.is_read:
            raise self._unsupported(content_type)
        inference, body = self.resources.inference, self.body(data, parameters)
        parse, decode, cost = row.parse, row.decode, row.cost(body)
        result: Answer | bytes
        lines = Lines()
        if parse:
            request = inference.compute(cost, lambda: parse(body), self.context)
            if isinstance(request, InferRequest):
                return self._answer_v2(request)
            if not formats.writes_document(reply_format):
                request.text = b""  # so that it is not relayed
            result = loose_json.answer(inference, self.ref, request, body, self.context)
        elif (serialized := row.examples) and body.method in ("classify", "regress"):
            target = self.target(body)
            found = inference.compute(
                cost, lambda: examples.from_serialized(serialized(body), self.context), self.context
            )
            result = self._run_examples(target, body, found)
        else:
            assert decode
            result, lines = self.run(decode, body, cost, content_type)
        return self.reply(result, reply_format, data if row.has_lines else None, lines)

    def _find_shortcut(self, key: Hashable) -> tuple[Shortcut | None]:
        inference, attributes = self.resources.inference, self.attributes
        table = self.resources.table()
        if attributes.signature_name or attributes.method not in (None, "predict"):
            return table.remember(key, (None,))
        try:
            target = inference.default_target(self.ref, "", self.context)
        except InvalidInput:  # the body may yet name a signature
            return table.remember(key, (None,))
        except (NotFound, Unavailable):  # which may pass, and a fault in the body comes first
            return (None,)
        finally:
            self.context.version = ""  # a body that cannot be read has reached none
        if int(attributes.model_version or target.model.version) != target.model.version:
            return (None,)  # [traffic] has changed since it picked the version in the key
        return table.remember(key, (Shortcut.of(inference, target),))

    def body(self, data: bytes, parameters: Mapping[str, str]) -> Body:
        settings, attributes = self.resources.settings, self.attributes
        return Body(
            data,
            settings.limits,
            parameters,
            attributes.method or "predict",
            attributes.signature_name or "",
            attributes.image_scale,
            settings.jsonlines_per_record,
            is_piece=settings.batch_transform,
            meter=self.context,
        )

    def target(self, body: Body) -> Target:
        return self.resources.inference.default_target(self.ref, body.signature_name, self.context)

    def run(
        self, decode: Callable[[Body, Signature], Inputs], body: Body, cost: int, content_type: str
    ) -> tuple[Answer, Lines]:
        inference, target = self.resources.inference, self.target(body)
        takes_features = body.method != "multi-inference" and target.signature.traits.features
        if body.method != "predict" and not takes_features:
            raise InvalidInput(
                f"tfs-method={body.method} takes JSON examples or serialized tf.Examples, "
                f"got {quoted(content_type)}"
            )
        body.options = target.options
        inputs = inference.decode(target, partial(decode, body), cost, self.context)
        if body.method == "predict":
            return answers.predict(inference, target, inputs, self.context), inputs.lines
        (records,) = flattened(inputs.arrays).values()
        found = inference.compute(
            cost, lambda: examples.from_serialized(records.flat, self.context), self.context
        )
        return answers.with_kept(self._run_examples(target, body, found), inputs), inputs.lines

    def _run_examples(self, target: Target, body: Body, found: examples.Examples) -> Answer:
        inference, name = self.resources.inference, target.signature.name
        return documents.run_examples(inference, self.ref, body.method, name, found, self.context)

    def _answer_v2(self, request: InferRequest) -> Reply:
        inference = self.resources.inference
        target = inference.default_target(
            self.ref, request.text_parameter("signature_name"), self.context
        )
        request.parameters["signature_name"] = target.signature.name
        reply, json_bytes = v2.answer(inference, self.ref, request, self.context)
        return Reply(reply, v2_body.media_type(json_bytes))

    def reply(
        self, result: Answer | bytes, row: Format, request: bytes | None, lines: Lines
    ) -> Reply:
        if isinstance(result, bytes):
            is_lines = row.media_type == JSON_LINES.media_type
            return Reply(result, (JSON_LINES if is_lines else JSON).media_type)
        joining = Joining(request, lines) if self.resources.settings.batch_transform else None
        if joining and request and row.has_lines:
            self.context.charge(line_writer.peak_of_joining(request), "a line for each line")
        assert row.encode
        write = partial(row.encode, Answer(result.form, result.arrays, self.context), joining)
        least_cost = UNBOUNDED_COST if row.loads_to_write else 0
        written = self.resources.inference.encode(
            result.arrays, write, self.context, row.peak_of_reply, least_cost
        )
        return Reply(written, row.media_type)

    def _unsupported(self, content_type: str) -> UnsupportedMedia:
        name = content_type.partition(";")[0].strip().lower()
        hint = f"{self.script_hint}. " if self.script_hint else ""
        return UnsupportedMedia(
            f"Unsupported Media Type: {quoted(name)}. {hint}"
            f"Expected one of {', '.join(row.media_type for row in formats.FORMATS if row.is_read)}"
        )
