"""Answer a body from a model: read it by its format, run it, and write the reply's format."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from sagemaker_tfs.errors import InvalidInput, UnsupportedMedia, quoted
from sagemaker_tfs.formats import examples
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.formats.interface import UNBOUNDED_COST, Answer, Body, Inputs, Joining, Lines
from sagemaker_tfs.formats.table import FILE, JSON, JSON_LINES, PLAIN_TEXT, Format
from sagemaker_tfs.formats.text import reader as text_reader
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2.tensors import InferRequest
from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.frontend.sagemaker import text_apis
from sagemaker_tfs.inference import example_methods, fitting, v2
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.target import Target
from sagemaker_tfs.inference.tfs_uri import Attributes, TfsUri
from sagemaker_tfs.tensors.columns import flattened
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.transport.replies import Reply


class Invocation(NamedTuple):
    """What a request chose. The body is passed apart, since a script may replace it."""

    resources: Resources
    uri: TfsUri
    attributes: Attributes
    context: RequestContext
    script_hint: str  # why a script that might have taken this body is not in use

    def answer(
        self, data: bytes, content_type: str, reply_format: Format, environ: Mapping[str, Any] = {}
    ) -> Reply:
        row, parameters = formats.for_request(content_type)
        row = row or FILE
        inference, context, body = (
            self.resources.inference,
            self.context,
            self.body(data, parameters),
        )
        cost = row.cost(body)
        if row.parse and (request := inference.compute(cost, partial(row.parse, body), context)):
            return self._answer_v2(request)
        assert row.decode
        if body.method == "multi-inference" and body.parsed:
            is_lines = reply_format.media_type == JSON_LINES.media_type
            results = example_methods.multi_inference(
                inference, self.uri, body.parsed.document, context
            )
            return Reply(results, (JSON_LINES if is_lines else JSON).media_type)
        if body.method in ("classify", "regress") and (body.parsed or row.examples):
            answer, lines = self._run_examples(row, body, cost), Lines()
        else:
            target = inference.default_target(self.uri, body.signature_name, context)
            if row.suits and not row.suits(_name(content_type), target.signature, target.options):
                raise self._unsupported(content_type)
            # Lines are records, so that a file's answers do not depend on how it is split.
            if body.parsed and target.options.text and body.method == "predict" and row is JSON:
                match text_apis.answer(
                    self.resources, target, body, context, reply_format, environ
                ):
                    case bytes(written):
                        return Reply(written)
                    case Answer() as answer:
                        return self.reply(answer, reply_format, None, Lines())
            answer, lines = self.run(row.decode, body, cost, content_type, target)
        return self.reply(answer, reply_format, data if row.has_lines else None, lines)

    def body(self, data: bytes, parameters: Mapping[str, str]) -> Body:
        settings, attributes = self.resources.settings, self.attributes
        return Body(
            data,
            settings.limits,
            parameters,
            self.uri.method,
            attributes.signature_name or "",
            attributes.image_scale,
            settings.jsonlines_per_record,
            settings.batch_transform,
            meter=self.context,
        )

    def run(
        self,
        decode: Callable[[Body, Signature], Inputs],
        body: Body,
        cost: int,
        content_type: str,
        target: Target | None = None,
    ) -> tuple[Answer, Lines]:
        resources, uri, _, context, _ = self
        inference = resources.inference
        target = target or inference.default_target(uri, body.signature_name, context)
        signature, is_predict = target.signature, uri.method == "predict"
        if not is_predict and (uri.method == "multi-inference" or not signature.traits.features):
            raise InvalidInput(
                f"tfs-method={uri.method} takes JSON examples or serialized tf.Examples, "
                f"got {quoted(content_type)}"
            )
        body.options = target.options
        if body.options.text:
            decode = partial(text_reader.decode, decode)
        inputs = inference.decode(cost, partial(decode, body, signature), context)
        if is_predict:
            return inference.answer(target, inputs, context), inputs.lines
        (records,) = flattened(inputs.arrays).values()
        data = inference.decode(
            cost, lambda: examples.from_serialized(records.flat, context), context
        )
        answer = example_methods.answer(inference, uri, signature.name, data, context)
        return fitting.with_kept(answer, inputs) if inputs.kept else answer, inputs.lines

    def reply(self, answer: Answer, row: Format, request: bytes | None, lines: Lines) -> Reply:
        joining = Joining(request, lines) if self.resources.settings.batch_transform else None
        assert row.encode
        write = partial(row.encode, answer, joining)
        least_cost = UNBOUNDED_COST if row.loads_to_write else 0
        written = self.resources.inference.encode(
            answer.arrays, write, self.context, row.reply_factor, least_cost
        )
        return Reply(written, row.media_type)

    def _run_examples(self, row: Format, body: Body, cost: int) -> Answer:
        """Classify or regress a body that holds examples, as JSON or serialized."""
        inference, context = self.resources.inference, self.context
        signature = inference.default_target(self.uri, body.signature_name, context).signature

        def decode() -> examples.Examples:
            if row.examples:
                return examples.from_serialized(row.examples(body), context)
            return examples.from_json(body.parsed.document, signature.traits.features, context)

        data = inference.decode(cost, decode, context)
        return example_methods.answer(inference, self.uri, signature.name, data, context)

    def _answer_v2(self, request: InferRequest) -> Reply:
        inference, uri = self.resources.inference, TfsUri(self.uri.model)
        name = request.text_parameter("signature_name")
        target = inference.default_target(uri, name, self.context)
        reply, json_bytes = v2.answer(inference, target, request, self.context)
        return Reply(reply, v2_body.media_type(json_bytes))

    def _unsupported(self, content_type: str) -> UnsupportedMedia:
        name = _name(content_type)
        hint = f"{self.script_hint}. " if self.script_hint else ""
        known = [row.media_type for row in formats.FORMATS if row.is_read and not row.suits]
        if name == PLAIN_TEXT.media_type:
            hint += "Raw text needs a model with an input 'input_ids' and a tokenizer.json. "
        return UnsupportedMedia(
            f"Unsupported Media Type: {quoted(name)}. {hint}Expected one of {', '.join(known)}"
        )


def _name(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()
