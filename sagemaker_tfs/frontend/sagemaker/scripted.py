"""Answer a request through a model's inference.py. `scripts/wire.py` lists the messages."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.interface import Body, Inputs, Lines
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import tables
from sagemaker_tfs.formats.json.tfs import JsonRequest
from sagemaker_tfs.formats.table import JSON, Format, for_request
from sagemaker_tfs.frontend.protocol import Request
from sagemaker_tfs.frontend.sagemaker.invocation import Invocation
from sagemaker_tfs.inference import fitting, tfs_uri
from sagemaker_tfs.inference.context import ENCODE
from sagemaker_tfs.inference.engine_client.client import no_engine
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.scripts.client import Exchange
from sagemaker_tfs.state.table import ModelEntry, ScriptAddress
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.columns import Column, Ragged, Records, Sparse
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.tensors.traits import SPARSE_PARTS
from sagemaker_tfs.transport.messages import Message
from sagemaker_tfs.transport.replies import Reply

ATTRIBUTES = "HTTP_X_AMZN_SAGEMAKER_CUSTOM_ATTRIBUTES"


def answer(
    invocation: Invocation,
    request: Request,
    reply_format: Format,
    entry: ModelEntry,
    script: ScriptAddress,
) -> Reply:
    if not entry.engines:  # The script would turn its failed call into a 500, which nobody retries.
        raise no_engine(entry.name)
    fields = _context_fields(invocation, request, entry)
    predict = partial(_predict, invocation)
    exchange = invocation.resources.scripts.open(script, request.context, predict)
    try:
        message = exchange.invoke(fields, request.body if script.reads_body else b"")
    except BaseException:
        exchange.close()
        raise
    return _finish(invocation, request, reply_format, exchange, message)


def _context_fields(invocation: Invocation, request: Request, entry: ModelEntry) -> list[object]:
    resources, uri, attributes, context, _ = invocation
    settings, environ = resources.settings, request.environ
    rest_port, grpc_port = resources.scripts.proxy_ports()
    exact = uri.at(context.picked[1]) if context.picked else None
    # As on AWS, `rest_uri` adds no version of its own, unless a later call could get another.
    if exact and uri.model.version is None and (settings.watch or attributes.model_version):
        uri = exact
    may_differ = settings.watch or len(entry.versions) > 1
    return [
        uri.model.name if settings.loads_on_request else attributes.model_name,
        attributes.model_version,
        attributes.method,
        uri.url(rest_port),
        str(grpc_port),
        exact.path if exact and may_differ else "",  # The script's process makes a channel of it.
        environ.get(ATTRIBUTES),
        environ.get("CONTENT_TYPE") or JSON.media_type,
        environ.get("HTTP_ACCEPT") or JSON.media_type,
        len(request.body),
        int(seconds) if (seconds := settings.load_timeout) % 1 == 0 else seconds,
    ]


def _finish(
    invocation: Invocation,
    request: Request,
    reply_format: Format,
    exchange: Exchange,
    message: Message,
) -> Reply:
    streaming = False
    try:
        if message[0] == "handover":
            exchange.close()
            return _forward(invocation, request, message[1], reply_format)
        if message[0] == "forward":  # as on AWS, output_handler never sees an error
            exchange.send("response", _forward(invocation, request, message[1], JSON).body)
            exchange.stage = ENCODE
            message = exchange.receive()
        content_type, attributes = message[-2:]
        headers = {} if attributes is None else {tfs_uri.HEADER: attributes}
        body = message[1]
        if message[0] == "stream":
            # Until the first chunk, a failure can still have its own status.
            body = _started(exchange.chunks())
            streaming = True
        return Reply(body, content_type or JSON.media_type, headers=headers)
    finally:
        if not streaming:
            exchange.close()


def _started(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None] | bytes:
    def whole(first: bytes) -> Generator[bytes, None, None]:
        with closing(chunks):
            yield b""
            yield first
            del first
            yield from chunks

    if (first := next(chunks, None)) is None:
        return b""
    stream = whole(first)
    next(stream)  # once started, closing it ends the exchange
    return stream


def _forward(
    invocation: Invocation, request: Request, payload: bytes | wire.Given | None, wanted: Format
) -> Reply:
    """Run the model on what input_handler gave or, if there is none, on the request's body."""
    content_type = request.environ.get("CONTENT_TYPE", "")
    if payload is None:
        return invocation.answer(request.body, content_type, wanted)
    if isinstance(payload, bytes):
        request.context.body_bytes = len(payload)
        return invocation.answer(payload, JSON.media_type, wanted)
    body = invocation.body(b"", {})
    result, _ = invocation.run(partial(_decode, payload), body, _cost(payload), content_type)
    row = for_request(content_type)[0]
    lines = Lines(separator="," if row and row.media_type == "text/csv" else "")
    return invocation.reply(result, wanted, request.body if row and row.has_lines else None, lines)


def _predict(
    invocation: Invocation,
    given: wire.Given,
    name: str | None,
    version: int | None,
    label: str | None,
    signature: str | None,
) -> dict[str, Any]:
    """Serve `context.predict`."""
    requested = invocation.uri.model
    ref = ModelRef(name or requested.name, version, label)
    if name is None:
        signature = signature or invocation.attributes.signature_name
        ref = requested if version is None and label is None else ref
    inference, context = invocation.resources.inference, invocation.context
    own = context.model, context.version
    try:
        target = inference.default_target(tfs_uri.TfsUri(ref), signature or "", context)
    finally:
        if ref.name != own[0] != "":  # The reply and the log name the request's own model.
            context.model, context.version = own
    body = invocation.body(b"", {})
    inputs = inference.decode(
        _cost(given), partial(_decode, given, body, target.signature), context
    )
    inputs.form = inputs.form or "arrays"
    outputs = fitting.run(inference, target, inputs, context)[0].arrays
    return inference.encode(
        outputs, lambda: {n: _for_script(c) for n, c in outputs.items()}, context
    )


def _for_script(column: Column) -> Any:
    """Pack an output: rows of different shapes as a list, and a sparse tensor as a dict."""
    if isinstance(column, Ragged):
        return [_for_script(column.values[a:b]) for a, b in pairwise(column.splits.tolist())]
    if isinstance(column, Records):
        fields = {n: _for_script(Ragged.of(field)) for n, field in column.fields.items()}
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    if isinstance(column, Sparse):
        return {part: wire.pack_array(getattr(column, part)) for part in SPARSE_PARTS}
    return wire.pack_array(column)


def _cost(given: wire.Given) -> int:
    kind, value = given
    if kind == "json":
        return len(value)
    return sum(len(data) for _, _, data in dict(value).values()) // 16  # casting is quick


def _decode(given: wire.Given, body: Body, signature: Signature) -> Inputs:
    kind, value = given
    if kind == "json":
        document = json_document.parse(value, body.limits.json_depth, body.meter)
        inputs = tables.decode(JsonRequest(document), signature, body)
        inputs.form = None if "inputs" in document else inputs.form  # as for arrays
        return inputs
    if kind == "frame":
        return named.from_frame([(n, wire.unpack(column)) for n, column in value], signature, body)
    arrays = wire.unpack(value)
    if None in arrays:
        spec = signature.nested.only_input("one array")
        return Inputs({spec.name: cast(arrays[None], spec)})
    return named.from_arrays(arrays, signature, body)
