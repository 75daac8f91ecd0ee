"""The Backend that workers use: it resolves versions in the table and calls the engines."""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

from sagemaker_tfs.backend import relay
from sagemaker_tfs.backend.balancing import Load
from sagemaker_tfs.backend.connections import Pool
from sagemaker_tfs.backend.interface import (
    MODEL,
    ModelRef,
    ModelVersion,
    PredictCall,
    Prediction,
    Trace,
    explain,
    first_task,
)
from sagemaker_tfs.backend.rpc import EngineChannel, NotSent
from sagemaker_tfs.backend.table import EngineAddress, ModelEntry, SharedTable, Table, tfs_path
from sagemaker_tfs.backend.threads import Threads
from sagemaker_tfs.errors import InvalidInput, Unavailable
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import signatures, tensor_proto

_T = TypeVar("_T")
_Reply = TypeVar("_Reply", bound=Message)


def no_engine(entry: ModelEntry) -> Unavailable:
    return Unavailable(f"the engine of model {entry.name!r} is down and is being restarted")


class EngineClient:
    def __init__(self, shared: SharedTable, load: Load, threads: int) -> None:
        self._shared = shared
        self._load = load
        self._threads = Threads(threads)
        self._table = Table()
        self._channels: dict[int, EngineChannel] = {}
        self._pools: dict[int, Pool] = {}
        self._versions: dict[int, ModelVersion] = {}

    def table(self) -> Table:
        if (table := self._shared.current()) is not self._table:
            self._table = table
            self._forget_what_is_gone()
        return table

    def is_ready(self) -> bool:
        """The one method that any thread may call."""
        return self._table.problem is None

    def metadata(self, ref: ModelRef, trace: Trace) -> ModelVersion:
        entry, version = self._resolve(ref, trace)
        listed = entry.versions[version]
        if known := self._versions.get(listed.serial):
            return known
        spec = ModelRef(entry.name, version).to_spec()
        request = serving.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        reply = self._call(
            entry, "GetModelMetadata", request, serving.GetModelMetadataResponse, trace
        )
        definitions = serving.SignatureDefMap.FromString(reply.metadata["signature_def"].value)
        found = signatures.from_protos(definitions.signature_def)
        model = ModelVersion(entry.name, version, found, reply, listed.stateful)
        return self._versions.setdefault(listed.serial, model)

    def status(self, ref: ModelRef, trace: Trace) -> serving.GetModelStatusResponse:
        entry = self.table().find(ModelRef(ref.name))
        trace.model = entry.name
        return self._with_channel(entry, lambda c: c.status(ref, trace.remaining()), trace)

    def predict(self, call: PredictCall, trace: Trace) -> Prediction:
        entry = self.table().find(call.ref)
        version = call.model.version
        if version not in entry.versions:  # retired while the body was being decoded
            version = entry.resolve(call.ref)
        spec = ModelRef(entry.name, version).to_spec(call.signature.name)
        request = serving.PredictRequest(model_spec=spec, output_filter=call.outputs)
        head = request.SerializeToString() + call.unknown_fields

        def run(channel: EngineChannel) -> Prediction:
            reply = channel.predict(head, call.inputs, trace.remaining())
            outputs = {
                name: tensor_proto.from_packed(name, reply.outputs[name])
                for name in sorted(reply.outputs)
            }
            reply.ClearField("outputs")
            return Prediction(outputs, version, reply.SerializeToString())

        try:
            return self._with_channel(entry, run, trace)
        except InvalidInput as error:
            raise explain(error, call.signature, call.inputs) from None

    def classify(
        self, request: serving.ClassificationRequest, trace: Trace
    ) -> serving.ClassificationResponse:
        entry = self._pin(request.model_spec, trace)
        return self._call(entry, "Classify", request, serving.ClassificationResponse, trace)

    def regress(
        self, request: serving.RegressionRequest, trace: Trace
    ) -> serving.RegressionResponse:
        entry = self._pin(request.model_spec, trace)
        return self._call(entry, "Regress", request, serving.RegressionResponse, trace)

    def multi_inference(
        self, request: serving.MultiInferenceRequest, trace: Trace
    ) -> serving.MultiInferenceResponse:
        entry = self._pin(first_task(request), trace)
        return self._call(entry, "MultiInference", request, serving.MultiInferenceResponse, trace)

    def relay(self, model: ModelVersion, method: str, body: bytes, trace: Trace) -> bytes:
        path = f"{tfs_path(model.name, model.version)}:{method}".encode()
        entry = self.table().find(model.ref)
        return self._on_engine(entry, lambda e: relay.post(self._pool(e), path, body), trace)

    def connect(self, entry: ModelEntry, trace: Trace) -> None:
        """Do beforehand what would otherwise slow the first request."""
        self.metadata(ModelRef(entry.name), trace)
        for _ in entry.engines:
            self.status(ModelRef(entry.name), trace)

    def _resolve(self, ref: ModelRef, trace: Trace) -> tuple[ModelEntry, int]:
        entry = self.table().find(ref)
        trace.model = entry.name
        version = entry.resolve(ref)
        trace.version = str(version)
        return entry, version

    def _pin(self, spec: serving.ModelSpec, trace: Trace) -> ModelEntry:
        """Name the version, so that one the engines are still loading is not picked."""
        entry, spec.version.value = self._resolve(ModelRef.of(spec), trace)
        return entry

    def _call(
        self, entry: ModelEntry, method: str, request: Message, reply: type[_Reply], trace: Trace
    ) -> _Reply:
        return self._with_channel(
            entry, lambda channel: channel.call(method, request, reply, trace.remaining()), trace
        )

    def _with_channel(
        self, entry: ModelEntry, use: Callable[[EngineChannel], _T], trace: Trace
    ) -> _T:
        def send(engine: EngineAddress) -> _T:
            if (channel := self._channels.get(engine.serial)) is None:
                channel = self._channels[engine.serial] = EngineChannel(engine.grpc_port)
            return self._threads.run(lambda: use(channel))

        return self._on_engine(entry, send, trace)

    def _on_engine(
        self, entry: ModelEntry, send: Callable[[EngineAddress], _T], trace: Trace
    ) -> _T:
        for engine in self._load.ranked(entry.engines):
            self._load.add(engine, 1)
            try:
                return send(engine)
            except NotSent:
                continue
            finally:
                self._load.add(engine, -1)
                trace.lap(MODEL)
        raise no_engine(entry)

    def _pool(self, engine: EngineAddress) -> Pool:
        if (pool := self._pools.get(engine.serial)) is None:
            pool = self._pools[engine.serial] = Pool(("127.0.0.1", engine.rest_port))
        return pool

    def _forget_what_is_gone(self) -> None:
        models = self._table.models.values()
        engines = {engine.serial for model in models for engine in model.engines}
        versions = {version.serial for model in models for version in model.versions.values()}
        for serial in self._pools.keys() - engines:
            self._pools.pop(serial).close()
        # A channel is dropped and not closed: calls on it may still be finishing.
        self._channels = {key: value for key, value in self._channels.items() if key in engines}
        self._versions = {key: value for key, value in self._versions.items() if key in versions}
