"""Follow the elements of short integer tensors, which is how graphs compute shapes."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from sagemaker_tfs.models.independence.values import Item, Node, Size, is_rows, product, require
from sagemaker_tfs.protos import tensorflow as tf

INTEGERS = (tf.DT_INT32, tf.DT_INT64)
COUNTS = "depends on the number of rows"


def _array(node: Node, position: int = 0) -> Any:
    shape: Any = node.shape(position)
    return np.array(node.items(position), object).reshape(shape)


def _arrays(node: Node) -> list[Any]:
    return [_array(node, position) for position in range(len(node.operands))]


def _arithmetic(function: Callable[[Any, Any], Item]) -> Callable[[Node], Any]:
    def apply(left: Item, right: Item) -> Item:
        with suppress(TypeError, ZeroDivisionError):  # Sizes can be multiplied, and no more.
            result = function(left, right)
            if isinstance(result, Size) or (result is not None and abs(result) < 2**31):
                return result
        require(not is_rows(left) and not is_rows(right), COUNTS)
        return None

    return lambda node: np.frompyfunc(apply, 2, 1)(*_arrays(node))


def _cast(node: Node) -> Any:
    require(node.attr("DstT").type in INTEGERS, COUNTS)
    require(all(abs(item) < 2**31 for item in node.items(0) if isinstance(item, int)), COUNTS)
    return _array(node)


def _gather(node: Node) -> Any:
    require(len(node.shape()) == 1, COUNTS)
    return _array(node)[node.integers(1)]


def _product(node: Node) -> Any:
    require(len(node.shape()) == 1 and node.axes(1, 1), COUNTS)
    return product(_array(node))


def _same_elements(node: Node) -> Any:
    require(not any(operand.counts_rows for operand in node.operands[1:]), COUNTS)
    return _array(node)


# Each gives the elements of all the node's results, in order.
FOLDS: dict[str, Callable[[Node], Any]] = {
    "Add": _arithmetic(operator.add),
    "AddV2": _arithmetic(operator.add),
    "Cast": _cast,
    "ConcatV2": lambda node: np.concatenate(_arrays(node)[:-1], node.integers(-1)[0]),
    "ExpandDims": _same_elements,
    "FloorDiv": _arithmetic(operator.floordiv),
    "FloorMod": _arithmetic(operator.mod),
    "GatherV2": _gather,
    "Mul": _arithmetic(operator.mul),
    "Pack": lambda node: np.stack(_arrays(node), node.attr("axis").i),
    "Prod": _product,
    "Reshape": _same_elements,
    "Squeeze": _same_elements,
    "StridedSlice": lambda node: _array(node)[tuple(node.index())],
    "Sub": _arithmetic(operator.sub),
    "Unpack": lambda node: np.moveaxis(_array(node), node.attr("axis").i, 0),
}


def fold(node: Node) -> tuple[Item, ...]:
    return tuple(np.array(FOLDS[node.op](node), object).ravel())
