"""Score a file or a folder, here or in a Batch Transform job."""

import argparse
import json
import math
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sagemaker_tfs import settings
from sagemaker_tfs.cli import deploy, invoke, signals
from sagemaker_tfs.errors import SetupError

_IN_FLIGHT = 2
_FOR_AWS = ("image", "role", "instances", "instance_type", "bucket", "name", "region", "dry_run")
_FOR_HERE = ("url", "attributes", "target_model", "include", "as_job", "verbose")
_PIECE_MB = 6.0
_TEXT_PIECE_MB = 0.05  # A transformer takes seconds for so much, on a CPU.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="MODEL INPUT", help="a model as for serve; a file or a folder")
    add("-o", "--output", required=True, help="a file, whose suffix is its format, or a folder")
    add("--content-type", help="default: by each file's suffix")
    add("--accept", help="default: by the output's suffix, or else by the input's format")
    add("--piece-mb", type=_megabytes, metavar="MB", help="per request; default 6, less for text")
    add("--single-record", action="store_true", help="send one record in each request")
    add("--in-flight", type=deploy.count, metavar="N", help="requests; default 2, or 1 with state")
    add(
        "--env", type=deploy.variable, action="append", default=[], metavar="K=V", help="repeatable"
    )
    add = parser.add_argument_group("with local paths").add_argument
    add("--url", help="a running server, instead of MODEL")
    add("--attributes", help="such as tfs-model-name=iris,tfs-model-version=2")
    add("--target-model", help="the model, on a multi-model server")
    add("--include", action="append", metavar="GLOB", help="only such files of a folder")
    add("--as-job", action="store_true", help="repeat no header, and join replies as they come")
    add("--verbose", action="store_true", help="show the server's log")
    add = parser.add_argument_group("with s3:// paths").add_argument
    add("--image", help="the image's URI in ECR")
    add("--role", help="the execution role's ARN or name")
    add("--instances", type=deploy.count, metavar="N", help="default: 1")
    add("--instance-type", help="default: ml.m5.large")
    add("--bucket", help="where to upload MODEL; default: the output's bucket")
    add("--name", help="starts the job's name; default: transform")
    add("--region", help="default: your AWS configuration's")
    add("--dry-run", action="store_true", help="print the requests and create nothing")
    parser.usage = "%(prog)s (MODEL | --url URL) INPUT -o OUTPUT [options]"


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.paths) != (1 if arguments.url else 2):
        raise SetupError(
            f"expected MODEL and INPUT, or --url and INPUT, got {' '.join(arguments.paths)}; "
            "to score several files, name their folder"
        )
    on_aws = arguments.paths[-1].startswith("s3://")
    if on_aws != arguments.output.startswith("s3://"):
        raise SetupError("expected INPUT and OUTPUT to be both local or both s3:// paths")
    for name in _FOR_HERE if on_aws else _FOR_AWS:
        if getattr(arguments, name):
            where = "local" if on_aws else "s3://"
            raise SetupError(f"--{name.replace('_', '-')} needs {where} paths for INPUT and OUTPUT")
    signals.clean_up_on_exit()
    (_run_on_aws if on_aws else _run_here)(arguments)


def _variables(arguments: argparse.Namespace) -> dict[str, str]:
    return {"SAGEMAKER_TFS_JSONLINES_PER_RECORD": "true", **dict(arguments.env)}


def _run_here(arguments: argparse.Namespace) -> None:
    from sagemaker_tfs.models import saved_model
    from sagemaker_tfs.tools.harness import server
    from sagemaker_tfs.tools.harness.client import Client
    from sagemaker_tfs.tools.transform import files, scoring
    from sagemaker_tfs.tools.transform.pieces import Splitting

    model, given = arguments.paths[0], Path(arguments.paths[-1])
    if arguments.url and arguments.env:
        raise SetupError("--env is for a server that this command starts, not for --url")
    if model.startswith("s3://"):
        raise SetupError("a MODEL in S3 needs s3:// paths for INPUT and OUTPUT")
    task = scoring.plan(
        given, arguments.output, arguments.content_type, arguments.accept, arguments.include or []
    )
    fields = {"CustomAttributes": arguments.attributes, "TargetModel": arguments.target_model}
    headers = invoke.as_headers(fields)
    opaque, in_flight = arguments.as_job, arguments.in_flight or _IN_FLIGHT
    with files.draft(task.output, task.is_folder) as draft, ExitStack() as stack:
        if arguments.url:
            url = invoke.invocations_url(arguments.url)
        else:
            strategy = "SINGLE_RECORD" if arguments.single_record else "MULTI_RECORD"
            variables = {
                "SAGEMAKER_BATCH_STRATEGY": strategy,
                "SAGEMAKER_MAX_PAYLOAD_IN_MB": str(math.ceil(arguments.piece_mb or _PIECE_MB)),
                "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": str(in_flight),
                **_variables(arguments),
                "SAGEMAKER_BATCH": "true",
                "SAGEMAKER_MULTI_MODEL": "",
                "SAGEMAKER_TFS_WATCH": "",  # one version answers the whole file
            }
            started = stack.enter_context(server.running(Path(model), variables, arguments.verbose))
            url = invoke.invocations_url(started.url)
            folders = (path for found in started.layout.models for path in found.versions.values())
            if not arguments.in_flight and any(saved_model.read(f).stateful for f in folders):
                in_flight = 1  # each answer depends on those before it, so pieces must not overtake
            opaque |= started.has_script
            if not (arguments.piece_mb or opaque) and _takes_text(started.url):
                arguments.piece_mb = _TEXT_PIECE_MB
        client = Client(url, headers, in_flight, is_ours=not arguments.url)
        splitting = Splitting(
            _piece_bytes(arguments), arguments.single_record, arguments.as_job, opaque
        )
        start = time.monotonic()
        records = scoring.Scorer(task, client, splitting, in_flight).run(draft)
        seconds = time.monotonic() - start
    sent = "1 record" if records == 1 else f"{records:,} records"
    if len(task.sources) > 1:
        sent += f" of {len(task.sources):,} files"
    print(f"wrote {arguments.output}: {sent} in {seconds:.1f} s")


def _run_on_aws(arguments: argparse.Namespace) -> None:
    import boto3

    from sagemaker_tfs.tools.aws.jobs import Jobs
    from sagemaker_tfs.tools.aws.objects import split_url
    from sagemaker_tfs.tools.aws.plan import Plan
    from sagemaker_tfs.tools.transform import on_aws
    from sagemaker_tfs.tools.transform.pieces import Splitting

    if not arguments.image or not arguments.role:
        raise SetupError("s3:// paths run a Batch Transform job, which needs --image and --role")
    source, given = arguments.paths
    bucket = arguments.bucket or split_url(arguments.output)[0]
    model = Plan(
        arguments.name or "transform",
        arguments.image,
        arguments.role,
        bucket.removeprefix("s3://").rstrip("/"),
        instance_type=arguments.instance_type,
        instances=arguments.instances,
        environment=_variables(arguments),
    )
    model.check()
    settings.load(settings.Variables(model.environment))  # now, not after minutes of waiting
    jobs = Jobs(boto3.Session(region_name=arguments.region))
    with tempfile.TemporaryDirectory() as scratch:
        deploy.add_model(model, source, Path(scratch))
        plan = on_aws.plan(
            jobs,
            model,
            (given, arguments.output),
            (arguments.content_type, arguments.accept),
            Splitting(_piece_bytes(arguments), arguments.single_record),
            arguments.in_flight or _IN_FLIGHT,
        )
        if arguments.dry_run:
            print(json.dumps(plan.steps(), indent=2))
            return
        jobs.run(plan)
    print(f"wrote {plan.output_url}: one .out file for each input")


def _takes_text(url: str) -> bool:
    from sagemaker_tfs.tools.harness import description

    models = description.fetch(url, trusts_proxies=False)["models"]
    return any(version["text"] for model in models for version in model["versions"])


def _piece_bytes(arguments: argparse.Namespace) -> int:
    return math.ceil(float(arguments.piece_mb or _PIECE_MB) * settings.MEGABYTE)


def _megabytes(text: str) -> float:
    try:
        if 0 < float(text) <= 100:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, up to 100, got {text!r}")
