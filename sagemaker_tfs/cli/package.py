"""Check a model folder and write it as a reproducible model.tar.gz."""

import argparse
import logging
import os
from pathlib import Path

from sagemaker_tfs.errors import SetupError, printable

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", type=Path, metavar="MODEL_DIR")
    parser.add_argument("-o", "--output", type=Path, default=Path("model.tar.gz"), metavar="FILE")
    parser.add_argument("--code", type=Path, metavar="DIR", help="a folder to pack as code/")


def run(arguments: argparse.Namespace) -> None:
    write(arguments.model_dir, arguments.output, arguments.code)
    print(f"wrote {arguments.output} ({arguments.output.stat().st_size:,} bytes)")


def check_script(code: Path) -> None:
    from sagemaker_tfs.models import script_files, script_syntax

    if script := script_files.find(code, os.environ.get("SAGEMAKER_PROGRAM")):
        syntax = script_syntax.check(script)
        for warning in syntax.warnings:
            log.warning("%s", printable(warning))
        if syntax.errors:
            raise SetupError(syntax.errors[0])


def write(
    model_dir: Path, output: Path, code: Path | None = None, shares_script: bool = False
) -> None:
    from sagemaker_tfs.models import discovery, script_files
    from sagemaker_tfs.tools.aws import packaging

    layout = discovery.scan(model_dir)
    check_script(code or layout.root / "code")
    packaging.package(layout, output, code, shares_script)
    program = os.environ.get("SAGEMAKER_PROGRAM")
    script = script_files.find(layout.root / "code", program)
    for warning in layout.warnings + ([] if code else script_files.strays(layout, script, program)):
        log.warning("%s", warning)
