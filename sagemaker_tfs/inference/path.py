"""The steps that every protocol takes, in the order of this file.

    TFS URI --target--> a model version and one of its signatures
    bytes --decode--> arrays --answer (fit)--> call (batch, gRPC) --> arrays --encode--> bytes

TF Serving's and KServe's routes keep their own rules about shapes, so they go from `decode`
straight to `call`.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sagemaker_tfs import resources
from sagemaker_tfs.formats.interface import Answer, Inputs
from sagemaker_tfs.inference import fitting, ranking
from sagemaker_tfs.inference.batching import Batcher
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.inference.target import PredictCall, Prediction, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import footprint, signatures
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.transport.threads import Threads

_T = TypeVar("_T")
_QUICK_BYTES = 64 * 1024
_LARGE_REPLY = 32 << 20  # at the peak of writing it
_RANKING_COPIES = 6
# Most formats hold the GIL, so more threads would add memory and no speed. With several, one huge
# body does not hold up every image.
_FORMAT_THREADS = 3


class Inference:
    def __init__(self, engines: EngineClient, limits: Limits, batcher: Batcher | None = None):
        self.engines = engines
        self.limits = limits
        self._predict = (batcher or engines).predict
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
        decoded = work() if cost <= _QUICK_BYTES else self._threads.run(work, context)
        context.lap(DECODE)
        return decoded

    def answer(self, target: Target, inputs: Inputs, context: RequestContext) -> Answer:
        """Fit the inputs, call the model, and apply the model's serving.toml to its outputs."""
        answer, inputs = fitting.run(self, target, inputs, context)
        if classes := target.options.classes:
            scores, spec = answer.arrays[classes.output], target.signature.outputs[classes.output]
            context.charge(_RANKING_COPIES * scores.nbytes, "ranking the classes")
            ranked = self.compute(
                scores.nbytes, lambda: ranking.rank(scores, spec, classes), context
            )
            context.refund(max(_RANKING_COPIES * scores.nbytes - ranked.nbytes, 0))
            answer = Answer(
                answer.form if inputs.form else "rows", {classes.output: ranked}, context
            )
        return fitting.with_kept(answer, inputs) if inputs.kept else answer

    def call(self, call: PredictCall, context: RequestContext) -> Prediction:
        """Send arrays to an engine as they are, in a batch with others if batching is on."""
        if call.outputs:
            call.target.signature.check_output_names(call.outputs)
        prediction = self._predict(call, context)
        call.inputs.clear()  # Encoding the reply may need their memory.
        return prediction

    def encode(
        self,
        arrays: Columns,
        work: Callable[[], _T],
        context: RequestContext,
        peak_of: footprint.OfReply = footprint.as_text,
        least_cost: int = 0,
    ) -> _T:
        """Charge for writing a reply. Whoever sends it counts the reply itself."""
        size = sum([array.nbytes for array in arrays.values()])
        # Strings take a while to measure.
        peak = self.compute(size // 16, partial(peak_of, arrays), context)
        if peak <= _QUICK_BYTES and not least_cost:
            return work()
        context.charge(peak, "writing the reply")
        if peak > _LARGE_REPLY:  # It would otherwise come on top of what the earlier steps freed.
            self.compute(peak, resources.give_back_freed_memory, context)
        written = self.compute(max(peak // 8, least_cost), work, context)
        context.refund(peak)
        return written

    def compute(self, cost: int, work: Callable[[], _T], context: RequestContext) -> _T:
        """Do work worth `cost` bytes of parsing, in a thread if it would hold up other requests."""
        return work() if cost <= _QUICK_BYTES else self._threads.run(work, context)
