"""Serve the models in a folder or an archive."""

import argparse
import os
import tempfile
from pathlib import Path

from sagemaker_tfs import logs, settings
from sagemaker_tfs.errors import SetupError

# Each option, and the variable that it overrides.
_OPTIONS = {
    "model_dir": "SAGEMAKER_TFS_MODEL_DIR",
    "--model-name": "SAGEMAKER_TFS_MODEL_NAME",
    "--host": "SAGEMAKER_TFS_HOST",
    "--port": "SAGEMAKER_BIND_TO_PORT",
    "--grpc-port": "SAGEMAKER_TFS_GRPC_PORT",
    "--engine": "SAGEMAKER_TFS_ENGINE",
    "--watch": "SAGEMAKER_TFS_WATCH",
    "--on-demand": "SAGEMAKER_TFS_ON_DEMAND",
    "--capture": "SAGEMAKER_TFS_CAPTURE_DIR",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(option: str, text: str, **details: str) -> None:
        parser.add_argument(option, help=f"{text} [{_OPTIONS[option]}]", **details)  # type: ignore[arg-type]

    add(
        "model_dir",
        "a folder or a model.tar.gz; default /opt/ml/model",
        nargs="?",
        metavar="MODEL_DIR",
    )
    add("--model-name", "the name to serve the model under; default its folder's", metavar="NAME")
    add("--host", "the address to listen on; default 127.0.0.1")
    add("--port", "the HTTP port; default 8080")
    add("--grpc-port", "the gRPC port; off by default")
    add("--engine", "what runs the models; default auto", metavar="|".join(settings.ENGINES))
    add("--capture", "write invocations to this folder, for `replay`", metavar="DIR")
    add(
        "--watch",
        "follow changes to versions, labels, [traffic] and code/",
        action="store_const",
        const="true",
    )
    add(
        "--on-demand",
        "load each model when it is first called, and evict the least recently used",
        action="store_const",
        const="true",
    )


def run(arguments: argparse.Namespace) -> None:
    given = {
        option: value
        for option in _OPTIONS
        if (value := getattr(arguments, option.lstrip("-").replace("-", "_"))) is not None
    }
    environ = {**os.environ, **{_OPTIONS[option]: value for option, value in given.items()}}
    parsed = settings.load(
        settings.Variables(environ, {_OPTIONS[option]: option for option in given})
    )
    logs.configure(parsed.log_level, never_block=True)
    if parsed.capture:
        _prepare(parsed.capture.folder)
    from sagemaker_tfs.supervisor import server

    server.serve(parsed)


def _prepare(captures: Path) -> None:
    try:
        captures.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=captures).close()
    except OSError as error:
        raise SetupError(f"cannot write captures to {captures}: {error.strerror}") from None
