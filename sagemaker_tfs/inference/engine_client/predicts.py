"""Write a PredictRequest, and read a PredictResponse."""

from functools import lru_cache

from sagemaker_tfs.inference.target import PredictCall, Prediction
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos.packed import PackedReply
from sagemaker_tfs.tensors import tensor_proto

_COPYING_IS_QUICKER = 32  # times, for each byte, than serializing strings


def cost(call: PredictCall) -> int:
    """Estimate the work of writing a call, in bytes to serialize."""
    total = 0
    for array in call.inputs.values():
        if array.dtype.hasobject:
            total += array.nbytes + sum(map(len, array.flat))
        else:
            total += array.nbytes // _COPYING_IS_QUICKER
    return total


def write(call: PredictCall, version: int) -> bytes:
    _, model, signature = call.target
    head = _head(model.name, version, signature.name, call.outputs) + call.unknown_fields
    return tensor_proto.append_map(head, serving.PredictRequest.INPUTS_FIELD_NUMBER, call.inputs)


def read(message: bytes, version: int) -> Prediction:
    reply = PackedReply.FromString(message)
    outputs = {
        name: tensor_proto.from_packed(name, reply.outputs[name]) for name in sorted(reply.outputs)
    }
    reply.ClearField("outputs")
    return Prediction(outputs, version, reply.SerializeToString())


@lru_cache(maxsize=1024)
def _head(name: str, version: int, signature: str, outputs: tuple[str, ...]) -> bytes:
    spec = ModelRef(name, version).to_spec(signature)
    return serving.PredictRequest(model_spec=spec, output_filter=outputs).SerializeToString()
