"""What a signature does when it runs, read from the ops that it reaches."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from sagemaker_tfs.protos import tensorflow as tf

INIT_SIGNATURE = "__saved_model_init_op"
Scope = Mapping[str, tf.NodeDef]  # the nodes of the graph, or of one function
Reached = list[tuple[tf.NodeDef, Scope]]
_CHANGES_STATE = re.compile(
    r"Assign|Scatter(?!Nd$)|Resource(Scatter|Apply|Sparse|CountUpTo|StridedSliceAssign)"
    r"|(Sparse)?Apply|StridedSliceAssign|CountUpTo|LookupTable(Insert|Remove|Import)"
    r"|Queue(Enqueue|Dequeue|Close)|IteratorGetNext|Stateful(Uniform|Standard|Truncated|Random)"
    r"|Rng(Read|Skip)|DestroyResourceOp|WriteFile|Save|(Ordered)?(Map)?(Stage|Unstage)"
)
_SIZE_DEPENDS_ON_VALUES = re.compile(
    r"Where|NonMaxSuppression|Unique|StringSplit|UnicodeDecode|DecodeRaw|DecodeWav|DynamicPartition"
)
_CONTAINERS = ("list_value", "tuple_value", "dict_value", "named_tuple_value")
_DECODES = re.compile(
    r"Decode(?P<image>Image|Jpeg|AndCropJpeg|Png|Gif|Bmp|WebP)"
    r"|Decode(Wav|Raw|PaddedRaw|Compressed|Proto)|ParseTensor|IO>.*Decode"
)


class Graph:
    def __init__(self, graph: tf.GraphDef) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self.functions = {function.signature.name: function for function in graph.library.function}

    def needed_for(self, wanted: Iterable[str], fed: Iterable[str] = ()) -> list[tf.NodeDef]:
        """Return the nodes outside functions that run when these tensors are fetched."""
        seen, pending, found = set(map(node_name, fed)), list(map(node_name, wanted)), []
        while pending:
            if (name := pending.pop()) in self.nodes and name not in seen:
                seen.add(name)
                found.append(self.nodes[name])
                pending += map(node_name, self.nodes[name].input)
        return found

    def reached_by(self, signature: tf.SignatureDef) -> Reached:
        outputs, inputs = (
            (i.name for i in s.values()) for s in (signature.outputs, signature.inputs)
        )
        return self.reached_from(self.needed_for(outputs, inputs))

    def reached_from(self, nodes: Iterable[tf.NodeDef]) -> Reached:
        """Return these nodes, and those of every function that they call."""
        reached: Reached = [(node, self.nodes) for node in nodes]
        functions = dict(self.functions)
        for node, _ in reached:  # the list grows as functions are found
            for called in _called(node):
                if function := functions.pop(called, None):
                    body = {inner.name: inner for inner in function.node_def}
                    reached += ((inner, body) for inner in body.values())
        return reached


def node_name(tensor_name: str) -> str:
    return tensor_name.removeprefix("^").partition(":")[0]


def attribute(node: tf.NodeDef, name: str) -> tf.AttrValue:
    """Indexing would add the attribute, to a graph that may be written out again."""
    return node.attr.get(name) or tf.AttrValue()


def add_node(graph: tf.GraphDef, op: str, /, *inputs: str, **attributes: Any) -> str:
    """Return the name of the new node. Each attribute is given as the fields of an AttrValue."""
    name = f"sagemaker_tfs/{op}_{len(graph.node)}"
    values = {key: tf.AttrValue(**fields) for key, fields in attributes.items()}
    graph.node.add(name=name, op=op, input=inputs, attr=values)
    return name


def leaves(value: tf.StructuredValue, key: str = "") -> Iterator[tuple[str, tf.StructuredValue]]:
    """Flatten a Python value in the order that TensorFlow does. A leaf has its key, or else ""."""
    if value.WhichOneof("kind") not in _CONTAINERS:
        yield key, value
    for item in (*value.list_value.values, *value.tuple_value.values):
        yield from leaves(item)
    for name in sorted(value.dict_value.fields):
        yield from leaves(value.dict_value.fields[name], name)
    for pair in value.named_tuple_value.values:
        yield from leaves(pair.value, pair.key)


def changes_state(reached: Reached) -> bool:
    return any(_CHANGES_STATE.match(node.op) for node, _ in reached)


def decodes(reached: Reached) -> Literal["image", "file"] | None:
    found = [match for node, _ in reached if (match := _DECODES.match(node.op))]
    return ("image" if any(match["image"] for match in found) else "file") if found else None


def sizes_vary(reached: Reached) -> bool:
    return any(_SIZE_DEPENDS_ON_VALUES.match(node.op) for node, _ in reached)


def _called(node: tf.NodeDef) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func))
