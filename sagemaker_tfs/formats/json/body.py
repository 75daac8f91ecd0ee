"""Tell apart what a JSON body of /invocations can be: TF Serving's, KServe's, or bare."""

from functools import partial

from sagemaker_tfs.errors import BadRecord, InvalidInput, quoted
from sagemaker_tfs.formats import files
from sagemaker_tfs.formats.interface import UNBOUNDED_COST, Body, Inputs
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import plain_rows, tables, wrappers
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json.tfs import JsonRequest, LoneLine
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2.tensors import InferRequest
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, Signature

_SURELY_IN_THREAD = 1 << 20


def parse(body: Body, as_lines: bool = False) -> InferRequest | None:
    """Read as much as it takes to know the signature, and leave that in `body` for `decode`.

    KServe's JSON has rules of its own, and is returned instead.
    """
    if body.method == "predict" and plain_rows.may_be(body.data):
        return None
    request = read(body, as_lines)
    if isinstance(request, InferRequest):
        return request
    body.parsed, body.signature_name = request, tfs_json.signature_name(request.document)
    return None


def cost(body: Body) -> int:
    """A short body may hold an image that is large once it is decoded."""
    data = body.data
    # Most short bodies have no string but the key "instances", which is quickest to see.
    is_plain = len(data) > _SURELY_IN_THREAD or data.count(b'"') <= 2
    return len(data) if is_plain or not files.may_be_in(data) else UNBOUNDED_COST


def parse_lines(body: Body) -> InferRequest | None:
    return parse(body, as_lines=True)


def decode(body: Body, signature: Signature) -> Inputs:
    if body.parsed is None and signature.is_plain and not body.options.table.columns:
        spec = signature.only_input("an instance without names")
        if (array := plain_rows.read(body.data, spec, body.limits)) is not None:
            return Inputs({spec.name: array}, "rows")
    request = body.parsed or read(body)
    if not isinstance(request, JsonRequest):
        raise InvalidInput("expected records in an uploaded JSON file, got a KServe request")
    name = tfs_json.signature_name(request.document)
    if body.parsed is None and name not in ("", DEFAULT_SIGNATURE, signature.name):
        raise InvalidInput(
            f"an upload cannot choose signature {quoted(name)}; use tfs-signature-name"
        )
    try:
        read_table = partial(tables.decode, wrappers.removed(request, signature, body), body=body)
        if signature.may_take_files and files.may_be_in(body.data):
            return files.read_within(read_table, body, signature)
        return read_table(signature)
    except InvalidInput as error:
        # A long body is parsed only as it is decoded.
        if request.is_lines and not isinstance(error, BadRecord):
            json_document.check_lines(body.data, body.limits.json_depth, body.meter)
        raise


def read(body: Body, as_lines: bool = False) -> JsonRequest | InferRequest:
    try:
        value, several = json_document.read_records(body.data, body.limits.json_depth, body.meter)
    except InvalidInput:
        if as_lines:
            json_document.check_lines(body.data, body.limits.json_depth, body.meter)
        raise
    if v2_body.is_request(value):
        return v2_body.with_attributes(v2_body.from_document(value, memoryview(b"")), body)
    if tfs_json.is_document(value):
        request = JsonRequest(value)
    elif body.method != "predict":
        is_list = isinstance(value, json_document.LISTS)
        request = JsonRequest({"examples": value if is_list else [value]})
    elif several:
        request = JsonRequest({"instances": value}, is_lines=as_lines)
    else:
        line = LoneLine(value, body.line_is_record) if as_lines else None
        rows = tfs_json.bare_rows(value)
        may_be_table = not as_lines or (tfs_json.is_named(value) and not body.line_is_record)
        bare = value if may_be_table and rows is not value else None
        request = JsonRequest({"instances": rows}, line=line, bare=bare)
    if body.signature_name:
        request.document["signature_name"] = body.signature_name
    return request
