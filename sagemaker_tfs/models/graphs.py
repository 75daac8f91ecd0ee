"""What a signature does when it runs, read from the ops that it reaches."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes

Features = dict[str, list[Any]]
Reached = list[tuple[tf.NodeDef, Mapping[str, tf.NodeDef]]]  # each node, and its graph's nodes
_CHANGES_STATE = re.compile(
    r"Assign|Scatter(?!Nd$)|Resource(Scatter|Apply|Sparse|CountUpTo|StridedSliceAssign)"
    r"|(Sparse)?Apply|StridedSliceAssign|CountUpTo|LookupTable(Insert|Remove|Import)"
    r"|Queue(Enqueue|Dequeue|Close)|IteratorGetNext|Stateful(Uniform|Standard|Truncated|Random)"
    r"|Rng(Read|Skip)|DestroyResourceOp|WriteFile|Save|(Ordered)?(Map)?(Stage|Unstage)"
)
_ZEROS = {"float": 0.0, "int": 0, "string": ""}


def node_name(tensor_name: str) -> str:
    return tensor_name.removeprefix("^").partition(":")[0]


def reached_by(graph: tf.GraphDef, signature: tf.SignatureDef) -> Reached:
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    seen = {node_name(info.name) for info in signature.inputs.values()}
    pending = [node_name(info.name) for info in signature.outputs.values()]
    reached: Reached = []
    while pending:
        if (name := pending.pop()) in nodes and name not in seen:
            seen.add(name)
            reached.append((nodes[name], nodes))
            pending += map(node_name, nodes[name].input)
    for node, _ in reached:  # the list grows as functions are found
        for called in _called(node):
            if function := functions.pop(called, None):
                body = {inner.name: inner for inner in function.node_def}
                reached += ((inner, body) for inner in body.values())
    return reached


def changes_state(reached: Reached) -> bool:
    return any(_CHANGES_STATE.match(node.op) for node, _ in reached)


def required_features(reached: Reached) -> Features:
    """Return zeros for each dense feature that a tf.Example parser reads."""
    features: Features = {}
    for node, scope in reached:
        if node.op not in ("ParseExample", "ParseExampleV2"):
            continue
        types, shapes = node.attr["Tdense"].list.type, node.attr["dense_shapes"].list.shape
        # V2 takes all dense keys as one input; V1 takes one each, after the sparse ones.
        first = 3 if node.op.endswith("V2") else 2 + node.attr["Nsparse"].i
        sources = node.input[first : first + (1 if node.op.endswith("V2") else len(types))]
        constants = (scope.get(node_name(source), tf.NodeDef()) for source in sources)
        keys = [key for constant in constants for key in constant.attr["value"].tensor.string_val]
        for key, enum, shape in zip(keys, types, shapes, strict=False):
            count = abs(math.prod(dim.size for dim in shape.dim))
            features[key.decode(errors="replace")] = [_ZEROS[dtypes.from_enum(enum).kind]] * count
    return features


def _called(node: tf.NodeDef) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func))
