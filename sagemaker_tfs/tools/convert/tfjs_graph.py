"""Turn a TF.js model's topology and weights into one GraphDef."""

import base64
import math
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models.graphs import node_name
from sagemaker_tfs.tensors.dtypes import Arrays
from sagemaker_tfs.tools.convert import tfjs_ops

_INITIALIZER = "initializer/"
_TABLES = ("HashTable", "HashTableV2", "MutableHashTableV2")


def build(topology: dict[str, Any], weights: Arrays) -> Any:
    graph = json_format.ParseDict(
        _with_base64(topology), tf.compat.v1.GraphDef(), ignore_unknown_fields=True
    )
    for node in graph.node:
        _fill(node, weights, node.name)
    for function in graph.library.function:
        for node in function.node_def:
            # Some converters put the prefix on the node too.
            prefix = f"{function.signature.name}/"
            _fill(node, weights, prefix + node.name.removeprefix(prefix))
    tfjs_ops.standardise(graph)
    return graph


def unconsumed(graph: Any) -> list[Any]:
    consumed = {node_name(source) for node in graph.node for source in node.input}
    return [node for node in graph.node if node.name not in consumed]


def add_initializer(graph: Any, initializer: Any, resources: dict[str, str]) -> str:
    """Merge the graph that fills the hash tables, and return the op that runs it.

    `resources` maps the main graph's resource placeholders to the initializer's outputs.
    """
    main = {node.name: node for node in graph.node}
    own = {node.name: node for node in initializer.node}
    shared = {name for name, node in own.items() if node.op in _TABLES and name in main}

    def moved(source: str) -> str:
        if node_name(source) in shared:
            return source
        control = "^" if source.startswith("^") else ""
        return control + _INITIALIZER + source.removeprefix("^")

    for placeholder, source in resources.items():
        # Refer to the table itself. Its Identity would make every request fill it again.
        while own[node_name(source)].op == "Identity":
            source = own[node_name(source)].input[0]
        node = main[node_name(placeholder)]
        node.op = "Identity"
        node.input.append(moved(source))
        node.attr.clear()
        node.attr["T"].type = tf.resource.as_datatype_enum
    ends = [moved(f"^{node.name}") for node in unconsumed(initializer)]
    for node in initializer.node:
        if node.name not in shared:
            node.name = moved(node.name)
            node.input[:] = [moved(source) for source in node.input]
            graph.node.append(node)
    known = {function.signature.name for function in graph.library.function}
    graph.library.function.extend(
        f for f in initializer.library.function if f.signature.name not in known
    )
    return str(graph.node.add(name=f"{_INITIALIZER}run_all", op="NoOp", input=ends).name)


def _with_base64(value: Any, key: str = "") -> Any:
    """Old files write a string attribute as a list of byte values."""
    if isinstance(value, dict):
        return {name: _with_base64(item, name) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    if key == "s" and value and all(isinstance(item, int) for item in value):
        return base64.b64encode(bytes(value)).decode()
    return [_with_base64(item, key) for item in value]


def _fill(node: Any, weights: Arrays, name: str) -> None:
    if node.op != "Const":
        return
    tensor = node.attr["value"].tensor
    if name not in weights:
        has_values = any(f.name.endswith(("_val", "_content")) for f, _ in tensor.ListFields())
        if not has_values and math.prod(dim.size for dim in tensor.tensor_shape.dim):
            raise SetupError(f"the constant {name!r} has no weight in weightsManifest")
        return
    # int64 and float64 were narrowed on export.
    dtype = tf.as_dtype(node.attr["dtype"].type or tensor.dtype)
    values = (
        weights[name] if dtype == tf.string else np.asarray(weights[name], dtype.as_numpy_dtype)
    )
    tensor.CopyFrom(tf.make_tensor_proto(values, dtype))
    node.attr["dtype"].type = dtype.as_datatype_enum
