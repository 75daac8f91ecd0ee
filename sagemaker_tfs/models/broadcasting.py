"""How a graph treats shapes that its signature does not declare, read from its ops.

Engines check no declared shape, and most ops broadcast. So a value for each row can spread over
another input's columns with no error, and fitting has to know beforehand where that can happen.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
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
    CheckNumerics ClipByValue Cos Cosh DecodeBase64 Digamma Div DivNoNan Elu EncodeBase64 Equal Erf
    Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity IsFinite IsInf IsNan
    LeakyRelu Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr LookupTableFindV2
    Maximum Minimum Mod Mul MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal Relu Relu6 Rint
    Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square
    SquaredDifference StaticRegexFullMatch StaticRegexReplace StopGradient StringJoin StringLength
    StringLower StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
    StringToNumber StringUpper Sub Tan Tanh TruncateDiv TruncateMod Xdivy Xlogy ZerosLike Switch
    Merge BitwiseAnd BitwiseOr BitwiseXor"""
)
_CALLS = _ops("PartitionedCall StatefulPartitionedCall")
# By the attribute that names a function, how many operands come before that function's arguments.
_FUNCTION_ATTRIBUTES = {"then_branch": 1, "else_branch": 1, "branches": 1, "body": 0}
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
_ALONG_AN_AXIS = _ops("All Any ArgMax ArgMin Cumprod Cumsum EuclideanNorm Max Mean Min Prod Sum")
# A vector that goes into one of these has an element for each row.
_TAKE_ROWS = _GATHERS | _ops(
    "ConcatV2 ExpandDims Max OneHot Pack ReverseSequence Shape SparseSoftmaxCrossEntropyWithLogits"
)
_SCALAR_OPERANDS = {
    "Switch": (1,),
    "If": (0,),
    "StatelessIf": (0,),
    "Case": (0,),
    "StatelessCase": (0,),
    "Assert": (0,),
    "Fill": (1,),
    "RegexFullMatch": (1,),
    "RegexReplace": (1, 2),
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
    SPREAD = auto()  # broadcast against a tensor that has columns
    MAY_SPREAD = auto()  # broadcast against a tensor of unknown shape
    ROWS = auto()  # as a tensor with an element for each row
    NEW_AXIS = auto()  # given a first dimension of 1
    FIRST_ROW = auto()  # cut down to its first row
    UNKNOWN = auto()


_SPREADS = frozenset({_Use.SPREAD, _Use.MAY_SPREAD})


def read(
    graph: Graph, definition: tf.SignatureDef, signature: Signature, reached: Reached
) -> Broadcasting:
    outputs = [info.name for info in definition.outputs.values()]
    fed = {node_name(info.name): name for name, info in definition.inputs.items()}
    shapes = {node: signature.inputs[name].shape for node, name in fed.items()}
    top = _Body(graph.functions, {}, graph.needed_for(outputs, fed), shapes)
    uses: dict[str, set[_Use]] = {}
    results, derived = set(map(top.key, outputs)), set[str]()
    for node, name in fed.items():
        alike, found = top.follow(node, shapes[node])
        uses[name] = found | {_Use.ROWS} if alike & results else found
        derived |= alike & results
    scalars, spread, doubtful = set[str](), set[str](), set[str]()
    for name, found in uses.items():
        is_shapeless = signature.inputs[name].shape is None
        if is_shapeless and _Use.SCALAR in found:
            scalars.add(name)
        # Beside no other input, a vector that meets a vector of weights is one instance, as on AWS.
        elif len(fed) > 1 and (found & _SPREADS or (is_shapeless and found - {_Use.ROWS})):
            (scalars if is_shapeless and found <= _SPREADS else spread).add(name)
            if _Use.SPREAD not in found:
                doubtful.add(name)
    ops = {node.op for node, _ in reached} - graph.functions.keys()
    stored = [top.shape(node) for node, _ in reached if node.op in _STORES]
    every_use = set().union(*uses.values())
    return Broadcasting(
        scalars=frozenset(scalars),
        spread=frozenset(spread),
        doubtful=frozenset(doubtful),
        adds_batch=_Use.NEW_AXIS in every_use,
        takes_first_row={_Use.FIRST_ROW} in uses.values(),
        is_elementwise=ops <= _ELEMENTWISE | _NEUTRAL
        and set(stored) <= {(), (1,)}
        and derived == results
        and _Use.SCALAR not in every_use,
        keeps_rank=all(_takes_any_rank(node, scope) for node, scope in reached if node.op in ops)
        # A matrix of weights would raise a vector's rank, unless it is a table to look rows up in.
        and (bool(ops & _GATHERS) or all(len(shape or ()) < 2 for shape in stored)),
    )


def _takes_any_rank(node: tf.NodeDef, scope: Scope) -> bool:
    if node.op in _ALONG_AN_AXIS:
        return _constant(scope, node, 1) == [-1]
    if node.op == "Pack":
        return attribute(node, "axis").i == -1
    return node.op in _ELEMENTWISE or node.op in _NEUTRAL or node.op in _ANY_RANK


def _constant(scope: Scope, user: tf.NodeDef, position: int) -> list[int] | None:
    """Return an operand that is a short constant of integers, such as an axis or a shape."""
    node = scope.get(node_name(user.input[position])) if position < len(user.input) else None
    if node is None or node.op != "Const":
        return None
    value = attribute(node, "value").tensor
    size = math.prod(shape_of(value.tensor_shape) or ())
    if value.dtype not in (tf.DT_INT32, tf.DT_INT64) or not 0 <= size <= 8:
        return None
    values: list[int] = tensor_proto.to_array(node.name, value, 8).ravel().tolist()
    return values


class _Body:
    """The nodes of a signature outside its functions, or those of a function for some shapes."""

    def __init__(
        self,
        functions: Mapping[str, tf.FunctionDef],
        bodies: dict[Hashable, "_Body"],
        nodes: Iterable[tf.NodeDef],
        arguments: Mapping[str, Shape],
    ) -> None:
        self._functions, self._bodies, self._arguments = functions, bodies, arguments
        self._nodes = {node.name: node for node in nodes}
        self._callees: dict[tuple[str, str], _Body] = {}
        self._followed: dict[Hashable, tuple[set[str], set[_Use]]] = {}
        self._readers: dict[str, list[tuple[tf.NodeDef, int]]] = defaultdict(list)
        for node in self._nodes.values():
            for position, tensor in enumerate(_operands(node)):
                self._readers[self.key(tensor)].append((node, position))

    def key(self, tensor: str) -> str:
        """Only the several results of a call, or of IdentityN, need to be told apart."""
        node = self._nodes.get(name := node_name(tensor))
        if node and (self._called(node) or node.op == "IdentityN"):
            return f"{name}:{_index(tensor)}"
        return name

    def follow(self, start: str, declared: Shape) -> tuple[set[str], set[_Use]]:
        """Return the tensors that still hold one element for each of an input's, and their uses."""
        if (start, declared) in self._followed:  # This also ends a function that calls itself.
            return self._followed[start, declared]
        alike, uses = self._followed[start, declared] = {start}, set[_Use]()
        pending, broadcasts = [start], []
        while pending:
            for node, position in self._readers.get(pending.pop(), ()):
                results: Sequence[str] = ()
                if called := [each for each in self._called(node) if position >= each[1]]:
                    results = [
                        result
                        for function, first in called
                        for result in self._follow_call(
                            node, function, first, position, declared, uses
                        )
                    ]
                elif node.op == "IdentityN":
                    results = [f"{node.name}:{position}"]
                elif node.op == "Squeeze":  # tf.cond puts one before a condition of unknown shape.
                    results = [node.name]
                elif node.op not in _ELEMENTWISE or position in _SCALAR_OPERANDS.get(node.op, ()):
                    uses.add(self._use(node, position))
                elif self._broadcast(node, alike, declared):
                    broadcasts.append(node)  # Its other operand may yet prove to be alike.
                else:
                    results = [node.name]
                pending += set(results) - alike
                alike.update(results)
        uses.update(filter(None, (self._broadcast(node, alike, declared) for node in broadcasts)))
        return alike, uses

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

    def _broadcast(self, node: tf.NodeDef, alike: set[str], declared: Shape) -> _Use | None:
        """Say whether an elementwise op would line a vector up with another operand's columns."""
        if len(declared or ()) > 1 or declared == () or node.op in ("Merge", "Switch", "Select"):
            return None
        others = {self._shape_of(t) for t in _operands(node) if self.key(t) not in alike}
        for shape in filter(None, others):
            has_rows_last = shape[-1] == -1 and -1 not in shape[:-1]
            if not has_rows_last and (len(shape) > 1 or (declared is None and shape != (1,))):
                return _Use.SPREAD
        return _Use.MAY_SPREAD if None in others else None

    def _use(self, node: tf.NodeDef, position: int) -> _Use:
        if position in _SCALAR_OPERANDS.get(node.op, ()):
            return _Use.SCALAR
        argument = _constant(self._nodes, node, 1) if position == 0 else None
        if node.op == "Reshape" and argument is not None and len(argument) != 1:
            return _Use.ROWS if argument else _Use.SCALAR
        if node.op == "ExpandDims" and argument == [0]:
            return _Use.NEW_AXIS
        if node.op == "StridedSlice" and position == 0:
            new_axes, ellipsis, open_ends = (
                attribute(node, f"{name}_mask").i for name in ("new_axis", "ellipsis", "end")
            )
            if new_axes & 1:
                return _Use.NEW_AXIS
            if (ellipsis | open_ends) & 1:  # It takes all the rows.
                return _Use.ROWS
            if (argument or [])[:1] == [0] and (_constant(self._nodes, node, 2) or [])[:1] == [1]:
                return _Use.FIRST_ROW
        return _Use.ROWS if node.op in _TAKE_ROWS else _Use.UNKNOWN

    def _called(self, node: tf.NodeDef) -> list[tuple[tf.FunctionDef, int]]:
        """Return what a call, a branch or a loop runs, each with its first argument's position."""
        named = [(attribute(node, "f").func.name if node.op in _CALLS else node.op, 0)]
        for key, first in _FUNCTION_ATTRIBUTES.items():
            if key in node.attr:
                value = node.attr[key]
                named += [(function.name, first) for function in (value.func, *value.list.func)]
        return [(self._functions[name], first) for name, first in named if name in self._functions]

    def _follow_call(
        self,
        node: tf.NodeDef,
        function: tf.FunctionDef,
        first: int,
        position: int,
        declared: Shape,
        uses: set[_Use],
    ) -> list[str]:
        names = [argument.name for argument in function.signature.input_arg]
        if position - first >= len(names):
            return []
        if (body := self._callees.get(call := (node.name, function.signature.name))) is None:
            shapes = dict(zip(names, map(self._shape_of, _operands(node)[first:]), strict=False))
            key = function.signature.name, *shapes.values()
            if key not in self._bodies:
                self._bodies[key] = _Body(self._functions, self._bodies, function.node_def, shapes)
            body = self._callees[call] = self._bodies[key]
        alike, found = body.follow(names[position - first], declared)
        uses |= found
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
