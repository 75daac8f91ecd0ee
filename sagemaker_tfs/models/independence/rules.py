"""The table of known ops, each with the shapes of its results.

A rule refuses to move values along the axis of the rows. It need not check that the rows are
still there, on one axis: the interpreter does that for every op.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from sagemaker_tfs.models.independence.folding import COUNTS, INTEGERS
from sagemaker_tfs.models.independence.values import (
    MOST_ITEMS,
    UNKNOWN,
    Dim,
    N,
    Node,
    Shape,
    Size,
    Value,
    as_dim,
    broadcast,
    declared,
    fresh,
    is_rows,
    product,
    quotient,
    require,
    unify,
)
from sagemaker_tfs.tensors import tensor_proto

Infer = Callable[[Node], Shape | list[Value]]  # the shape of the only result, or all the results
_ALL = range(2**31)
_MOST_RESULTS = 4096


@dataclass(frozen=True)
class Rule:
    infer: Infer
    rows: Container[int] = (0,)  # the operands that may have rows
    counts: Container[int] = ()  # the operands that may count rows
    outputs: tuple[str, ...] = ()  # the names of the results, if the op has several names


RULES: dict[str, Rule] = {}
# These treat all the slices of their first operand alike, so the order of those does not matter.
KEEP_BLOCKS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "ExpandDims", "Squeeze")


def _rule(
    ops: str,
    rows: Container[int] = (0,),
    counts: Container[int] = (),
    outputs: tuple[str, ...] = (),
) -> Callable[[Infer], Infer]:
    def register(infer: Infer) -> Infer:
        RULES.update(dict.fromkeys(ops.split(), Rule(infer, rows, counts, outputs)))
        return infer

    return register


def _across(shape: Shape, axes: Iterable[int]) -> Shape:
    """Check an op that combines or moves values along these axes."""
    require(not any(is_rows(shape[axis]) for axis in axes))
    return shape


def _resized(shape: Shape, axis: int, *dims: Dim) -> Shape:
    axis = range(len(_across(shape, [axis])))[axis]
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def _inserted(shape: Shape, axis: int, dim: Dim) -> Shape:
    axis = range(len(shape) + 1)[axis]
    return (*shape[:axis], dim, *shape[axis:])


def _total(*items: Dim | None) -> Dim:
    require(not any(map(is_rows, items)))
    known = [item for item in items if isinstance(item, int)]
    return sum(known) if len(known) == len(items) else fresh()


def _matched(shapes: Iterable[Shape]) -> Shape:
    return tuple(map(unify, zip(*shapes, strict=True)))


def _channel_axis(node: Node) -> int:
    return 1 if node.attr("data_format").s.startswith(b"NC") else -1


@_rule("Const")
def _constant(node: Node) -> list[Value]:
    tensor = node.attr("value").tensor
    value = Value(declared(tensor.tensor_shape))
    if tensor.dtype not in INTEGERS or value.length is None:
        return [value]
    array = tensor_proto.to_array("constant", tensor, MOST_ITEMS)
    return [Value(value.shape, tuple(array.ravel().tolist()))]


@_rule("VarHandleOp VariableV2")
def _variable(node: Node) -> list[Value]:
    """A handle stands for the variable's value, which no known op changes."""
    return [Value(declared(node.attr("shape").shape))]


_rule("HashTable HashTableV2 LookupTableSize LookupTableSizeV2")(lambda node: ())
_rule("Shape", counts=(0,))(lambda node: [Value((len(node.shape()),), node.shape())])
_rule("Size", counts=(0,))(lambda node: [Value((), (product(node.shape()),))])
_rule("Rank", counts=(0,))(lambda node: [Value((), (len(node.shape()),))])
_rule("Fill", rows=(), counts=(0,))(lambda node: tuple(map(as_dim, node.items(0))))
_rule("Softmax LogSoftmax LRN")(lambda node: _across(node.shape(), [-1]))
_rule("Cumsum Cumprod ReverseV2")(lambda node: _across(node.shape(), node.integers(1)))
_rule("BiasAdd")(lambda node: _across(node.shape(), [_channel_axis(node)]))
_rule("MatrixBandPart")(lambda node: _across(node.shape(), [-2, -1]))
_rule("ExpandDims")(lambda node: _inserted(node.shape(), node.integers(1)[0], 1))
_rule("Transpose")(lambda node: tuple(node.shape()[axis] for axis in node.integers(1)))
_rule("AddN", rows=_ALL)(lambda node: _matched(node.shapes()))


@_rule(
    """Abs Acos Acosh Add AddV2 AsString Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor
    Bucketize Cast Ceil CheckNumerics ClipByValue Cos Cosh DecodeBase64 Digamma Div DivNoNan Elu
    EncodeBase64 Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual IsFinite
    IsInf IsNan LeakyRelu Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr Maximum
    Minimum Mod Mul MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal Relu Relu6 Rint Round
    Rsqrt SelectV2 Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square SquaredDifference
    StaticRegexFullMatch StaticRegexReplace StringJoin StringLength StringLower StringStrip
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper
    Sub Tan Tanh TruncateDiv TruncateMod Xdivy Xlogy ZerosLike""",
    rows=_ALL,
)
def _elementwise(node: Node) -> Shape:
    shapes = node.shapes()
    # Python's == answers with one scalar if the shapes turn out not to fit.
    if not node.flag("incompatible_shape_error", default=True):
        pairs = zip(*map(reversed, shapes), strict=False)
        require(all(left == right or 1 in (left, right) for left, right in pairs), UNKNOWN)
    return broadcast(shapes)


@_rule("Select", rows=_ALL)
def _select(node: Node) -> Shape:
    """Unlike in SelectV2, a shorter condition lines up with the first axis."""
    condition, shape = node.shape(), _matched(node.shapes()[1:])
    return _matched([condition + shape[len(condition) :], shape])


@_rule("LookupTableFind LookupTableFindV2", rows=(1,))
def _look_up(node: Node) -> Shape:
    require(node.shape(2) == (), UNKNOWN)
    return node.shape(1)


@_rule("EnsureShape")
def _ensure_shape(node: Node) -> Shape:
    shape, wanted = node.shape(), declared(node.attr("shape").shape)
    pairs = zip(shape, wanted or shape, strict=True)
    return tuple(unify([dim, size]) if isinstance(size, int) else dim for dim, size in pairs)


@_rule("All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod Sum")
def _reduce(node: Node) -> Shape:
    shape = node.shape()
    axes, keeps = node.axes(1, len(shape)), node.attr("keep_dims").b
    return tuple(
        1 if at in axes else dim for at, dim in enumerate(shape) if keeps or at not in axes
    )


@_rule("TopKV2", outputs=("values", "indices"))
def _top(node: Node) -> list[Value]:
    return [Value(_resized(node.shape(), -1, as_dim(node.items(1)[0])))] * 2


@_rule("Range", rows=())
def _range(node: Node) -> Shape | list[Value]:
    if node.items(0) + node.items(2) == (0, 1) and isinstance(stop := node.items(1)[0], Size):
        return (stop,)
    if not all(isinstance(node.items(position)[0], int) for position in range(3)):
        return (fresh(),)
    numbers = range(*(node.integers(position)[0] for position in range(3)))
    return [Value((len(numbers),), tuple(numbers) if len(numbers) <= MOST_ITEMS else None)]


@_rule("Reshape", counts=(1,))
def _reshape(node: Node) -> Shape:
    source, wanted = node.shape(), node.items(1)
    target = list(map(as_dim, wanted))
    if -1 in wanted:
        at = wanted.index(-1)
        target[at] = quotient(product(source), product(target[:at] + target[at + 1 :]))
    # Each row keeps its elements if the axes before the rows hold as many as they did.
    before, after = (
        [product(shape[:at]) for at, dim in enumerate(shape) if is_rows(dim)]
        for shape in (source, target)
    )
    require(before == after, "may mix rows")
    return tuple(target)


@_rule("Squeeze")
def _squeeze(node: Node) -> Shape:
    shape = node.shape()
    axes = [range(len(shape))[axis] for axis in node.attr("squeeze_dims").list.i]
    require(axes or not node.operands[0].has_rows, "has no axis, so it drops that of a single row")
    require(axes or all(isinstance(dim, int) for dim in shape), UNKNOWN)
    return tuple(dim for at, dim in enumerate(shape) if (at not in axes if axes else dim != 1))


@_rule("BroadcastTo", counts=(1,))
def _broadcast_to(node: Node) -> Shape:
    target = tuple(map(as_dim, node.items(1)))
    require(list(map(is_rows, broadcast([node.shape(), target]))) == list(map(is_rows, target)))
    return target


@_rule("Tile", counts=(1,))
def _tile(node: Node) -> Shape:
    shape = _across(node.shape(), (at for at, times in enumerate(node.items(1)) if times != 1))
    return tuple(dim * as_dim(times) for dim, times in zip(shape, node.items(1), strict=True))


@_rule("Pad PadV2 MirrorPad")
def _pad(node: Node) -> Shape:
    sides = zip(node.shape(), node.items(1)[::2], node.items(1)[1::2], strict=True)
    return tuple(dim if low == high == 0 else _total(dim, low, high) for dim, low, high in sides)


@_rule("ConcatV2", rows=_ALL)
def _concatenate(node: Node) -> Shape:
    shapes, (axis,) = node.shapes()[:-1], node.integers(-1)
    others = _matched(_resized(shape, axis, 1) for shape in shapes)
    return _resized(others, axis, _total(*(shape[axis] for shape in shapes)))


@_rule("Pack", rows=_ALL)
def _pack(node: Node) -> Shape:
    return _inserted(_matched(node.shapes()), node.attr("axis").i, len(node.operands))


@_rule("Unpack")
def _unpack(node: Node) -> list[Value]:
    count = min(node.attr("num").i, _MOST_RESULTS)
    return [Value(_resized(node.shape(), node.attr("axis").i))] * count


@_rule("Split", rows=(1,))
def _split(node: Node) -> list[Value]:
    shape, (axis,), count = node.shape(1), node.integers(0), node.attr("num_split").i
    return [Value(_resized(shape, axis, quotient(shape[axis], count)))] * min(count, _MOST_RESULTS)


@_rule("SplitV")
def _split_unevenly(node: Node) -> list[Value]:
    (axis,) = node.integers(2)
    return [Value(_resized(node.shape(), axis, as_dim(size))) for size in node.items(1)]


def _sliced(dim: Dim, part: slice) -> Dim:
    if part.start in (None, 0) and part.stop in (None, dim) and part.step == 1:
        return dim
    require(not is_rows(dim), "picks rows by their place")
    if isinstance(dim, Size) or isinstance(part.start, Size) or isinstance(part.stop, Size):
        return fresh()
    return len(range(dim)[part])


@_rule("StridedSlice")
def _strided_slice(node: Node) -> Shape:
    index, dims, result = node.index(), list(node.shape()), list[Dim]()
    spanned = len(dims) - sum(part not in (None, ...) for part in index)
    for part in index:
        if part is None:
            result.append(1)
        elif part is ...:
            result += [dims.pop(0) for _ in range(spanned)]
        elif isinstance(part, slice):
            result.append(_sliced(dims.pop(0), part))
        else:
            require(not is_rows(dims.pop(0)), "picks rows by their place")
    return tuple(result)


@_rule("Slice", counts=(2,))
def _slice(node: Node) -> Shape:
    result = []
    for dim, start, size in zip(node.shape(), node.items(1), node.items(2), strict=True):
        is_whole = start == 0 and size in (-1, dim)
        require(is_whole or not (is_rows(dim) or is_rows(size)), "picks rows by their place")
        result.append(dim if is_whole else as_dim(size))
    return tuple(result)


@_rule("Gather GatherV2 ResourceGather", rows=(0, 1))
def _gather(node: Node) -> Shape:
    table, indices, paired = node.shape(), node.shape(1), node.attr("batch_dims").i
    (axis,) = node.axes(2, len(table)) if node.op == "GatherV2" else [paired]
    require(0 <= paired <= axis, UNKNOWN)
    table = _matched([table[:paired], indices[:paired]]) + table[paired:]
    return _resized(table, axis, *indices[paired:])


@_rule("OneHot")
def _one_hot(node: Node) -> Shape:
    axis = node.attr("axis").i if "axis" in node.definition.attr else -1
    return _inserted(node.shape(), axis, as_dim(node.items(1)[0]))


@_rule("DenseBincount")
def _count_bins(node: Node) -> Shape:
    require(len(node.shape()) == 2 and node.shape(2) == (0,))
    return _resized(node.shape(), 1, as_dim(node.items(1)[0]))


def _contract(equation: str, shapes: list[Shape]) -> Shape:
    terms, result = equation.replace("...", ".").split("->")
    named: dict[str, list[Dim]] = defaultdict(list)
    batches = []
    for term, shape in zip(terms.split(","), shapes, strict=True):
        head, _, tail = term.partition(".")
        end = len(shape) - len(tail)
        batches.append(shape[len(head) : end])
        for label, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            named[label].append(dim)
    dims = {label: (unify(found),) for label, found in named.items()} | {".": broadcast(batches)}
    require(not any(is_rows(dim) for label in dims.keys() - set(result) for dim in dims[label]))
    return tuple(dim for label in result for dim in dims[label])


_rule("Einsum", rows=_ALL)(lambda node: _contract(node.attr("equation").s.decode(), node.shapes()))


@_rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", rows=_ALL)
def _multiply_matrices(node: Node) -> Shape:
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    left, right = (node.attr(flag).b for flag in flags)
    return _contract(f".{'ji' if left else 'ij'},.{'kj' if right else 'jk'}->.ik", node.shapes())


@_rule("Conv2D Conv3D DepthwiseConv2dNative AvgPool AvgPool3D MaxPool MaxPool3D")
def _slide_window(node: Node) -> Shape:
    shape = list(_across(node.shape(), range(1, len(node.shape()))))
    channel, padding = range(len(shape))[_channel_axis(node)], node.attr("padding").s
    strides, window = node.attr("strides").list.i, list[Dim](node.attr("ksize").list.i)
    dilations = node.attr("dilations").list.i or [1] * len(shape)
    if "Conv" in node.op:
        *spatial, depth, count = node.shape(1)
        window = list(_inserted((1, *spatial), channel, 1))
        shape[channel] = depth * count if node.op.startswith("Depthwise") else count
    require(strides[0] == window[0] == 1 and not any(node.attr("explicit_paddings").list.i[:2]))
    for axis, (dim, size) in enumerate(zip(shape, window, strict=True)):
        if padding != b"EXPLICIT" and size == strides[axis] == 1:
            continue
        if isinstance(dim, int) and isinstance(size, int) and padding in (b"SAME", b"VALID"):
            lost = (size - 1) * dilations[axis] if padding == b"VALID" else 0
            shape[axis] = as_dim(-((lost - dim) // strides[axis]))
        elif axis:
            shape[axis] = fresh()
    return tuple(shape)


@_rule("SpaceToBatchND BatchToSpaceND")
def _dilate(node: Node) -> list[Value]:
    """A dilated convolution is a plain one between these two."""
    rows, *dims = _across(node.shape(), range(1, len(node.shape())))
    blocks, splits = product(node.integers(1)), node.op == "SpaceToBatchND"
    require(node.operands[0].blocks == (1 if splits else blocks))
    for at, block in enumerate(node.integers(1)):
        margin = _total(*node.items(2)[2 * at : 2 * at + 2])
        if splits:
            dims[at] = quotient(_total(dims[at], margin), block)
        else:
            dims[at] = _total(dims[at] * block, -margin if isinstance(margin, int) else None)
    if splits:
        return [Value((rows * blocks, *dims), blocks=blocks if is_rows(rows) else 1)]
    return [Value((quotient(rows, blocks), *dims))]


@_rule("Conv2DBackpropInput", rows=(2,), counts=(0,))
def _transposed_convolution(node: Node) -> Shape:
    shape = tuple(map(as_dim, node.items(0)))
    require(len(shape) == 4 and shape[0] == _across(node.shape(2), [1, 2, 3])[0], COUNTS)
    return _across(shape, [1, 2, 3])


@_rule("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def _resize(node: Node) -> Shape:
    rows, _, _, channels = _across(node.shape(), [1, 2, 3])
    return (rows, *map(as_dim, node.items(1)), channels)


@_rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", rows=(0, 1, 2), outputs=("y",))
def _normalize(node: Node) -> Shape:
    channels = node.shape()[_channel_axis(node)]
    # Keras 2 normalizes a layer in training mode, with a channel for each row.
    is_training = node.flag("is_training", default=True)
    require(is_training == is_rows(channels), "takes its statistics from all the rows")
    _matched([(channels,), node.shape(1), node.shape(2)])
    return node.shape()


# A list stands for its elements, stacked. Recurrent layers keep a step in each element.
_rule("TensorListFromTensor")(lambda node: _across(node.shape(), [0]))


@_rule("TensorListReserve", rows=())
def _reserve_list(node: Node) -> Shape:
    """Take a free first dimension for the rows, and hold each element to that when it is set."""
    require(len(node.shape()) == 1 and node.items(0)[:1] == (-1,), UNKNOWN)
    return (as_dim(node.items(1)[0]), N, *map(as_dim, node.items(0)[1:]))


@_rule("TensorListSetItem", rows=(0, 2))
def _set_item(node: Node) -> Shape:
    is_alike = node.shape()[1:] == node.shape(2)
    require(is_alike and not node.attr("resize_if_index_out_of_bounds").b, UNKNOWN)
    return node.shape()


@_rule("TensorListGetItem TensorListStack")
def _read_list(node: Node) -> Shape:
    """An element that was never set is zeros, of the shape that the last operand asks for."""
    shape = node.shape()
    asked = zip(shape[1:], node.items(-1), strict=False)
    require(any(is_rows(dim) and size == -1 for dim, size in asked), UNKNOWN)
    return shape if node.op == "TensorListStack" else shape[1:]


@_rule("ParseExample ParseExampleV2", outputs=("dense_values",))
def _parse_examples(node: Node) -> list[Value]:
    shapes = node.attr("dense_shapes").list.shape
    is_fixed = all(not s.unknown_rank and all(dim.size >= 0 for dim in s.dim) for s in shapes)
    has_lists = node.attr("sparse_types").list.type or node.attr("ragged_value_types").list.type
    require(is_fixed and not has_lists, "reads a feature whose length varies")
    require(len(node.shape()) == 1 and node.shape(1) == (0,), UNKNOWN)
    return [Value(node.shape() + (declared(shape) or ())) for shape in shapes]
