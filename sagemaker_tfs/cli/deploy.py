"""Upload a model and create or update a SageMaker endpoint."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import re
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sagemaker_tfs import settings
from sagemaker_tfs.cli import package
from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Plan

if TYPE_CHECKING:
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.deployment import Deployment

_SERVERLESS_MB = range(1024, 6145, 1024)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "An update keeps whatever you do not name."
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        type=_text,
        metavar="MODEL",
        help="a folder, a model.tar.gz, or an s3:// archive or prefix/; default: the live one",
    )
    add("--name", required=True, help="the endpoint's name")
    add("--image", type=_text, help="the image's URI in ECR; default: the live one")
    add("--role", type=_text, help="the execution role's ARN or name; default: the live one")
    add("--bucket", type=_text, help="the S3 bucket to upload to; default: the live model's")
    add("--variant", type=_text, metavar="NAME", help="the one to update, if there are several")
    add("--multi-model", action="store_true", help="MODEL holds one folder or archive per model")
    add("--env", type=variable, action="append", default=[], metavar="K=V", help="repeatable")
    add("--unset-env", type=_name, action="append", default=[], metavar="K", help="repeatable")
    add(
        "--keep-env",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="add --env to the live variables, which is the default, or replace them",
    )
    add("--tag", type=_tag, action="append", default=[], metavar="K=V", help="repeatable")
    add("--region", help="default: your AWS configuration's")
    add("--dry-run", action="store_true", help="print the requests and change nothing")
    add = parser.add_argument_group("capacity").add_argument
    add("--instance-type", type=_text, help="default: as it is now, or ml.m5.large")
    add("--instances", type=count, metavar="N", help="default: as it is now, or 1")
    add("--max-instances", type=count, metavar="N", help="scale up to this many")
    add("--serverless", type=_serverless, metavar="MEMORY_MB[:CONCURRENCY]", help="no instances")
    add("--async-output", type=s3_url, metavar="S3_URL", help="queue requests, and reply here")
    add("--ami", type=_text, help="SageMaker's machine image, which sets the GPU driver")
    add("--startup-timeout", type=count, metavar="SECONDS", help="for loading, from 60 to 3600")
    add = parser.add_argument_group("security").add_argument
    add("--subnets", type=_ids, action="extend", metavar="ID,...", help="join a VPC")
    add("--security-groups", type=_ids, action="extend", metavar="ID,...", help="in that VPC")
    add("--network-isolation", action="store_true", help="let the container call nothing")
    add("--kms-key", type=_text, metavar="KEY", help="encrypts the instances' volumes")
    add = parser.add_argument_group("watching").add_argument
    add("--capture", type=s3_url, metavar="S3_URL", help="store requests and replies here")
    add(
        "--metrics",
        action=argparse.BooleanOptionalAction,
        help="have SageMaker send /metrics to CloudWatch",
    )
    add("--canary", type=_percent, metavar="PERCENT", help="try an update on this share first")
    add(
        "--alarm",
        type=_text,
        action="append",
        default=[],
        metavar="NAME",
        help="a CloudWatch alarm that rolls an update back; repeatable",
    )


def run(arguments: argparse.Namespace) -> None:
    given = {
        field.name: getattr(arguments, field.name) for field in dataclasses.fields(DeployOptions)
    }
    given.update(env=dict(arguments.env), tag=dict(arguments.tag))
    options = DeployOptions(**given)
    options.check()
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.preparing import prepare
    from sagemaker_tfs.tools.aws.session import open_session

    session = open_session(arguments.region)
    # A dry run without a network should say so soon.
    api = Api(session, attempts=2) if arguments.dry_run else Api(session)
    with tempfile.TemporaryDirectory() as scratch:
        add = partial(add_model, scratch=Path(scratch))
        deployment, knows_live = prepare(api, options, arguments.model, add, arguments.dry_run)
        roll_out(api, deployment, arguments.dry_run, knows_live)
    if arguments.dry_run:
        return
    plan = deployment.plan
    target = (
        f" --target-model {plan.archives[0].name}" if plan.multi_model and plan.archives else ""
    )
    print(
        f"{plan.name} is in service. Try: sagemaker-tfs invoke --endpoint {plan.name}{target} FILE"
    )


def roll_out(api: Api, deployment: Deployment, dry_run: bool, knows_live: bool = True) -> None:
    """Print the difference, and then send the requests or, for a dry run, print them."""
    from sagemaker_tfs.tools.aws import difference
    from sagemaker_tfs.tools.aws.rollout import Rollout

    lines = difference.lines(deployment.old, deployment.new) or ["none, but new containers"]
    heading = f"{'Changes to' if deployment.live else 'The new endpoint'} {deployment.plan.name}:"
    print(heading, *map(printable, lines), sep="\n  ", file=sys.stderr)
    if dry_run:
        print(json.dumps(deployment.printable(knows_live), indent=2))
        return
    for number in (signal.SIGTERM, signal.SIGHUP):  # undo, as after Ctrl-C
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    Rollout(api, deployment).run()


def add_model(plan: Plan, model: str, scratch: Path) -> None:
    if model.startswith("s3://"):
        plan.uploaded_url = model
    else:
        plan.archives = _archives(Path(model), scratch, plan)


def _archives(path: Path, scratch: Path, plan: Plan) -> list[Path]:
    from sagemaker_tfs.models import discovery
    from sagemaker_tfs.tools.aws import packaging

    sources, multi_model = [path], plan.multi_model
    if multi_model and path.is_dir():
        layout = discovery.scan(path)
        if not any(model.path == layout.root for model in layout.models):
            if (path / "code").is_dir():
                raise SetupError(
                    f"{path / 'code'} belongs to no model; put code/ inside each model's folder, "
                    "or share it through SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET"
                )
            tops = {model.path.relative_to(layout.root).parts[0] for model in layout.models}
            sources = sorted({*path.glob("*.tar.gz"), *(path / top for top in tops)}) or sources
    limit = settings.load_limits(settings.Variables(os.environ)).archive_bytes
    archives = []
    for source in sources:
        if source.is_file():
            with tempfile.TemporaryDirectory() as unpacked:
                layout = discovery.scan_path(source, Path(unpacked), limit)
                packaging.check(layout)
                package.check_script(layout.root / "code")
                listing = packaging.online_requirements(layout.root / "code")
            archives.append(source)
        else:
            name = Path(os.path.abspath(source)).name if multi_model else "model"
            archives.append(scratch / f"{name}.tar.gz")
            shares_script = "SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET" in plan.environment
            package.write(source, archives[-1], shares_script=shares_script)
            listing = packaging.online_requirements(source / "code")
        if listing:
            plan.online_requirements.append(f"code/{listing} in {source}")
    if len({archive.name for archive in archives}) < len(archives):
        raise SetupError(f"{path} holds a folder and an archive of the same name; remove one")
    return archives


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name.isidentifier() or not has_value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name, value


def s3_url(text: str) -> str:
    if not re.match(r"s3://[^/]", text):
        raise argparse.ArgumentTypeError(f"expected s3://BUCKET/PREFIX, got {text!r}")
    return text


def _text(text: str) -> str:
    """An unset shell variable must not pass for "as it is now"."""
    if not text.strip():
        raise argparse.ArgumentTypeError("expected a value, got an empty one")
    return text


def _name(text: str) -> str:
    if "=" in text:
        raise argparse.ArgumentTypeError("expected a variable's name alone, got NAME=VALUE")
    return _text(text)


def _tag(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not key or not has_value:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key, value


def _ids(text: str) -> list[str]:
    """Take the AWS CLI's text output too, which has tabs."""
    return _text(text.replace(",", " ")).split()


def _percent(text: str) -> int:
    if not (digits := text.removesuffix("%")).isdecimal() or int(digits) > 50:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to 50, got {text!r}")
    return int(digits)


def _serverless(text: str) -> tuple[int, int | None]:
    memory, has_concurrency, concurrency = text.partition(":")
    if not memory.isdecimal() or int(memory) not in _SERVERLESS_MB:
        sizes = ", ".join(map(str, _SERVERLESS_MB))
        raise argparse.ArgumentTypeError(f"expected one of {sizes} MB, got {memory!r}")
    return int(memory), count(concurrency) if has_concurrency else None
