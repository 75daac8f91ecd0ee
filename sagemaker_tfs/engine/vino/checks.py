"""Add outputs that tell when OpenVINO's answer would not be TensorFlow's.

Where TensorFlow refuses an index that is out of range, OpenVINO gives zeros or another element.
It also holds all integers in 32 bits, computes some as float32, and saturates the small types.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from sagemaker_tfs.engine.vino import Unsupported

Check = tuple[Any, str]  # a node whose elements must all be true, and what is wrong otherwise
LARGEST_INTEGER = 2**24 - 1  # Up to here, float32 holds each integer and tells it from the next.
TOO_LARGE = f"an integer beyond ±{LARGEST_INTEGER:,}, which OpenVINO does not compute exactly"
_HAS_BODY = ("If", "Loop", "TensorIterator")
_UNCHECKED_INDICES = re.compile(r"Gather(ND|Elements|Tree)|Scatter|Embedding|Segment|Sparse")
# These can overflow back into the range, so they are repeated in float32.
_ARITHMETIC = {
    "Add": ops.add,
    "Subtract": ops.subtract,
    "Multiply": ops.multiply,
    "Power": ops.power,
    "SquaredDifference": ops.squared_difference,
}
_REDUCTIONS = {"ReduceSum": ops.reduce_sum, "ReduceProd": ops.reduce_prod}
_UNCHECKED_ARITHMETIC = re.compile(r"MatMul|Einsum|ReduceMean|Bitwise")
_LAYERS = re.compile(r"MatMul|Convolution|Einsum")
_MAY_GIVE_NAN = ("Log", "Sqrt", "Power", "Divide", "Asin", "Acos", "Acosh", "Atanh")


def find(model: Any) -> Iterator[Check]:
    fed: set[int] = set()  # the nodes that depend on the inputs' values, and not only on shapes
    in_layers: set[int] = set()  # those that come after a layer with weights
    for node in model.get_ordered_ops():
        kind, inputs = node.get_type_name(), node.input_values()
        varying = [value for value in inputs if value.get_node().get_instance_id() in fed]
        if kind in _HAS_BODY:
            raise Unsupported(f"uses the op {kind}, inside which nothing can be checked")
        if _UNCHECKED_INDICES.match(kind) and any(map(_is_integer, varying)):
            raise Unsupported(f"uses the op {kind}, whose indices OpenVINO does not check")
        if kind == "Gather":
            axis = ops.convert(inputs[2], "i64")
            yield from _indices(node, inputs[1], axis, is_relative=_is_constant(inputs[1]))
        elif kind == "StridedSlice":
            for position, axis in _indexed_axes(node.get_attributes()):
                index = ops.gather(inputs[1], np.int64(position), np.int64(0))
                yield from _indices(node, index, np.int64(axis), is_relative=True)
        if kind == "Parameter" or (varying and kind not in ("ShapeOf", "Result")):
            fed.add(node.get_instance_id())
            if _LAYERS.search(kind) or {v.get_node().get_instance_id() for v in inputs} & in_layers:
                in_layers.add(node.get_instance_id())
            # Checks of the arithmetic inside layers would keep OpenVINO from fusing it.
            if kind in _MAY_GIVE_NAN and (kind == "Log" or node.get_instance_id() not in in_layers):
                yield from _numbers(node)
            # A check on an unused output, such as MaxPool's indices, would force a slow kernel.
            for output in (output for output in node.outputs() if output.get_target_inputs()):
                if _is_integer(output):
                    yield from _integers(node, output)
                elif (held := output.get_element_type()) not in (ov.Type.f32, ov.Type.boolean):
                    raise Unsupported(f"computes in {held.get_type_name()}, in the op {kind}")


def _numbers(node: Any) -> Iterator[Check]:
    """OpenVINO's ReLU turns NaN into 0. A graph that selects among the values expects some."""
    output = node.output(0)
    users = {target.get_node().get_type_name() for target in output.get_target_inputs()}
    if output.get_element_type() == ov.Type.f32 and users - {"Select", "Result"}:
        yield ops.equal(output, output), f"{node.get_friendly_name()!r} computes NaN"


def _is_integer(value: Any) -> bool:
    return bool(value.get_element_type().is_integral_number())


def _is_constant(value: Any) -> bool:
    return bool(value.get_node().get_type_name() == "Constant")


def _indices(node: Any, indices: Any, axis: Any, is_relative: bool) -> Iterator[Check]:
    size = ops.gather(ops.shape_of(node.input_value(0)), axis, np.int64(0))
    indices = ops.convert(indices, "i64")
    lowest = ops.negative(size) if is_relative else np.int64(0)
    within = ops.logical_and(ops.greater_equal(indices, lowest), ops.less(indices, size))
    yield within, f"an index is out of range in {node.get_friendly_name()!r}"


def _indexed_axes(masks: dict[str, list[int]]) -> Iterator[tuple[int, int]]:
    """For each single index in a slice such as x[..., 3], yield its position and its axis."""
    single, new, ellipsis = (
        [position for position, bit in enumerate(masks[f"{name}_mask"]) if bit]
        for name in ("shrink_axis", "new_axis", "ellipsis")
    )
    for position in single:
        if ellipsis and ellipsis[0] < position:
            after = range(position, len(masks["begin_mask"]))
            yield position, -sum(other not in new for other in after)
        else:
            yield position, sum(other not in new for other in range(position))


def _integers(node: Any, output: Any) -> Iterator[Check]:
    kind, inputs = node.get_type_name(), node.input_values()
    limits = np.iinfo(output.get_element_type().to_dtype())
    if _UNCHECKED_ARITHMETIC.match(kind):
        raise Unsupported(f"uses the op {kind} on integers, which OpenVINO may round")
    if kind in _ARITHMETIC:
        exact = _ARITHMETIC[kind](*(ops.convert(value, "f32") for value in inputs))
    elif kind in _REDUCTIONS:
        exact = _REDUCTIONS[kind](ops.convert(inputs[0], "f32"), inputs[1])
    elif kind in ("Convert", "ConvertLike"):
        exact = ops.convert(inputs[0], "f32")
    elif kind != "Parameter" and limits.max > LARGEST_INTEGER:  # The session checks the inputs.
        exact = ops.convert(output, "f32")
    else:
        return
    low, high = max(limits.min, -LARGEST_INTEGER), min(limits.max, LARGEST_INTEGER)
    within = ops.logical_and(
        ops.greater(exact, np.float32(low - 1)), ops.less(exact, np.float32(high + 1))
    )
    problem = TOO_LARGE if high == LARGEST_INTEGER else f"a value that overflows {limits.dtype}"
    yield within, f"{node.get_friendly_name()!r} computes {problem}"
