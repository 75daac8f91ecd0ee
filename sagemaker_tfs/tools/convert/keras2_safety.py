"""Refuse a Keras 2 file that would run code, before tf_keras reads it.

tf_keras has no safe mode for .h5 files, and the one for .keras files still lets a file call any
function of any module. So a file may name only Keras's own classes and TensorFlow's own math.
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import h5py
import tensorflow as tf
import tf_keras
from tensorflow.python.util.tf_export import get_symbol_from_name
from tf_keras.src.layers import serialization as layer_table

from sagemaker_tfs.errors import SetupError, quoted
from sagemaker_tfs.tools.convert import unsafe_ops

_KERAS_MODULE = re.compile(r"(tf_)?keras(\.[A-Za-z]\w*)*")
_SPEC_MODULE = re.compile(r"tensorflow\.python(\.[a-z]\w*)+")
_SPECS = ("TensorSpec", "RaggedTensorSpec", "SparseTensorSpec")
_VALUES = (
    *("__tensor__", "__numpy__", "__bytes__", "__tuple__", "__ellipsis__"),
    *("TensorShape", "TypeSpec", "CompositeTensor"),
)
_MATH = re.compile(
    r"(compat\.v[12]\.)?(io\.(decode|parse)_|(__operators__|bitwise|debugging|dtypes|image|linalg"
    r"|keras\.(activations|backend)|math|nn|ragged|random|signal|sparse|strings)\.)?\w+"
)
_NOT_MATH = re.compile(r"py_func|numpy_function|file|print", re.IGNORECASE)


def check(source: Path, config: Any, weights: Path) -> None:
    if isinstance(config, dict):
        config = config | {"compile_config": None}  # the model is loaded without it
    for entry in _objects(config):
        if problem := _class_problem(entry) or _option_problem(entry):
            _refuse(source, f"{problem}, which could run code")
        if isinstance(path := entry.get("vocabulary"), str):
            _refuse(source, f"the path {quoted(path)} in place of a vocabulary")
        if isinstance(node := entry.get("node_def"), dict):  # a TensorFlowOpLayer
            unsafe_ops.check(source, [str(node.get("op"))])
    try:
        _check_weights(weights)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise SetupError(f"cannot read the weights of {source}: {error}") from None


def _refuse(source: Path, content: str) -> NoReturn:
    raise SetupError(
        f"Keras cannot load {source} in safe mode: it holds {content}. "
        "If you trust the file, load it yourself and save it as a SavedModel"
    )


def _check_weights(source: Path) -> None:
    """HDF5 can read a weight from any other file, whose content the model would then leak."""
    with ExitStack() as stack:
        stream: Any = source
        if not h5py.is_hdf5(source):
            archive = stack.enter_context(zipfile.ZipFile(source))
            if "model.weights.h5" not in archive.namelist():
                _refuse(source, "weights that are not in HDF5, and so could be pickles")
            stream = stack.enter_context(archive.open("model.weights.h5"))
        file = stack.enter_context(h5py.File(stream, "r"))

        def if_elsewhere(name: str, link: Any) -> str | None:
            if not isinstance(link, h5py.HardLink):
                return name
            item = file[name]
            is_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
            return name if is_elsewhere else None

        if name := file.visititems_links(if_elsewhere):
            _refuse(source, f"a reference to another file in place of {quoted(name)}")


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _class_problem(entry: dict[str, Any]) -> str | None:
    name, module, options = entry.get("class_name"), entry.get("module"), entry.get("config")
    if not isinstance(name, str) or name in _VALUES:
        return None
    if name in ("Lambda", "__lambda__"):
        return "a Lambda layer or a Python lambda"
    registered = entry.get("registered_name")
    if name == "__typespec__":
        is_known = entry.get("spec_name") in _SPECS and registered in (None, *_SPECS)
        return None if is_known and _SPEC_MODULE.fullmatch(str(module)) else "a custom type"
    is_keras = module is None or _KERAS_MODULE.fullmatch(str(module))
    if name == "function":
        is_known = options in _functions() and registered in (None, "function", *_functions())
        is_known = is_known and bool(is_keras or module == "builtins")
        return None if is_known else f"the custom function {quoted(options)}"
    if not is_keras or name not in _classes() or registered not in (None, *_classes()):
        return f"the custom class {quoted(name)}"
    options = options if isinstance(options, dict) else {}
    if name in ("TFOpLambda", "SlicingOpLambda") and not _is_math(str(options.get("function"))):
        return f"a call of {quoted(options.get('function'))}"
    if name == "ClassMethod" and options.get("cls_symbol") != "RaggedTensor":
        return f"a call of {quoted(options.get('cls_symbol'))}"
    if name in ("ClassMethod", "InstanceMethod", "InstanceProperty"):
        member = str(options.get("method_name" if name == "ClassMethod" else "attr_name"))
        is_known = hasattr(tf.RaggedTensor, member) or hasattr(tf.SparseTensor, member)
        if not is_known or member.startswith("_") or member in ("numpy", "eval", "graph", "op"):
            return f"a call of {quoted(member)}"
    return None


def _option_problem(entry: dict[str, Any]) -> str | None:
    # The wrappers of RNN cells store functions as a Lambda layer does.
    if any(key.endswith("_type") and value == "lambda" for key, value in entry.items()):
        return "a Python lambda"
    return None


def _is_math(symbol: str) -> bool:
    """Only a function with dispatch can have become a layer by being called on a Keras tensor."""
    has_dispatch = hasattr(get_symbol_from_name(symbol), "_tf_fallback_dispatchers")
    return bool(has_dispatch and _MATH.fullmatch(symbol) and not _NOT_MATH.search(symbol))


@cache
def _classes() -> tuple[str, ...]:
    layer_table.populate_deserializable_objects()
    k = tf_keras
    # A model inside another keeps its optimizer, loss and metrics.
    modules = (
        *(k.layers, k.initializers, k.regularizers, k.constraints, k.mixed_precision, k.losses),
        *(k.metrics, k.optimizers, k.optimizers.legacy, k.optimizers.schedules),
    )
    tables = (layer_table.LOCAL.ALL_OBJECTS, *map(vars, modules))
    names = {name for table in tables for name, value in table.items() if isinstance(value, type)}
    return (*names, "PolicyV1", "BatchNormalizationV1", "BatchNormalizationV2")


@cache
def _functions() -> tuple[str, ...]:
    modules = (tf_keras.activations, tf_keras.losses, tf_keras.metrics)
    names = {name for module in modules for name in dir(module) if name[0].islower()}
    return tuple(names - {"get", "serialize", "deserialize", "experimental"})
