"""Write a TF.js, Keras, frozen or renamed model as a SavedModel that TF Serving loads."""

import argparse
import importlib.util
import os
from pathlib import Path

from sagemaker_tfs.cli import inspect
from sagemaker_tfs.errors import NEEDS_TENSORFLOW, SetupError
from sagemaker_tfs.tools.convert.options import Options, parse_renames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        metavar="SOURCE",
        help="model.json, .keras, .h5, .pb, or a model's folder",
    )
    add(
        "destination",
        type=Path,
        metavar="DEST",
        help="the model's folder; a version is added to it",
    )
    add("--version", type=int, metavar="N", help="default: one above DEST's highest, or 1")
    add("--inputs", metavar="A,B", default="", help="the tensors of a frozen graph to feed")
    add("--outputs", metavar="A,B", default="", help="the outputs to serve")
    add("--signature-name", metavar="NAME", help="default: serving_default")
    add("--method", choices=("predict", "classify", "regress"), help="default: predict")
    add(
        "--rename", metavar="OLD:NEW,...", default="", help="rename inputs and outputs, all at once"
    )


def run(arguments: argparse.Namespace) -> None:
    inputs, outputs = (
        [name.strip() for name in text.split(",") if name.strip()]
        for text in (arguments.inputs, arguments.outputs)
    )
    renames = parse_renames(arguments.rename)
    options = Options(outputs, arguments.signature_name, arguments.method, renames, inputs)
    if importlib.util.find_spec("tensorflow") is None:
        raise SetupError(f"import {NEEDS_TENSORFLOW}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    from sagemaker_tfs.tools.convert import importer

    written = importer.import_model(
        arguments.source, arguments.destination, arguments.version, options
    )
    print(f"wrote {written}")
    os.environ.pop("SAGEMAKER_TFS_DEFAULT_MODEL_NAME", None)  # it names a model in another folder
    inspect.show(arguments.destination, as_json=False)
