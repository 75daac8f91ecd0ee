"""OpenVINO drops a graph's assertions. So their conditions become outputs, which we check."""

from collections.abc import Iterable

from sagemaker_tfs.engine.vino import Unsupported
from sagemaker_tfs.models import graphs
from sagemaker_tfs.protos import tensorflow as tf

Conditions = dict[str, str]  # from a boolean tensor to the name of its assertion
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def expose(graph: graphs.Graph, signature: tf.SignatureDef) -> Conditions:
    """Make each function return its conditions too, and return those of the signature."""
    returned: dict[str, list[tuple[int, str]]] = {}

    def asserts(name: str) -> bool:
        nodes = graph.functions[name].node_def if name in graph.functions else ()
        return any(node.op == "Assert" or any(map(asserts, _called(node))) for node in nodes)

    def of_function(name: str) -> list[tuple[int, str]]:
        if name not in returned:
            function, returned[name] = graph.functions[name], []
            for tensor, assertion in of_nodes(function.node_def, "output:").items():
                index = len(function.signature.output_arg)
                result = function.signature.output_arg.add(name=f"asserted_condition_{index}")
                function.ret[result.name] = tensor
                returned[name].append((index, assertion))
        return returned[name]

    def of_nodes(nodes: Iterable[tf.NodeDef], port: str) -> Conditions:
        found = {}
        for node in nodes:
            # tf.Assert puts most assertions in a branch, which is taken if the condition is false.
            is_guard = node.op == "If" and node.name.endswith("/AssertGuard")
            if node.op == "Assert" or is_guard:
                found[node.input[0]] = node.name
            elif node.op in _CALLS:
                for index, assertion in of_function(node.attr["f"].func.name):
                    node.attr["Tout"].list.type.append(tf.DT_BOOL)
                    found[f"{node.name}:{port}{index}"] = assertion
            elif any(map(asserts, _called(node))):
                raise Unsupported(f"has an Assert inside the op {node.op}")
        return found

    outputs, inputs = ([i.name for i in s.values()] for s in (signature.outputs, signature.inputs))
    nodes = graph.needed_for(outputs, inputs)
    if any(node.op == "Switch" for node in nodes):
        raise Unsupported("uses the op Switch, inside which nothing can be checked")
    return of_nodes(nodes, "")


def _called(node: tf.NodeDef) -> list[str]:
    return [
        node.op,
        *(f.name for value in node.attr.values() for f in (value.func, *value.list.func)),
    ]
