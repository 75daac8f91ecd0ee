"""Answer the commonest request, plain numbers as JSON or CSV, with all else decided beforehand.

It takes only what needs no fitting, and leaves any other body, and the wording of any mistake in
one, to the long way. A property test holds the two to the same answers.
"""

from typing import Literal

from sagemaker_tfs.budget import TOO_SMALL_TO_COUNT
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json import writer as json_writer
from sagemaker_tfs.formats.json.document import LONG_BYTES
from sagemaker_tfs.formats.json.plain_rows import PlainRows
from sagemaker_tfs.inference import answers, documents
from sagemaker_tfs.inference.backend import PredictCall, Target
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE


class Shortcut:
    def __init__(self, inference: Inference, target: Target) -> None:
        (spec,) = target.signature.inputs.values()
        self._inference, self._target, self._input = inference, target, spec.name
        self._version = str(target.model.version)
        self._rows = PlainRows(spec)
        self._max_bytes = _max_bytes(inference)
        relay, signature = inference.relay, target.signature
        can_relay = relay and "predict" in relay.methods and tfs_json.reads_alike_in_tfs(signature)
        self._relay = relay if can_relay else None

    @classmethod
    def of(cls, inference: Inference, target: Target) -> "Shortcut | None":
        signature, depth = target.signature, inference.rules.limits.json_depth
        if (
            target.is_plain
            and signature.name == DEFAULT_SIGNATURE
            and signature.name not in target.model.stateful  # since a refusal may be run again
            and len(signature.inputs) == 1
            and PlainRows.can_read(signature.only_input(""), _max_bytes(inference), depth)
        ):
            return cls(inference, target)
        return None

    def answer_json(self, body: bytes, context: RequestContext) -> bytes | None:
        """Return None if the request must go the long way."""
        if (size := len(body)) > self._max_bytes or not (rows := self._rows.count(body)):
            return None
        target, relay = self._target, self._relay
        context.model, context.version = target.model.name, self._version
        if relay and size <= relay.max_bytes and relay.is_open(target.model, size, context):
            context.lap(DECODE)
            try:
                return relay.send(target.model, "predict", body, context)
            except InvalidInput:
                if self._rows.read(body, rows) is None:  # the long way words a bad number
                    return None
                raise
        array = self._rows.read(body, rows)
        return None if array is None else self._run(array, "rows", context)

    def answer_csv(self, body: bytes, context: RequestContext) -> bytes | None:
        if len(body) > self._max_bytes or (array := self._rows.read_csv(body)) is None:
            return None
        context.model, context.version = self._target.model.name, self._version
        return self._run(array, None, context)

    def _run(self, array: Array, form: Literal["rows"] | None, context: RequestContext) -> bytes:
        context.lap(DECODE)
        call = PredictCall(self._target, {self._input: array})
        outputs = self._inference.backend.predict(call, context).outputs
        if len(outputs) == 1:
            ((name, output),) = outputs.items()
            if output.ndim and 0 < output.nbytes <= TOO_SMALL_TO_COUNT and output.dtype != object:
                return b'{"predictions":%b}' % json_writer.tensor(name, output)
        return documents.to_json(self._inference, answers.in_form(form, outputs), context)


def _max_bytes(inference: Inference) -> int:
    """A body has fewer elements than bytes."""
    return min(LONG_BYTES, inference.rules.limits.tensor_elements)
