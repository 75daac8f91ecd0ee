"""What every adapter shares: find the signature, decode, call the Backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sagemaker_tfs.backend.interface import (
    DECODE,
    Backend,
    ModelRef,
    ModelVersion,
    PredictCall,
    Prediction,
    Trace,
    explain,
)
from sagemaker_tfs.codecs import examples, json_output, tfs_json
from sagemaker_tfs.codecs.json_output import Answer
from sagemaker_tfs.codecs.json_tensors import Rules
from sagemaker_tfs.codecs.tfs_json import Document
from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature

_T = TypeVar("_T")
_QUICK_BYTES = 64 * 1024


class Elsewhere(Protocol):
    def run(self, work: Callable[[], _T]) -> _T: ...


@dataclass(frozen=True)
class Relay:
    send: Callable[[ModelVersion, str, bytes, Trace], bytes]
    max_bytes: int
    methods: tuple[str, ...]


@dataclass(frozen=True)
class Inference:
    backend: Backend
    rules: Rules
    threads: Elsewhere | None = None
    relay: Relay | None = None

    def compute(self, size: int, work: Callable[[], _T]) -> _T:
        """Do work on `size` bytes, in a thread if it would hold up other requests."""
        return self.threads.run(work) if self.threads and size > _QUICK_BYTES else work()

    def encode(self, arrays: Arrays, work: Callable[[], _T]) -> _T:
        return self.compute(sum(array.nbytes for array in arrays.values()), work)

    def prepare(
        self,
        ref: ModelRef,
        signature_name: str,
        decode: Callable[[Signature], Arrays],
        trace: Trace,
        cost: int | None = None,
    ) -> PredictCall:
        model = self.backend.metadata(ref, trace)
        signature = signatures.choose(model.signatures, signature_name)
        inputs = self.compute(trace.body_bytes if cost is None else cost, lambda: decode(signature))
        trace.lap(DECODE)
        return PredictCall(ref, model, signature, inputs)

    def predict_rows(self, call: PredictCall, trace: Trace) -> Answer:
        """Answer in rows if the outputs allow it, for a request that chose no form."""
        outputs = self.predict(call, trace).outputs
        firsts = {array.shape[:1] for array in outputs.values()}
        return Answer("rows" if len(firsts) == 1 and () not in firsts else "columns", outputs)

    def predict(self, call: PredictCall, trace: Trace) -> Prediction:
        if call.outputs:
            call.signature.check_output_names(call.outputs)
        prediction = self.backend.predict(call, trace)
        call.inputs.clear()  # encoding the reply may need the memory
        return prediction

    def run_examples(
        self, ref: ModelRef, method: str, signature_name: str, data: serving.Input, trace: Trace
    ) -> Answer:
        spec = ref.to_spec(signature_name)
        trace.lap(DECODE)
        result: serving.ClassificationResult | serving.RegressionResult
        if method == "classify":
            classify = serving.ClassificationRequest(model_spec=spec, input=data)
            result = self.backend.classify(classify, trace).result
        else:
            regress = serving.RegressionRequest(model_spec=spec, input=data)
            result = self.backend.regress(regress, trace).result
        return self.compute(trace.body_bytes, lambda: examples.to_answer(result))

    def run_document(
        self,
        ref: ModelRef,
        method: str,
        document: Document,
        trace: Trace,
        body: bytes | None = None,
    ) -> Answer | bytes:
        """Answer TF Serving's JSON. Given the `body` that holds exactly it, this may relay that."""
        name = tfs_json.signature_name(document)
        if body is not None and (relayed := self._try_relay(ref, method, document, body, trace)):
            return relayed
        if method == "predict":
            call = self.prepare(
                ref, name, lambda s: tfs_json.decode(document, s, self.rules), trace
            )
            form = "rows" if "instances" in document else "columns"
            return Answer(form, self.predict(call, trace).outputs)  # type: ignore[arg-type]
        data = self.compute(trace.body_bytes, lambda: examples.from_json(document))
        if method == "multi-inference":
            return self._multi_inference(ref, examples.tasks_from_json(document), data, trace)
        return self.run_examples(ref, method, name, data, trace)

    def to_json(self, answer: Answer | bytes) -> bytes:
        if isinstance(answer, bytes):
            return answer
        return self.encode(answer.arrays, lambda: json_output.document(answer))

    def _try_relay(
        self, ref: ModelRef, method: str, document: Document, body: bytes, trace: Trace
    ) -> bytes | None:
        relay = self.relay
        if relay is None or len(body) > relay.max_bytes or method not in relay.methods:
            return None
        model = self.backend.metadata(ref, trace)
        signature = signatures.choose(model.signatures, tfs_json.signature_name(document))
        if body.startswith(b"\xef") or not tfs_json.reads_alike_in_tfs(signature):  # a BOM
            return None
        trace.lap(DECODE)
        try:
            return relay.send(model, method, body, trace)
        except InvalidInput as error:
            # Only a failed request is decoded, to say what the other route would say.
            if method != "predict":
                examples.from_json(document)
                raise
            inputs = tfs_json.decode(document, signature, self.rules)
            raise explain(error, signature, inputs) from None

    def _multi_inference(
        self, ref: ModelRef, tasks: list[serving.InferenceTask], data: serving.Input, trace: Trace
    ) -> bytes:
        for task in tasks:
            task.model_spec.MergeFrom(ref.to_spec())
        trace.lap(DECODE)
        request = serving.MultiInferenceRequest(tasks=tasks, input=data)
        results = self.backend.multi_inference(request, trace).results

        def write() -> bytes:
            found: list[Any] = [getattr(r, r.WhichOneof("result") or "") for r in results]
            return b",".join(json_output.content(examples.to_answer(result)) for result in found)

        return b'{"results":[%b]}' % self.compute(trace.body_bytes, write)
