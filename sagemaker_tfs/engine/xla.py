"""Refuse to run what needs XLA, as TF Serving does unless a flag allows it."""

from typing import Any

from sagemaker_tfs.models import graphs

DISABLED = "XLA compilation disabled"
_MUST_COMPILE = "_XlaMustCompile"


def compiled_outputs(meta_graph: Any) -> set[str]:
    graph, found = graphs.Graph(meta_graph.graph_def), set[str]()
    for signature in meta_graph.signature_def.values():
        if any(
            node.op == "XlaCallModule" or graphs.attribute(node, _MUST_COMPILE).b
            for node, _ in graph.reached_by(signature)
        ):
            found.update(info.name for info in signature.outputs.values())
    return found
