"""The steps of every prediction: find the signature, decode for it, and call the Backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from sagemaker_tfs import resources
from sagemaker_tfs.formats.json.tensors import Rules
from sagemaker_tfs.inference.backend import Backend, ModelVersion, PredictCall, Prediction, Target
from sagemaker_tfs.inference.context import DECODE, RequestContext
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.tensors import footprint, signatures
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.tensors.signatures import Signature

_T = TypeVar("_T")
_QUICK_BYTES = 64 * 1024
_LARGE_REPLY = 32 << 20  # at the peak of writing it


class Elsewhere(Protocol):
    def run(self, work: Callable[[], _T], context: RequestContext) -> _T: ...


@dataclass(frozen=True)
class Relay:
    """Sends TF Serving's JSON to an engine as it came."""

    send: Callable[[ModelVersion, str, bytes, RequestContext], bytes]
    is_open: Callable[[ModelVersion, int, RequestContext], bool]  # for a body of this size, now
    max_bytes: int
    methods: tuple[str, ...]


@dataclass(frozen=True)
class Inference:
    backend: Backend
    rules: Rules
    threads: Elsewhere | None = None
    relay: Relay | None = None

    def compute(self, cost: int, work: Callable[[], _T], context: RequestContext) -> _T:
        """Do work worth `cost` bytes of parsing, in a thread if it would hold up other requests."""
        return self.threads.run(work, context) if self.threads and cost > _QUICK_BYTES else work()

    def target(self, ref: ModelRef, signature_name: str, context: RequestContext) -> Target:
        model = self.backend.metadata(ref, context)
        return Target(ref, model, signatures.choose(model.signatures, signature_name))

    def default_target(self, ref: ModelRef, signature_name: str, context: RequestContext) -> Target:
        """Like `target`, but a model's only signature is its default."""
        model = self.backend.metadata(ref, context)
        if signature_name in ("", signatures.DEFAULT_SIGNATURE):
            signature_name = signatures.default_name(model.signatures)
        return Target(ref, model, signatures.choose(model.signatures, signature_name))

    def decode(
        self, target: Target, work: Callable[[Signature], _T], cost: int, context: RequestContext
    ) -> _T:
        decoded = self.compute(cost, lambda: work(target.signature), context)
        context.lap(DECODE)
        return decoded

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction:
        if call.outputs:
            call.target.signature.check_output_names(call.outputs)
        prediction = self.backend.predict(call, context)
        call.inputs.clear()  # encoding the reply may need the memory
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
        size = sum([array.nbytes for array in arrays.values()])  # strings take a while to measure
        peak = self.compute(size // 16, partial(peak_of, arrays), context)
        if peak <= _QUICK_BYTES and not least_cost:
            return work()
        context.charge(peak, "writing the reply")
        if peak > _LARGE_REPLY:  # or it would come on top of all that the earlier steps freed
            self.compute(peak, resources.give_back_freed_memory, context)
        written = self.compute(max(peak // 8, least_cost), work, context)
        context.refund(peak)
        return written
