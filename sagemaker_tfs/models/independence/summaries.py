"""Follow the scalars that sum up all the rows, in the two uses that cannot change an answer.

One is an assertion that holds for a batch only if it holds for each part. The other is Keras's
one-hot encoding, which finds the largest index and then clamps it to a constant from both sides.
"""

from dataclasses import replace

from sagemaker_tfs.models.independence.folding import INTEGERS
from sagemaker_tfs.models.independence.values import Node, Summary, Value, describe
from sagemaker_tfs.protos import tensorflow as tf

_NEVER_FAIL = (
    "AddV2",
    "Cast",
    "Greater",
    "GreaterEqual",
    "LogicalAnd",
    "Maximum",
    "Minimum",
    "Mul",
)
# These are true of every part if they are true of the batch.
_CHECKS = (
    ("Greater", "shared", "Max"),
    ("GreaterEqual", "Min", "shared"),
    ("LogicalAnd", "All", "All"),
)


def summarize(node: Node) -> Value | None:
    """Return the result of a node that makes a summary or computes with one."""
    operands = node.operands
    if node.op == "All" or (node.op in ("Max", "Min") and node.attr("T").type in INTEGERS):
        if not operands[0].has_rows or node.attr("keep_dims").b:
            return None
        rank = len(node.shape())
        is_whole = len(set(node.axes(1, rank))) == rank
        return Value((), summary=Summary(describe(node.definition), node.op)) if is_whole else None
    if node.op not in _NEVER_FAIL or any(operand.shape != () for operand in operands):
        return None
    if node.op == "Greater" and operands[0].counts_rows:
        return Value((), summary=Summary(describe(node.definition)))
    if not (summary := next((o.summary for o in operands if o.summary), None)):
        return None
    kinds = (o.summary.kind if o.summary else "shared" if o.is_shared else "" for o in operands)
    bound = next((o.items[0] for o in operands if o.items and isinstance(o.items[0], int)), None)
    result = Summary(summary.origin)
    if (node.op, *kinds) in _CHECKS:
        result = replace(result, kind="All")
    elif node.op == "Cast" and node.attr("DstT").type == tf.DT_INT64 and summary.kind != "All":
        result = replace(result, kind=summary.kind)
    elif node.op == "Maximum":
        result = replace(result, least=bound)
    elif node.op == "Minimum" and bound is not None and bound == summary.least:
        return Value((), (bound,))
    return Value((), summary=result)
