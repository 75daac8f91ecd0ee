"""Show what a folder, an archive or a server holds, and how to call it. Needs no TensorFlow."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a folder, a model.tar.gz or a server's URL")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    if arguments.path.lower().startswith(("http://", "https://")):
        from sagemaker_tfs.tools.harness import description

        _print(description.fetch(arguments.path), arguments.json)
    else:
        show(Path(arguments.path), arguments.json)


def show(path: Path, as_json: bool) -> None:
    from sagemaker_tfs.models import discovery, report

    parsed = settings.load(settings.Variables(os.environ))
    with tempfile.TemporaryDirectory() as scratch:
        layout = discovery.scan_path(path, Path(scratch), parsed.limits.archive_bytes)
        _print(report.describe(layout, path, parsed), as_json)


def _print(found: dict[str, Any], as_json: bool) -> None:
    from sagemaker_tfs.models import report

    print(json.dumps(found, indent=2) if as_json else report.as_text(found), flush=True)
    if found["errors"]:
        raise SetupError(found["errors"][0])
