"""Send requests from SageMaker Data Capture again, and compare the replies."""

from __future__ import annotations

import argparse
import json
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from sagemaker_tfs.cli import deploy, invoke, options, signals
from sagemaker_tfs.errors import SetupError, shown_url

if TYPE_CHECKING:
    from sagemaker_tfs.tools.replay.replaying import Send

DIFFERED, CANNOT_RUN = 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if all agreed, 1 on a difference, and 2 if it could not run."
    add = parser.add_argument
    add("captures", nargs="+", metavar="CAPTURE", help="a file, a folder or an s3:// prefix")
    target = parser.add_mutually_exclusive_group(required=True).add_argument
    target("--url", help="a server, such as http://127.0.0.1:8080")
    target("--endpoint", metavar="NAME", help="a SageMaker endpoint")
    target("--model", type=Path, metavar="DIR", help="a model to serve meanwhile, as for serve")
    add("--against", metavar="URL", help="a server whose replies replace the recorded ones")
    add(
        "--against-attributes",
        type=_attributes,
        metavar="ATTRIBUTES",
        help="ask for the expected replies with these, such as tfs-model-version=1",
    )
    add("--json", action="store_true", help="print JSON")
    add(
        "--strict",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="exit with 2 if any record cannot be used, which is the default",
    )
    add("--limit", type=deploy.count, metavar="N", help="read only the first N records")
    add("--in-flight", type=deploy.count, default=1, metavar="N", help="requests; default 1")
    add("--region", help="default: your AWS configuration's")
    options.add_tolerance(parser, "comparing floats")
    options.add_request(parser, "the recorded one", "the recorded reply's type")
    options.add_server(parser)


def run(arguments: argparse.Namespace) -> int:
    signals.clean_up_on_exit()
    try:
        return _run(arguments)
    except (SetupError, OSError):
        raise
    except Exception:  # Python would exit with 1, which here means a difference.
        traceback.print_exc()
        return CANNOT_RUN


def _run(arguments: argparse.Namespace) -> int:
    from sagemaker_tfs.tools.replay import captures, summary
    from sagemaker_tfs.tools.replay.comparison import Tolerance
    from sagemaker_tfs.tools.replay.replaying import Replay
    from sagemaker_tfs.tools.replay.tally import Tally

    tolerance = Tolerance(**options.tolerance_fields(arguments))
    target = shown_url(arguments.url or "") or str(arguments.endpoint or arguments.model)
    source, attributes = shown_url(arguments.against or "recorded"), arguments.against_attributes
    if attributes:
        source = f"{source if arguments.against else target} with {attributes}"
        target += f" with {arguments.attributes}" if arguments.attributes else ""
    tally = Tally(source, target, tolerance)
    error, signalled = None, None
    try:
        _check(arguments)
        files = captures.find(arguments.captures, arguments.region)
        with ExitStack() as stack:
            send = _target(arguments, stack)
            against = send if attributes else None
            if arguments.against and not _is_one_server(arguments):
                against = _over_http(arguments.against, arguments)
            fields = options.request_fields(arguments)
            replay = Replay(send, against, fields, tolerance, tally, attributes)
            replay.run(files, arguments.in_flight, arguments.limit)
    except (SetupError, OSError) as cause:  # The report still shows what was found so far.
        error = str(cause)
    except SystemExit as cause:
        error, signalled = "interrupted", cause
    report = tally.report(error, arguments.strict)
    if arguments.json:
        print(json.dumps(report, indent=2), flush=True)
    elif report["records"]:
        print(summary.as_text(report), flush=True)
    if signalled:
        raise signalled
    if report["error"]:
        raise SetupError(report["error"])
    return DIFFERED if report["result"] == "differed" else 0


def _check(arguments: argparse.Namespace) -> None:
    options.check_server(arguments)
    if "" in (arguments.url, arguments.endpoint, arguments.against, *arguments.captures):
        raise SetupError("expected a name or an address, got an empty one; is a variable unset?")
    is_one_server, attributes = _is_one_server(arguments), arguments.against_attributes
    if is_one_server and not attributes:
        both = shown_url(invoke.invocations_url(arguments.url))
        raise SetupError(f"--url and --against are both {both}, which would prove nothing")
    if (
        (is_one_server or not arguments.against)
        and attributes
        and attributes == arguments.attributes
    ):
        raise SetupError(
            "--attributes and --against-attributes are equal, which would prove nothing"
        )


def _is_one_server(arguments: argparse.Namespace) -> bool:
    urls = [invoke.invocations_url(url) for url in (arguments.url, arguments.against) if url]
    return len(urls) > len(set(urls))


def _attributes(text: str) -> str:
    if not (text.strip() and text.isascii() and text.isprintable()):
        raise argparse.ArgumentTypeError(f"expected visible ASCII characters, got {text!r}")
    return text.strip()


def _target(arguments: argparse.Namespace, stack: ExitStack) -> Send:
    from sagemaker_tfs.tools.harness import server

    if arguments.url:
        return _over_http(arguments.url, arguments)
    if arguments.model:
        running = server.running(arguments.model, dict(arguments.env), arguments.verbose)
        return _over_http(stack.enter_context(running).url, arguments, is_ours=True)
    return _to_endpoint(arguments.endpoint, arguments)


def _to_endpoint(name: str, arguments: argparse.Namespace) -> Send:
    from sagemaker_tfs.tools.aws.invocations import Invoker
    from sagemaker_tfs.tools.aws.session import open_session
    from sagemaker_tfs.tools.harness.client import Response, patiently
    from sagemaker_tfs.tools.harness.versions import OneVersion

    invoker = Invoker(open_session(arguments.region), name, arguments.in_flight)
    one_version = OneVersion()

    def exchange(body: bytes, fields: dict[str, str]) -> Response:
        def send(attributes: str) -> Response:
            sent = {**fields, "InferenceId": one_version.request_id}
            if attributes:
                sent["CustomAttributes"] = attributes
            return patiently(name, lambda: Response(*invoker.exchange(body, sent)))

        attributes, target = fields.get("CustomAttributes", ""), fields.get("TargetModel", "")
        return one_version.exchange(attributes, target, send)

    return exchange


def _over_http(url: str, arguments: argparse.Namespace, is_ours: bool = False) -> Send:
    from sagemaker_tfs.tools.harness.client import Client

    client = Client(invoke.invocations_url(url), {}, arguments.in_flight, is_ours)
    return lambda body, fields: client.exchange(body, invoke.as_headers(fields))
