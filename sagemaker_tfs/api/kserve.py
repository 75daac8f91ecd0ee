"""KServe v2, whichever transport carries it, and its HTTP bodies."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version as package_version
from typing import Any

from sagemaker_tfs.api.inference import Inference
from sagemaker_tfs.backend.interface import ModelRef, Prediction, Trace
from sagemaker_tfs.backend.table import Table
from sagemaker_tfs.codecs import kserve_rest, kserve_tensors
from sagemaker_tfs.codecs.attributes import parse_version
from sagemaker_tfs.codecs.kserve_tensors import InferRequest
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, TensorSpec

SERVER_METADATA: dict[str, Any] = {
    "name": "sagemaker-tfs",
    "version": package_version("sagemaker-tfs"),
    "extensions": ["binary_tensor_data"],
}
IMAGE_COST = 1 << 30  # a small file can hold a great many pixels


def model_ref(name: str, version: str | None) -> ModelRef:
    return ModelRef(name, parse_version(version, "the model version") if version else None)


@dataclass(frozen=True)
class KServe:
    inference: Inference
    table: Callable[[], Table]

    def model_ready(self, ref: ModelRef) -> bool:
        entry = self.table().find(ref)
        entry.resolve(ref)
        return bool(entry.engines)

    def model_metadata(self, ref: ModelRef, signature_name: str, trace: Trace) -> dict[str, Any]:
        versions = sorted(self.table().find(ref).versions)
        found = self.inference.backend.metadata(ref, trace).signatures
        usual = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in found else next(iter(found), "")
        signature = signatures.choose(found, signature_name or usual)
        return {
            "name": ref.name,
            "versions": [str(version) for version in versions],
            "platform": "tensorflow_savedmodel",
            "inputs": [_describe(spec) for spec in signature.inputs.values()],
            "outputs": [_describe(spec) for spec in signature.outputs.values()],
        }

    def infer(self, ref: ModelRef, request: InferRequest, trace: Trace) -> Prediction:
        limits = self.inference.rules.limits
        if any(tensor.datatype == "BYTES" for tensor in request.inputs):
            cost = IMAGE_COST
        else:  # raw numbers are only pointed at
            cost = trace.body_bytes * any(
                not isinstance(t.data, memoryview) for t in request.inputs
            )
        name = request.text_parameter("signature_name")
        call = self.inference.prepare(
            ref,
            name,
            lambda signature: kserve_tensors.decode(request, signature, limits),
            trace,
            cost,
        )
        call.outputs = tuple(output for output, _ in request.outputs)
        return self.inference.predict(call, trace)

    def parse_body(
        self, ref: ModelRef, body: bytes, header_length: str | None, trace: Trace
    ) -> InferRequest:
        json_bytes = kserve_rest.header_length(header_length, body)
        if json_bytes == 0 and body:
            found = self.inference.backend.metadata(ref, trace).signatures
            return kserve_rest.from_raw(body, signatures.choose(found, ""))
        limits = self.inference.rules.limits
        return self.inference.compute(
            json_bytes, lambda: kserve_rest.parse(body, json_bytes, limits)
        )

    def answer(
        self, ref: ModelRef, request: InferRequest, trace: Trace
    ) -> tuple[bytes, int | None]:
        """Return the reply's body and, if binary outputs follow it, its JSON header's length."""
        prediction = self.infer(ref, request, trace)

        def encode() -> tuple[bytes, int | None]:
            parts = kserve_rest.encode(request, ref.name, prediction.version, prediction.outputs)
            return b"".join(parts), len(parts[0]) if len(parts) > 1 else None

        return self.inference.encode(prediction.outputs, encode)


def _describe(spec: TensorSpec) -> dict[str, Any]:
    # v2 has no way to say that the rank is unknown.
    shape = [-1] if spec.shape is None else list(spec.shape)
    return {"name": spec.name, "datatype": spec.dtype.kserve or "INVALID", "shape": shape}
