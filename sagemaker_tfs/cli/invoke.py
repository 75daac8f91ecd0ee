"""Send a file to an endpoint or to a local server, and print the reply."""

import argparse
import sys
from pathlib import Path
from urllib.parse import urlsplit

from sagemaker_tfs.cli.deploy import count, s3_url
from sagemaker_tfs.errors import SetupError, shown_url

HEADERS = {
    "ContentType": "Content-Type",
    "Accept": "Accept",
    "CustomAttributes": "X-Amzn-SageMaker-Custom-Attributes",
    "TargetModel": "X-Amzn-SageMaker-Target-Model",
}
_TIMEOUT_SECONDS = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--endpoint", metavar="NAME", help="a SageMaker endpoint")
    target.add_argument("--url", help="a server, such as http://127.0.0.1:8080")
    parser.add_argument("file", metavar="FILE", help="the body, or - for standard input")
    parser.add_argument("--content-type", help="default: by the file's extension")
    parser.add_argument("--accept", help="default: application/json")
    parser.add_argument("--attributes", help="such as tfs-model-name=iris,tfs-model-version=2")
    parser.add_argument("--target-model", help="the model, on a multi-model endpoint")
    parser.add_argument("--region", help="default: your AWS configuration's")
    add = parser.add_argument_group("with an async endpoint").add_argument
    add("--async-input", type=s3_url, metavar="S3_URL", help="default: inputs/ in its output path")
    add("--wait", type=count, default=7200, metavar="SECONDS", help="for the reply; default 7200")


def run(arguments: argparse.Namespace) -> None:
    if arguments.url and arguments.async_input:
        raise SetupError("--async-input is for --endpoint, not for --url")
    is_stdin = arguments.file == "-"
    body = sys.stdin.buffer.read() if is_stdin else Path(arguments.file).read_bytes()
    usual_type = "application/json" if is_stdin else None
    given = {
        "ContentType": arguments.content_type or usual_type or type_of(arguments.file),
        "Accept": arguments.accept,
        "CustomAttributes": arguments.attributes,
        "TargetModel": arguments.target_model,
    }
    fields = {name: value for name, value in given.items() if value}
    if arguments.url:
        reply = _call_url(arguments.url, body, fields)
    else:
        reply = _call_endpoint(arguments, body, fields)
    is_json = reply.startswith(b"{") and reply.endswith(b"}")
    sys.stdout.buffer.write(reply + b"\n" if is_json else reply)


def type_of(file: str) -> str:
    from sagemaker_tfs.formats.table import BY_SUFFIX  # slow to import, with every decoder

    if row := BY_SUFFIX.get(Path(file).suffix.lower()):
        return row.media_type
    raise SetupError(
        f"expected a file ending in {', '.join(BY_SUFFIX)}, got {file!r}; "
        "name its type with --content-type"
    )


def as_headers(fields: dict[str, str]) -> dict[str, str]:
    return {HEADERS[name]: value for name, value in fields.items() if value}


def invocations_url(url: str) -> str:
    url = url if "://" in url else f"http://{url}"
    try:
        path = urlsplit(url).path
    except ValueError:
        got = shown_url(url)
        raise SetupError(f"expected a URL such as http://127.0.0.1:8080, got {got!r}") from None
    return url if path.strip("/") else url.rstrip("/") + "/invocations"


def _call_url(url: str, body: bytes, fields: dict[str, str]) -> bytes:
    import requests

    url = invocations_url(url)
    headers = as_headers(fields)
    try:
        reply = requests.post(url, data=body, headers=headers, timeout=_TIMEOUT_SECONDS)
    except requests.ConnectionError:
        raise SetupError(f"cannot reach {shown_url(url)}; is the server running?") from None
    if not reply.ok:
        text = reply.content[:2048].decode(errors="replace")
        raise SetupError(f"{shown_url(url)} answered {reply.status_code}: {text}")
    return reply.content


def _call_endpoint(arguments: argparse.Namespace, body: bytes, fields: dict[str, str]) -> bytes:
    from sagemaker_tfs.tools.aws.invocations import Invoker
    from sagemaker_tfs.tools.aws.session import open_session

    invoker = Invoker(open_session(arguments.region), arguments.endpoint)
    return invoker.call(body, fields, arguments.async_input, arguments.wait)
