"""Options that replay and bench share."""

import argparse
import math

from sagemaker_tfs.cli import deploy
from sagemaker_tfs.errors import SetupError


def add_request(parser: argparse.ArgumentParser, content_type: str, accept: str) -> None:
    add = parser.add_argument_group("the requests").add_argument
    add("--content-type", type=_header, help=f"default: {content_type}")
    add("--accept", type=_header, help=f"default: {accept}")
    add("--attributes", type=_header, help="such as tfs-model-name=iris,tfs-model-version=2")
    add("--target-model", type=_header, help="the model, on a multi-model server")


def request_fields(arguments: argparse.Namespace) -> dict[str, str]:
    given = {
        "ContentType": arguments.content_type,
        "Accept": arguments.accept,
        "CustomAttributes": arguments.attributes,
        "TargetModel": arguments.target_model,
    }
    return {name: value for name, value in given.items() if value is not None}


def add_tolerance(parser: argparse.ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--rtol", type=_not_negative, help="the relative tolerance; default 1e-5")
    add("--atol", type=_not_negative, help="the absolute tolerance; default 1e-6")


def tolerance_fields(arguments: argparse.Namespace) -> dict[str, float]:
    given = {"rtol": arguments.rtol, "atol": arguments.atol}
    return {name: value for name, value in given.items() if value is not None}


def add_server(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("with --model").add_argument
    add(
        "--env", type=deploy.variable, action="append", default=[], metavar="K=V", help="repeatable"
    )
    add("--verbose", action="store_true", help="show the server's log")


def check_server(arguments: argparse.Namespace) -> None:
    if arguments.env and not arguments.model:
        raise SetupError("--env is for a server that this command starts, with --model")


def positive(text: str) -> float:
    if not _not_negative(text):
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)


def _not_negative(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a finite number of at least 0, got {text!r}")


def _header(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise argparse.ArgumentTypeError(f"expected visible ASCII characters, got {text!r}")
    return text.strip()
