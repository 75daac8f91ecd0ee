"""Resolve a TFS URI's version in the model table, and make its gRPC call to an engine."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from google.protobuf.message import Message

from sagemaker_tfs.errors import InvalidInput, Unavailable
from sagemaker_tfs.formats.options import NO_OPTIONS
from sagemaker_tfs.inference.context import DECODE, MODEL, RequestContext
from sagemaker_tfs.inference.engine_client import predicts
from sagemaker_tfs.inference.engine_client.balancing import Balancer
from sagemaker_tfs.inference.engine_client.link import Link
from sagemaker_tfs.inference.target import (
    ModelVersion,
    PredictCall,
    Prediction,
)
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.models.names import ModelRef, first_task
from sagemaker_tfs.protos import serving
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.pins import Pins, Slot
from sagemaker_tfs.state.table import (
    SPARE_VERSIONS,
    EngineAddress,
    ModelEntry,
    SharedTable,
)
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.transport.loop_grpc import LARGEST_REQUEST
from sagemaker_tfs.transport.threads import Threads
from sagemaker_tfs.transport.unix_sockets import Lost, NotSent

_T = TypeVar("_T")
_Reply = TypeVar("_Reply", bound=Message)
_EXAMPLE_REPLIES: dict[str, type[Message]] = {
    "classify": serving.ClassificationResponse,
    "regress": serving.RegressionResponse,
    "multi-inference": serving.MultiInferenceResponse,
}


@dataclass(slots=True)
class _Pin:
    """The snapshot of a model that one request sees throughout. Calling it releases it."""

    entry: ModelEntry
    slot: Slot
    pins: Pins
    is_use: bool

    def __call__(self) -> None:
        self.pins.unpin(self.slot, self.is_use)


def no_engine(name: str) -> Unavailable:
    return Unavailable(f"the engine of model {name!r} is down and is being restarted")


class EngineClient:
    def __init__(self, shared: SharedTable, in_flight: InFlight, threads: int) -> None:
        self._shared = shared
        self._in_flight = in_flight
        self._pins = Pins(in_flight.folder, in_flight.workers)
        self._pins.act_as(in_flight.worker)
        self._balancer = Balancer(in_flight)
        self._threads = Threads(threads)
        self.table = shared.current
        self._links: dict[int, Link] = {}
        self._versions: dict[int, ModelVersion] = {}
        self._model_counts: Counter[int] = Counter()  # how many models each engine has
        shared.on_change = self._forget_what_is_gone

    def is_ready(self) -> bool:
        """The one method that any thread may call."""
        return self._shared.last_read.problem is None

    def is_model_ready(self, ref: ModelRef) -> bool:
        entry = self.table().find(ref)
        entry.resolve(ref)
        return bool(entry.engines)

    def known_models(self, context: RequestContext) -> dict[str, bool]:
        """List every model that can be called, by name, with whether it is loaded."""
        return dict.fromkeys(sorted(self.table().models), True)

    def hold(self, ref: ModelRef, context: RequestContext) -> ModelEntry:
        """Return the request's snapshot of a model. What it names stays until the request ends."""
        if pin := context.pins.get(ref.name):
            return cast(_Pin, pin).entry
        entry = self.table().find(ref)
        while entry.slot and not self._pin(entry, entry.slot, context):
            if entry is (entry := self.table().find(ref)):
                raise Unavailable(f"model {ref.name!r} is changing; try again")
        return entry

    def metadata(self, ref: ModelRef, context: RequestContext) -> ModelVersion:
        entry, version = self._resolve(ref, context)
        listed = entry.versions[version]
        if known := self._versions.get(listed.serial):
            return known
        spec = ModelRef(entry.name, listed.spare_number or version).to_spec()
        request = serving.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        reply = self._call(
            entry, version, "GetModelMetadata", request, serving.GetModelMetadataResponse, context
        )
        definitions = serving.SignatureDefMap.FromString(reply.metadata["signature_def"].value)
        found = signatures.from_protos(definitions.signature_def, listed.traits)
        model = ModelVersion(
            entry.name,
            version,
            found,
            reply,
            listed.stateful,
            entry.engine_batches,
            listed.options or NO_OPTIONS,
            listed.serial,
            listed.spare_number,
        )
        if listed.serial not in _serials(self.table().models.get(entry.name)):
            return model  # It was unloaded meanwhile, so a cached copy would never be removed.
        return self._versions.setdefault(listed.serial, model)

    def status(self, ref: ModelRef, context: RequestContext) -> serving.GetModelStatusResponse:
        entry = self.table().find(ModelRef(ref.name))
        context.model = entry.name
        spares = {v.spare_number: number for number, v in entry.versions.items() if v.spare_number}
        asked = next((spare for spare, number in spares.items() if number == ref.version), None)
        spec = ModelRef(ref.name, asked or ref.version).to_spec()
        request = serving.GetModelStatusRequest(model_spec=spec).SerializeToString()
        answer = self._on_engine(entry.name, entry.engines, "GetModelStatus", request, context)
        # The engine lists every number that it has seen, and a client must see no spare one.
        shown = {}
        for status in serving.GetModelStatusResponse.FromString(answer).model_version_status:
            if status.version in spares:
                status.version = spares[status.version]
                shown[status.version] = status
            elif status.version < SPARE_VERSIONS or status.version in entry.versions:
                shown.setdefault(status.version, status)
        highest_first = [shown[number] for number in sorted(shown, reverse=True)]
        return serving.GetModelStatusResponse(model_version_status=highest_first)

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction:
        uri, model, signature = call.target
        if model.engine_batches and any(array.shape[:1] == (0,) for array in call.inputs.values()):
            raise InvalidInput(  # TF Serving would hang on it, and then fail the next request.
                "expected at least one row, since the engine has --enable_batching; got none"
            )
        number = model.spare_number or model.version
        request = self._computed(predicts.cost(call), context, predicts.write, call, number)
        engines = self._engines_of(model.name, model.version, model.serial)
        try:
            reply = self._on_engine(model.name, engines, uri.rpc, request, context)
        except InvalidInput as error:
            raise _explained(error, signature, call.inputs) from None
        return self._computed(len(reply), context, predicts.read, reply, model.version)

    def run_examples(self, uri: TfsUri, request: Any, context: RequestContext) -> Any:
        """Send the request message of a classify, regress or multi-inference URI."""
        spec = first_task(request) if uri.method == "multi-inference" else request.model_spec
        context.tfs_method = uri.method
        context.lap(DECODE)
        entry, version = self._resolve(uri.model, context)
        spec.version.value = entry.versions[version].spare_number or version
        return self._call(entry, version, uri.rpc, request, _EXAMPLE_REPLIES[uri.method], context)

    def connect(self, entry: ModelEntry, context: RequestContext) -> None:
        """Do beforehand what would otherwise slow the first request. This ends the context."""
        try:
            for version in entry.weights or [max(entry.versions)]:
                self.metadata(ModelRef(entry.name, version), context)
            for _ in entry.engines:
                self.status(ModelRef(entry.name), context)
        finally:
            context.end()

    def _pin(self, entry: ModelEntry, slot: Slot, context: RequestContext) -> bool:
        # A request that is under way must go on, or the model that drains would wait for it.
        if not self._pins.pin(slot, even_if_draining=context.is_nested or bool(context.pins)):
            return False
        context.pins = {**context.pins, entry.name: _Pin(entry, slot, self._pins, context.is_use)}
        return True

    def _engines_of(self, name: str, version: int, serial: int) -> tuple[EngineAddress, ...]:
        """Return the engines that now hold this very version, and no other by its number."""
        table = self.table()
        entry = table.models.get(name)
        if entry and (listed := entry.versions.get(version)) and listed.serial == serial:
            return entry.engines
        if serial in table.retired:
            return table.retired[serial]
        table.find(ModelRef(name))
        raise Unavailable(f"version {version} of model {name!r} has been unloaded; try again")

    def _resolve(self, ref: ModelRef, context: RequestContext) -> tuple[ModelEntry, int]:
        entry = self.hold(ref, context)
        context.model = entry.name
        version = entry.resolve(ref, context.id)
        if context.picked and ref.version is None:
            named, picked = context.picked
            # A request keeps its version, though the weights or labels may have changed since.
            if ref in (named, ModelRef(named.name)) and picked in entry.versions:
                version = picked
        context.version = str(version)
        return entry, version

    def _call(
        self,
        entry: ModelEntry,
        version: int,
        method: str,
        request: Message,
        reply: type[_Reply],
        context: RequestContext,
    ) -> _Reply:
        message = self._computed(context.body_bytes, context, request.SerializeToString)
        listed = entry.versions[version]
        engines = self._engines_of(entry.name, version, listed.serial)
        answer = self._on_engine(entry.name, engines, method, message, context)
        result: Any = self._computed(len(answer), context, reply.FromString, answer)
        if listed.spare_number:
            for part in getattr(result, "results", [result]):
                part.model_spec.version.value = version
        return cast(_Reply, result)

    def _computed(
        self, size: int, context: RequestContext, work: Callable[..., _T], *arguments: Any
    ) -> _T:
        if size <= LARGEST_REQUEST:
            return work(*arguments)
        return self._threads.run(lambda: work(*arguments), context)

    def _on_engine(
        self,
        name: str,
        engines: tuple[EngineAddress, ...],
        method: str,
        request: bytes,
        context: RequestContext,
    ) -> bytes:
        for engine in self._balancer.ranked(engines):
            if (link := self._links.get(engine.serial)) is None:
                link = self._links[engine.serial] = Link(engine, self._threads)
            self._in_flight.add(engine.serial, 1)
            try:
                return link.call(method, request, context)
            except NotSent:
                continue
            except Lost:
                raise Unavailable(
                    "the engine died while it had this request; it is being restarted, "
                    "and the request was not sent again because it may have run"
                ) from None
            finally:
                context.when_settled(self._in_flight.add, engine.serial, -1)
                context.lap(MODEL)
        raise no_engine(name)

    def _forget_what_is_gone(self, old: ModelEntry | None, new: ModelEntry | None) -> None:
        self._model_counts.update(engine.serial for engine in (new.engines if new else ()))
        if old is None:
            return
        for serial in _serials(old) - _serials(new):
            self._versions.pop(serial, None)
        for engine in old.engines:
            self._model_counts[engine.serial] -= 1
            if not self._model_counts[engine.serial]:
                del self._model_counts[engine.serial]
                for serial in self._links.keys() - self._model_counts.keys():
                    self._links.pop(serial).close()


def _explained(error: InvalidInput, signature: Signature, inputs: Arrays) -> InvalidInput:
    """Put a shape that differs from the declared one before the graph's own complaint."""
    for name, array in inputs.items():
        if not (spec := signature.inputs[name]).fits(array.shape):
            return type(error)(
                f"input {name!r} expects shape {list(spec.shape or ())}, "
                f"got {list(array.shape)}. The model said: {error}"
            )
    return error


def _serials(entry: ModelEntry | None) -> set[int]:
    return {version.serial for version in entry.versions.values()} if entry else set()
