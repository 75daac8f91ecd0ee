"""The steps that every protocol takes, in the order of this file.

    TFS URI --target--> a model version and one of its signatures
    bytes --decode--> arrays --answer (fit)--> call (batch, gRPC) --> arrays --encode--> bytes

TF Serving's and KServe's routes keep their own rules about shapes, so they go from `decode`
straight to `call`. Texts are tokenized before they are fitted, and pooled after the call.
"""

from collections.abc import Callable
from typing import TypeVar

from sagemaker_tfs import resources
from sagemaker_tfs.budget import COPIES, UNCOUNTED, MustWait
from sagemaker_tfs.formats.interface import Answer, Inputs
from sagemaker_tfs.formats.options import INPUT_IDS, TextOptions
from sagemaker_tfs.formats.table import TEXT_REPLY
from sagemaker_tfs.formats.text.reader import texts_of
from sagemaker_tfs.inference import fitting, ranking, text
from sagemaker_tfs.inference.batching import Batcher
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.engine_client.call_limits import CallLimits
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.target import PredictCall, Prediction, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.transport.threads import Threads

_T = TypeVar("_T")
_QUICK_BYTES = 64 * 1024
_LARGE_REPLY = 32 << 20  # at the peak of writing it
# Most formats hold the GIL, so more threads would add memory and no speed. With several, one huge
# body does not hold up every image.
_FORMAT_THREADS = 3


class Inference:
    def __init__(
        self,
        engines: EngineClient,
        limits: Limits,
        calls: CallLimits | None = None,
        batcher: Batcher | None = None,
    ):
        self.engines = engines
        self.limits = limits
        self.calls = calls or engines
        self._predict = (batcher or self.calls).predict
        self._batcher = batcher
        self._threads = Threads(_FORMAT_THREADS)

    def target(self, uri: TfsUri, signature_name: str, context: RequestContext) -> Target:
        context.tfs_method = uri.method
        model = self.engines.metadata(uri.model, context)
        return Target(uri, model, signatures.choose(model.signatures, signature_name))

    def default_target(self, uri: TfsUri, signature_name: str, context: RequestContext) -> Target:
        """Like `target`, but a model's only signature is its default."""
        context.tfs_method = uri.method
        model = self.engines.metadata(uri.model, context)
        if signature_name in ("", signatures.DEFAULT_SIGNATURE):
            signature_name = signatures.default_name(model.signatures)
        return Target(uri, model, signatures.choose(model.signatures, signature_name))

    def decode(self, cost: int, work: Callable[[], _T], context: RequestContext) -> _T:
        decoded = self.compute(cost, work, context)
        context.lap(DECODE)
        return decoded

    def answer(self, target: Target, inputs: Inputs, context: RequestContext) -> Answer:
        """Fit the inputs, call the model, and apply the model's serving.toml to its outputs."""
        options = target.options
        if options.text and INPUT_IDS not in inputs.arrays:
            texts = texts_of(inputs)
            answer, _ = self.answer_texts(target, texts, options.text.for_records, context)
            answer = answer._replace(form=inputs.form or "rows")
            return fitting.with_kept(answer, inputs) if inputs.kept else answer
        answer, inputs = fitting.run(self, target, inputs, context)
        if classes := options.classes:
            scores, spec = answer.arrays[classes.output], target.signature.outputs[classes.output]
            context.reserve(COPIES * scores.nbytes, "ranking the classes")
            ranked = self.compute(
                scores.nbytes, lambda: ranking.rank(scores, spec, classes), context
            )
            answer = Answer(
                answer.form if inputs.form else "rows", {classes.output: ranked}, context
            )
        return fitting.with_kept(answer, inputs) if inputs.kept else answer

    def answer_texts(
        self, target: Target, texts: Array, options: TextOptions, context: RequestContext
    ) -> tuple[Answer, int]:
        """Return the number of tokens too."""
        may_merge = bool(self._batcher and self._batcher.may_merge(target.model.name))
        return text.run(self, target, texts, options, context, may_merge)

    def call(self, call: PredictCall, context: RequestContext) -> Prediction:
        """Send arrays to an engine as they are, in a batch with others if batching is on."""
        if call.outputs:
            call.target.signature.check_output_names(call.outputs)
        # The arrays may be larger than the body that they came in, as after a cast.
        if (size := COPIES * sum([array.nbytes for array in call.inputs.values()])) > UNCOUNTED:
            context.reserve(size, "the decoded inputs")
        if size * (signature := call.target.signature).least_reply_bytes > UNCOUNTED:
            context.expect_reply(signature.likely_reply_bytes(call.inputs, call.outputs))
        prediction = self._predict(call, context)
        call.inputs.clear()  # Encoding the reply may need their memory.
        return prediction

    def encode(
        self,
        arrays: Columns,
        work: Callable[[], _T],
        context: RequestContext,
        factor: int = TEXT_REPLY,
        least_cost: int = 0,
    ) -> _T:
        """Writing takes about `factor` times the arrays' size. The sender counts the reply."""
        peak = factor * sum([array.nbytes for array in arrays.values()])
        if peak > UNCOUNTED:
            context.reserve(peak, "writing the reply")
        if peak > _LARGE_REPLY:  # It would otherwise come on top of what the earlier steps freed.
            self.compute(peak, resources.give_back_freed_memory, context)
        # The reservation shows long strings too, which an array's size leaves out.
        cost = max(peak, context.memory.size) // COPIES
        return self.compute(max(cost, least_cost), work, context)

    def compute(self, cost: int, work: Callable[[], _T], context: RequestContext) -> _T:
        """Do work worth `cost` bytes of parsing, in a thread if it would hold up other requests.

        Work whose charge does not fit yet is dropped, and begun again when there is room.
        """
        memory = context.memory
        charged, least = memory.charged, 0
        while True:
            try:
                return work() if cost <= _QUICK_BYTES else self._threads.run(work, context)
            except MustWait as shortage:
                size, what = max(shortage.size, least), shortage.what
            memory.charged = charged
            context.reserve(size, what)
            least = min(2 * size, memory.budget.limit)  # Doubling keeps the attempts few.
