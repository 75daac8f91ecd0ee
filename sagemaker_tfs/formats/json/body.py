"""Tell apart what a JSON body of /invocations can be: TF Serving's, KServe's, or bare."""

from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.json import tfs as tfs_json
from sagemaker_tfs.formats.json.tfs import JsonRequest, LoneLine
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.formats.v2.tensors import InferRequest


def parse(body: Body, as_lines: bool = False) -> JsonRequest | InferRequest:
    value, is_plain, several = json_document.read_records(
        body.data, body.limits.json_depth, body.meter
    )
    if v2_body.is_request(value):
        return v2_body.with_attributes(v2_body.from_document(value, memoryview(b"")), body)
    if tfs_json.is_document(value):
        request = JsonRequest(value, body.data if is_plain and not body.signature_name else b"")
    elif body.method != "predict":
        is_list = isinstance(value, json_document.LISTS)
        request = JsonRequest({"examples": value if is_list else [value]})
    elif several:
        request = JsonRequest({"instances": value})
    else:
        line = LoneLine(value, body.line_is_record) if as_lines else None
        rows = tfs_json.bare_rows(value)
        bare = None if as_lines or rows is value else value
        request = JsonRequest({"instances": rows}, line=line, bare=bare)
    if body.signature_name:
        request.document["signature_name"] = body.signature_name
    return request


def parse_lines(body: Body) -> JsonRequest | InferRequest:
    return parse(body, as_lines=True)
