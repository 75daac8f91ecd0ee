"""The ops that the official TF Serving has built in, and the Python packages that hold them."""

import importlib
import importlib.util
import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sagemaker_tfs.errors import install_hint
from sagemaker_tfs.logs import one_line

log = logging.getLogger(__name__)


class Package(NamedTuple):
    library: str
    distribution: str
    extra: str
    modules: tuple[str, ...]  # Importing any one of them registers the ops.
    ops: re.Pattern[str]


_PACKAGES = (
    Package(
        "TF Text",
        "tensorflow-text",
        "text",
        ("tensorflow_text",),
        re.compile(
            r"TFText>|Sentencepiece|SentenceFragments|CaseFoldUTF8|NormalizeUTF8|FastBertNormalize"
            r"|\w+(Tokenize|Split)WithOffsets|PhraseTokenize|TokenizerFromLogits|FindSourceOffsets"
            r"|ConstrainedSequence|MaxSpanningTree|RougeL"
        ),
    ),
    Package(
        "TensorFlow Decision Forests",
        "ydf-tf",
        "forests",
        ("ydf_tf", "tensorflow_decision_forests"),
        re.compile("SimpleML"),
    ),
)


def owner(op: str) -> Package | None:
    return next((package for package in _PACKAGES if package.ops.match(op)), None)


def remedy(op: str) -> str:
    if package := owner(op):
        return (
            f"the op {op!r} is part of {package.library}. The official TF Serving has it, and "
            f"TensorFlow in Python needs {package.distribution}, {install_hint(package.extra)}"
        )
    if "PyFunc" in op:
        return (
            f"the op {op!r} calls Python code, which a SavedModel does not hold. Export the model "
            "without tf.py_function and tf.numpy_function, and move that code to inference.py"
        )
    return (
        f"this engine does not have the op {op!r}. Use a TF Serving that is built with it, or as "
        "new as the TensorFlow that made the model, or export the model without that op"
    )


def used_by(graph: Any) -> set[str]:
    """Name the ops of a GraphDef and of its functions."""
    functions = graph.library.function
    ops = {node.op for nodes in (graph.node, *(f.node_def for f in functions)) for node in nodes}
    return ops - {function.signature.name for function in functions}


def load(ops: Iterable[str]) -> None:
    """Register those of `ops` whose package is installed. This imports TensorFlow if any is."""
    for package in set(filter(None, map(owner, ops))):
        for module in filter(importlib.util.find_spec, package.modules):
            try:
                importlib.import_module(module)
                break  # A second module would register the same ops again, and fail.
            except Exception as error:
                log.error("%s does not load on this TensorFlow: %s", module, one_line(error))
