"""One call of /invocations that goes through a model's inference.py."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

from sagemaker_tfs.api import media
from sagemaker_tfs.api.invocation import Invocation
from sagemaker_tfs.api.replies import Reply
from sagemaker_tfs.backend.balancing import Load
from sagemaker_tfs.backend.client import no_engine
from sagemaker_tfs.backend.interface import DECODE, ENCODE, MODEL, ModelRef
from sagemaker_tfs.backend.table import EngineAddress, ModelEntry, ScriptAddress, tfs_path
from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.scripts.client import Exchange, ScriptClient
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature

ATTRIBUTES_HEADER = "X-Amzn-SageMaker-Custom-Attributes"


@dataclass(frozen=True)
class Scripts:
    client: ScriptClient
    load: Load

    def run(
        self,
        call: Invocation,
        entry: ModelEntry,
        script: ScriptAddress,
        raw_attributes: str | None,
        accept: str,
    ) -> Reply:
        if not entry.engines:
            raise no_engine(entry)
        engine = self.load.ranked(entry.engines)[0]
        fields = _context_fields(call, engine, raw_attributes, accept)
        exchange = self.client.open(call.kserve.table(), script, partial(_predict, call))
        self.load.add(engine, 1)  # the script may be calling it
        try:
            body = call.body if script.reads_body else b""
            exchange.send("invoke", fields, engine.serial, call.trace.deadline, body)
            message = exchange.receive()
        except BaseException:
            exchange.close()
            raise
        finally:
            self.load.add(engine, -1)
        return _finish(call, exchange, message)


def _context_fields(
    call: Invocation, engine: EngineAddress, raw_attributes: str | None, accept: str
) -> list[object]:
    attributes = call.attributes
    path = tfs_path(call.ref.name, attributes.model_version, attributes.model_label)
    return [
        call.ref.name if call.settings.multi_model else attributes.model_name,
        attributes.model_version,
        attributes.method,
        f"http://localhost:{engine.rest_port}{path}:{attributes.method or 'predict'}",
        str(engine.grpc_port),
        None,  # the script's process opens the channel
        raw_attributes,
        call.content_type or media.JSON,
        accept or media.JSON,
        len(call.body),
        int(seconds) if (seconds := call.settings.load_timeout) % 1 == 0 else seconds,
    ]


def _finish(call: Invocation, exchange: Exchange, message: wire.Message) -> Reply:
    streaming = False
    try:
        if message[0] == "forward":
            _, payload, has_output_handler = message
            call.trace.lap(DECODE)
            try:
                reply = _forward(call, payload, has_output_handler)
            except ServingError:
                exchange.send("stop")  # as on AWS, output_handler never sees an error
                raise
            if not has_output_handler:
                exchange.send("stop")
                return reply
            exchange.send("response", reply.body)
            message = exchange.receive()
            call.trace.lap(ENCODE)
        else:
            call.trace.lap(MODEL)
        content_type, attributes = message[-2:]
        headers = {} if attributes is None else {ATTRIBUTES_HEADER: attributes}
        body = message[1]
        if message[0] == "stream":
            # Until the first chunk, a failure can still have its own status.
            body = _started(exchange.chunks())
            streaming = True
        return Reply(body, content_type or media.JSON, headers=headers)
    finally:
        if not streaming:
            exchange.close()


def _started(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None] | bytes:
    def whole(first: bytes) -> Generator[bytes, None, None]:
        yield first
        yield from chunks

    first = next(chunks, None)
    return b"" if first is None else whole(first)


def _forward(call: Invocation, payload: bytes | wire.Packed | None, as_json: bool) -> Reply:
    """Run the model on what input_handler gave or, if there is none, on the request's body."""
    if as_json:
        call.reply_type = media.JSON
    if payload is None:
        return call.run()
    if isinstance(payload, bytes):
        call.trace.body_bytes = len(payload)
        call.body, call.content_type = payload, media.JSON
        return call.run()
    prepared = call.prepare(partial(_fit, payload), _size(payload))
    return call.encode(call.kserve.inference.predict_rows(prepared, call.trace))


def _predict(
    call: Invocation,
    packed: wire.Packed,
    name: str | None,
    version: int | None,
    label: str | None,
    signature: str | None,
) -> wire.Packed:
    ref = ModelRef(name or call.ref.name, version, label)
    if name is None:
        signature = signature or call.attributes.signature_name
        ref = call.ref if version is None and label is None else ref
    inference = call.kserve.inference
    prepared = inference.prepare(
        ref, signature or "", partial(_fit, packed), call.trace, _size(packed)
    )
    outputs = inference.predict(prepared, call.trace).outputs
    return inference.encode(outputs, lambda: wire.pack(outputs))


def _size(packed: wire.Packed) -> int:
    return sum(len(data) for _, _, data in packed.values()) // 16  # casting is quick


def _fit(packed: wire.Packed, signature: Signature) -> Arrays:
    arrays = wire.unpack(packed)
    if None in arrays:
        arrays = {signature.only_input("one array").name: arrays[None]}
    signature.check_input_names(arrays)
    return {name: cast(array, signature.inputs[name]) for name, array in arrays.items()}
