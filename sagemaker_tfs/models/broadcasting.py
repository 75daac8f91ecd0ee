"""How a graph treats shapes that its signature does not declare, read from its ops.

Engines check no declared shape, and most ops broadcast. So a value for each row can spread over
another input's columns with no error, and fitting has to know beforehand where that can happen.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from sagemaker_tfs.models.graphs import Graph, Reached, Scope, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import tensor_proto
from sagemaker_tfs.tensors.signatures import Signature, shape_of
from sagemaker_tfs.tensors.traits import Broadcasting

Shape = tuple[int, ...] | None


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_ELEMENTWISE = _ops(
    """Abs Acos Acosh Add AddN AddV2 AsString Asin Asinh Atan Atan2 Atanh Bucketize Cast Ceil
    CheckNumerics ClipByValue Cos Cosh DecodeBase64 Div DivNoNan Elu EncodeBase64 Equal Erf Erfc Exp
    Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity IsFinite IsInf IsNan LeakyRelu Less
    LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr LookupTableFindV2 Maximum Minimum Mod Mul
    MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal RegexFullMatch RegexReplace Relu Relu6
    Rint Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square
    SquaredDifference StaticRegexFullMatch StaticRegexReplace StopGradient StringJoin StringLength
    StringLower StringStrip StringToHashBucketFast StringToNumber StringUpper Sub Tan Tanh
    TruncateDiv TruncateMod Xdivy Xlogy ZerosLike Switch Merge"""
)
_CALLS = _ops("PartitionedCall StatefulPartitionedCall")
_STORES = _ops("Const VarHandleOp Variable VariableV2")
# These neither read nor change the shape of what comes from an input.
_NEUTRAL = (
    _CALLS
    | _STORES
    | _ops(
        """Assert AssignAdd AssignAddVariableOp AssignSubVariableOp AssignVariableOp HashTableV2
    IdentityN If NoOp ReadVariableOp StatelessIf"""
    )
)
_GATHERS = _ops("Gather GatherV2 ResourceGather")
_ANY_RANK = _GATHERS | _ops("Fill LogSoftmax OneHot Shape Softmax")
_REDUCTIONS = _ops("All Any EuclideanNorm Max Mean Min Prod Sum")
_SCALAR_OPERANDS = {
    "Switch": (1,),
    "If": (0,),
    "StatelessIf": (0,),
    "Case": (0,),
    "StatelessCase": (0,),
    "Assert": (0,),
    "Fill": (1,),
    "Range": (0, 1, 2),
    "TopKV2": (1,),
    "OneHot": (1, 2, 3),
    "Multinomial": (1,),
    "NonMaxSuppressionV3": (2, 3, 4),
    "NonMaxSuppressionV4": (2, 3, 4),
    "NonMaxSuppressionV5": (2, 3, 4, 5),
}


class _Use(Enum):
    SCALAR = auto()  # by an op that takes nothing else
    SPREAD = auto()  # broadcast against a tensor that may have columns
    NEW_AXIS = auto()  # given a first dimension of 1
    TENSOR = auto()  # in any other way


def read(
    graph: Graph, definition: tf.SignatureDef, signature: Signature, reached: Reached
) -> Broadcasting:
    outputs = [info.name for info in definition.outputs.values()]
    fed = {node_name(info.name): name for name, info in definition.inputs.items()}
    declared = {node: signature.inputs[name].shape for node, name in fed.items()}
    top = _Body(graph.functions, graph.needed_for(outputs, fed), declared)
    uses: dict[str, set[_Use]] = {}
    for node, name in fed.items():
        shape = declared[node]
        if shape is None or len(shape) == 1 or shape[:1] == (-1,):
            found = uses[name] = set()
            if top.follow(node, shape, found) & set(map(top.key, outputs)):
                found.add(_Use.TENSOR)
    # Beside no other input, a vector that meets a vector of weights is one instance, as on AWS.
    spread = {name for name in uses if _Use.SPREAD in uses[name] and len(fed) > 1}
    scalars = {
        name
        for name, found in uses.items()
        if signature.inputs[name].shape is None
        and (_Use.SCALAR in found or (name in spread and found == {_Use.SPREAD}))
    }
    ops = {node.op for node, _ in reached} - graph.functions.keys()
    stored = [top.shape(node) for node, _ in reached if node.op in _STORES]
    return Broadcasting(
        scalars=frozenset(scalars),
        spread=frozenset(spread - scalars),
        adds_batch=any(_Use.NEW_AXIS in found for found in uses.values()),
        is_elementwise=ops <= _ELEMENTWISE | _NEUTRAL and set(stored) <= {(), (1,)},
        keeps_rank=all(_takes_any_rank(node, scope) for node, scope in reached if node.op in ops)
        # A matrix of weights would raise a vector's rank, unless it is a table to look rows up in.
        and (bool(ops & _GATHERS) or all(len(shape or ()) < 2 for shape in stored)),
    )


def _takes_any_rank(node: tf.NodeDef, scope: Scope) -> bool:
    if node.op in _REDUCTIONS:
        return attribute(node, "keep_dims").b and _constant(scope, node.input[1]) == [-1]
    return node.op in _ELEMENTWISE or node.op in _NEUTRAL or node.op in _ANY_RANK


def _constant(scope: Scope, tensor: str) -> list[int] | None:
    """Return the values of a short constant of integers, such as an axis or a shape."""
    node = scope.get(node_name(tensor))
    if node is None or node.op != "Const":
        return None
    value = attribute(node, "value").tensor
    size = math.prod(shape_of(value.tensor_shape) or ())
    if value.dtype not in (tf.DT_INT32, tf.DT_INT64) or not 0 <= size <= 8:
        return None
    values: list[int] = tensor_proto.to_array(node.name, value, 8).ravel().tolist()
    return values


class _Body:
    """The nodes of a signature outside its functions, or those of one call of a function."""

    def __init__(
        self,
        functions: Mapping[str, tf.FunctionDef],
        nodes: Iterable[tf.NodeDef],
        arguments: Mapping[str, Shape],
    ) -> None:
        self._functions, self._arguments = functions, arguments
        self._nodes = {node.name: node for node in nodes}
        self._called: dict[str, _Body] = {}
        self._readers: dict[str, list[tuple[tf.NodeDef, int]]] = defaultdict(list)
        for node in self._nodes.values():
            for position, tensor in enumerate(_operands(node)):
                self._readers[self.key(tensor)].append((node, position))

    def key(self, tensor: str) -> str:
        """Only the several results of a call, or of IdentityN, need to be told apart."""
        node = self._nodes.get(name := node_name(tensor))
        if node and (self._function(node) or node.op == "IdentityN"):
            return f"{name}:{_index(tensor)}"
        return name

    def follow(self, start: str, declared: Shape, uses: set[_Use]) -> set[str]:
        """Add an input's uses. Return the tensors that still hold one element for each of its."""
        alike, pending, operations = {start}, [start], []
        while pending:
            for node, position in self._readers.get(pending.pop(), ()):
                results: Sequence[str] = ()
                if function := self._function(node):
                    results = self._follow_call(node, function, position, declared, uses)
                elif node.op == "IdentityN":
                    results = [f"{node.name}:{position}"]
                elif node.op == "Squeeze":  # tf.cond puts one before a condition of unknown shape.
                    results = [node.name]
                elif node.op not in _ELEMENTWISE or position in _SCALAR_OPERANDS.get(node.op, ()):
                    uses.add(self._use(node, position))
                elif self._spreads(node, alike, declared):
                    operations.append(node)  # Its other operand may yet prove to be alike.
                else:
                    results = [node.name]
                pending += set(results) - alike
                alike.update(results)
        if any(node.name not in alike for node in operations):
            uses.add(_Use.SPREAD)
        return alike

    def shape(self, node: tf.NodeDef, index: int = 0) -> Shape:
        if node.op == "Const":
            return shape_of(attribute(node, "value").tensor.tensor_shape)
        if node.op in _STORES:
            return shape_of(attribute(node, "shape").shape)
        shapes = attribute(node, "_output_shapes").list.shape
        return shape_of(shapes[index]) if index < len(shapes) else None

    def _shape_of(self, tensor: str) -> Shape:
        node = self._nodes.get(name := node_name(tensor))
        return self.shape(node, _index(tensor)) if node else self._arguments.get(name)

    def _spreads(self, node: tf.NodeDef, alike: set[str], declared: Shape) -> bool:
        if len(declared or ()) > 1 or node.op in ("Merge", "Switch", "Select"):
            return False
        others = {self._shape_of(t) for t in _operands(node) if self.key(t) not in alike}
        others -= {(), (1,), (-1,)}
        if declared is None:
            return bool(others)
        return any(shape and len(shape) > 1 for shape in others)

    def _use(self, node: tf.NodeDef, position: int) -> _Use:
        if position in _SCALAR_OPERANDS.get(node.op, ()):
            return _Use.SCALAR
        if position == 0 and node.op in ("ExpandDims", "Reshape"):
            argument = _constant(self._nodes, node.input[1])
            if node.op == "Reshape" and argument == []:
                return _Use.SCALAR
            if node.op == "ExpandDims" and argument == [0]:
                return _Use.NEW_AXIS
        if node.op == "StridedSlice" and attribute(node, "new_axis_mask").i & 1:
            return _Use.NEW_AXIS
        return _Use.TENSOR

    def _function(self, node: tf.NodeDef) -> tf.FunctionDef | None:
        name = attribute(node, "f").func.name if node.op in _CALLS else node.op
        return self._functions.get(name)

    def _follow_call(
        self,
        node: tf.NodeDef,
        function: tf.FunctionDef,
        position: int,
        declared: Shape,
        uses: set[_Use],
    ) -> list[str]:
        names = [argument.name for argument in function.signature.input_arg]
        if node.name not in self._called:
            shapes = dict(zip(names, map(self._shape_of, _operands(node)), strict=False))
            # The callee does not know itself, so that a recursive function is followed only once.
            others = {n: f for n, f in self._functions.items() if n != function.signature.name}
            self._called[node.name] = _Body(others, function.node_def, shapes)
        body = self._called[node.name]
        alike = body.follow(names[position], declared, uses) if position < len(names) else set()
        return [
            f"{node.name}:{index}"
            for index, result in enumerate(function.signature.output_arg)
            if body.key(function.ret.get(result.name, "")) in alike
        ]


def _operands(node: tf.NodeDef) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def _index(tensor: str) -> int:
    last = tensor.rpartition(":")[2]
    return int(last) if ":" in tensor and last.isdecimal() else 0
