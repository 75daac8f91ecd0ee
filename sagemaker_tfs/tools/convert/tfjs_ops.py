"""Replace TF.js's own ops, and TensorFlow's private fused ones, with standard ops."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models.graphs import node_name

_FUSED = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
    "_FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "Sigmoid", "Tanh", "LeakyRelu")


def standardise(graph: Any) -> None:
    functions = {function.signature.name for function in graph.library.function}
    _rewrite(graph.node, functions, in_function=False)
    for function in graph.library.function:
        outputs = _rewrite(function.node_def, functions, in_function=True)
        # Inside a function a reference names the op's output, which the split may have changed.
        for node in function.node_def:
            node.input[:] = [
                source if source[0] == "^" else outputs.get(node_name(source), source)
                for source in node.input
            ]
        for name, source in list(function.ret.items()):
            function.ret[name] = outputs.get(node_name(source), source)


def _rewrite(nodes: Any, functions: set[str], in_function: bool) -> dict[str, str]:
    """Return how to refer to the output of each node that was split."""
    result, outputs = [], {}
    for node in nodes:
        node.device = ""  # the converter pins some ops to a CPU
        pieces = [node]
        if node.op in _FUSED or node.op == "Prelu":
            splitter = _Splitter(node, in_function)
            outputs[node.name] = splitter.split()
            pieces = splitter.pieces
        for piece in pieces:
            if piece.op not in functions:
                _clean(piece)
        result += [tf.compat.v1.NodeDef.FromString(piece.SerializeToString()) for piece in pieces]
    by_name = {node.name: node for node in result}
    for node in by_name.values():
        if node.op == "DepthwiseConv2dNative":
            result += _without_dilation(node, by_name, in_function)
    del nodes[:]
    nodes.extend(result)
    return outputs


def _clean(node: Any) -> None:
    definition = op_def_registry.get(node.op)
    if definition is None or node.op.startswith("_"):
        raise SetupError(
            f"node {node.name!r} uses the op {node.op!r}, which is not a standard TensorFlow op"
        )
    for name in set(node.attr) - {attribute.name for attribute in definition.attr}:
        del node.attr[name]
    dilations = node.attr["dilations"].list.i if "dilations" in node.attr else []
    if len(dilations) == 4 and dilations[0] != 1:  # old files wrote [h, w, 1, 1]
        dilations[:] = [1, dilations[0], dilations[1], 1]


def _without_dilation(node: Any, by_name: dict[str, Any], in_function: bool) -> list[Any]:
    """TensorFlow's CPU kernel cannot dilate, so spread the filter out with zeros instead."""
    dilations = node.attr["dilations"].list.i if "dilations" in node.attr else []
    if max(dilations, default=1) == 1:
        return []
    source = by_name.get(node_name(node.input[1]))
    if source is None or source.op != "Const":
        raise SetupError(f"node {node.name!r} is dilated, which needs its filter to be a constant")
    kernel, down, across = tf.make_ndarray(source.attr["value"].tensor), dilations[1], dilations[2]
    height, width, *channels = kernel.shape
    spread = np.zeros(((height - 1) * down + 1, (width - 1) * across + 1, *channels), kernel.dtype)
    spread[::down, ::across] = kernel
    constant = tf.compat.v1.NodeDef(name=f"{node.name}/dilated_filter", op="Const")
    constant.attr["dtype"].CopyFrom(source.attr["dtype"])
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(spread))
    node.input[1] = f"{constant.name}:output:0" if in_function else constant.name
    del node.attr["dilations"]
    return [constant]


class _Splitter:
    def __init__(self, node: Any, in_function: bool) -> None:
        self._node = node
        self._in_function = in_function
        self.pieces: list[Any] = []

    def split(self) -> str:
        node = self._node
        inputs = [source for source in node.input if not source.startswith("^")]
        steps = [step.decode() for step in node.attr["fused_ops"].list.s if step != b"NoOp"]
        if node.op == "Prelu":
            value, extras, steps = inputs[0], inputs[1:], ["Prelu"]
        else:
            value, extras = self._add(_FUSED[node.op], *inputs[:2]), inputs[2:]
        for step in steps:
            if step in ("BiasAdd", "Prelu") and extras:
                extra = extras.pop(0)
                value = (
                    self._add(step, value, extra)
                    if step == "BiasAdd"
                    else self._prelu(value, extra)
                )
            elif step in _ACTIVATIONS:
                value = self._add(step, value)
                if step == "LeakyRelu" and "leakyrelu_alpha" in node.attr:
                    self.pieces[-1].attr["alpha"].f = node.attr["leakyrelu_alpha"].f
            else:
                raise SetupError(
                    f"node {node.name!r} fuses {steps}, and {step!r} cannot be split out"
                )
        self.pieces[0].input.extend(source for source in node.input if source.startswith("^"))
        self.pieces[-1].name = node.name
        return self._output(self.pieces[-1])

    def _prelu(self, value: str, alpha: str) -> str:
        negative = self._add("Mul", alpha, self._add("Relu", self._add("Neg", value)))
        return self._add("Sub", self._add("Relu", value), negative)

    def _add(self, op: str, *inputs: str) -> str:
        name = f"{self._node.name}/split_{len(self.pieces)}_{op}"
        piece = tf.compat.v1.NodeDef(name=name, op=op, input=inputs)
        piece.attr["T"].type = tf.float32.as_datatype_enum  # Prelu has no T
        for key, value in self._node.attr.items():  # `_clean` drops those that the op lacks
            piece.attr[key].CopyFrom(value)
        self.pieces.append(piece)
        return self._output(piece)

    def _output(self, piece: Any) -> str:
        if not self._in_function:
            return str(piece.name)
        return f"{piece.name}:{op_def_registry.get(piece.op).output_arg[0].name}:0"
