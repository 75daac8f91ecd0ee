"""Show what a folder or an archive holds, and how to call it. Needs no TensorFlow."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a folder or a model.tar.gz")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    show(arguments.path, arguments.json)


def show(path: Path, as_json: bool) -> None:
    from sagemaker_tfs.models import discovery, report

    parsed = settings.load(settings.Variables(os.environ))
    with tempfile.TemporaryDirectory() as scratch:
        layout = discovery.scan_path(path, Path(scratch), parsed.limits.archive_bytes)
        found = report.describe(layout, path, parsed)
    print(json.dumps(found, indent=2) if as_json else report.as_text(found), flush=True)
    if found["errors"]:
        raise SetupError(found["errors"][0])
