"""Load a graph whose functions use an unknown op, and fail its calls, as TF Serving does.

TF Serving looks into a function only when a call needs it, but Python does so at the load.
"""

import logging
import socket
from typing import Any

from tensorflow.python.framework import op_def_registry

from sagemaker_tfs.errors import NotFound
from sagemaker_tfs.models import graphs, op_packages

log = logging.getLogger(__name__)


def set_aside(meta_graph: Any) -> dict[str, str]:
    """Make the graph loadable, and return the unknown op behind each output that needs one."""
    graph = meta_graph.graph_def
    unknown = _unknown(op_packages.used_by(graph))
    op_packages.load(unknown)
    if not (unknown := _unknown(unknown)):
        return {}
    log.warning("%s", op_packages.remedy(min(unknown)))
    blocked: dict[str, str] = {}
    walker = graphs.Graph(graph)
    for name, signature in meta_graph.signature_def.items():
        if needed := unknown & {node.op for node, _ in walker.reached_by(signature)}:
            if name == graphs.INIT_SIGNATURE:
                raise not_registered(min(needed))
            blocked |= {info.name: min(needed) for info in signature.outputs.values()}
    for function in graph.library.function:
        if any(node.op in unknown for node in function.node_def):
            _hollow_out(function)
    return blocked


def not_registered(op: str) -> NotFound:
    return NotFound(
        f"Op type not registered '{op}' in binary running on {socket.gethostname()}. "
        "Make sure the Op and Kernel are registered in the binary running in this process."
    )


def _unknown(ops: set[str]) -> set[str]:
    return {op for op in ops if op_def_registry.get(op) is None}


def _hollow_out(function: Any) -> None:
    """Keep the function's type. Its results become placeholders, which fail if they ever run."""
    for field in ("node_def", "ret", "control_ret"):
        function.ClearField(field)
    function.signature.ClearField("control_output")
    for index, result in enumerate(function.signature.output_arg):
        node = function.node_def.add(name=f"missing/{index}", op="Placeholder")
        node.attr["dtype"].type = result.type
        node.attr["shape"].shape.unknown_rank = True
        function.ret[result.name] = f"{node.name}:output:0"
