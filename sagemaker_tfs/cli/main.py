"""Parse the command line. Each subcommand imports its heavy modules only when it runs."""

import argparse
import logging
import os
import sys
from importlib.metadata import version

from sagemaker_tfs import logs
from sagemaker_tfs.cli import (
    bench,
    delete,
    deploy,
    endpoint_logs,
    import_model,
    inspect,
    invoke,
    package,
    replay,
    rollback,
    serve,
    status,
    transform,
)
from sagemaker_tfs.errors import SetupError, printable

_COMMANDS = {
    "serve": serve,
    "inspect": inspect,
    "import": import_model,
    "package": package,
    "deploy": deploy,
    "status": status,
    "logs": endpoint_logs,
    "rollback": rollback,
    "invoke": invoke,
    "transform": transform,
    "replay": replay,
    "bench": bench,
    "delete": delete,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="sagemaker-tfs", description="Serve TensorFlow models.")
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {version('sagemaker-tfs')}"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    arguments = parser.parse_args()
    logs.configure(logging.INFO)
    command = _COMMANDS[arguments.command]
    try:
        code = command.run(arguments) or 0
    except (SetupError, OSError) as error:
        print(f"error: {printable(logs.one_line(error))}", file=sys.stderr)
        code = getattr(command, "CANNOT_RUN", 1)
    except KeyboardInterrupt:
        code = 130
    if arguments.command == "serve":  # a load that is still in a thread must not hold up the exit
        logs.drain()
        os._exit(code)
    sys.exit(code)
