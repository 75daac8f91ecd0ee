import numpy as np
import pytest
import tensorflow as tf

from tests.models.independence.graphs import assert_same_in_parts, session, v1, verdict

SQUARE = np.arange(9, dtype="f").reshape(3, 3)
NONE = [[0, 0]]  # no padding


def rows(x):
    return tf.shape(x)[0]


def indices(x):
    return tf.cast(x > 0, tf.int32)


def largest(x):
    return tf.reduce_max(indices(x))


def in_blocks(x):
    return tf.space_to_batch(x, [3], NONE)


def after(check, x):
    with tf.control_dependencies([check]):
        return tf.identity(x)


def normalized(x, **options):
    return v1.nn.fused_batch_norm(x[:, None, None], [1.0] * 3, [0.0] * 3, **options)[0]


def looped(step, x, until=lambda count, x: count < 3):
    return tf.while_loop(until, lambda count, x: (count + 1, step(x)), (0, x))[1]


def variable():
    with tf.init_scope():
        return tf.Variable(1.0)


def anything(x):
    """Hide a shape from TensorFlow, which would refuse to build some of these graphs."""
    return v1.placeholder_with_default(x, None)


def with_false_hint(x):
    total = anything(tf.reduce_sum(x, 0, keepdims=True))
    total.set_shape([None, 3])
    return total


# Each takes a tensor of shape [n, 3].
APART = {
    "weights": lambda x: tf.nn.softmax(x @ SQUARE + SQUARE[0]),
    "weights on the left": lambda x: tf.transpose(tf.matmul(SQUARE, x, transpose_b=True)),
    "a row of weights": lambda x: x * SQUARE[:1],
    "mean of a row": lambda x: x - tf.reduce_mean(x, -1, keepdims=True),
    "outer product": lambda x: x[:, :, None] @ x[:, None, :],
    "einsum": lambda x: tf.einsum("...i,ij->...j", x, SQUARE),
    "tensordot": lambda x: tf.tensordot(tf.stack([x, -x], 1), SQUARE, 1),
    "flatten and back": lambda x: tf.reshape(tf.reshape(x, [-1]) * 2, [-1, 3]),
    "reshape to the shape": lambda x: tf.reshape(tf.reshape(x, [rows(x) * 3, 1]), tf.shape(x)),
    "filled": lambda x: tf.concat([x, tf.fill([rows(x), 2], 1.0)], 1),
    "tiled token": lambda x: tf.tile(SQUARE[:1], [rows(x), 1]) + x,
    "broadcast": lambda x: tf.broadcast_to(SQUARE[0], tf.shape(x)),
    "columns": lambda x: tf.gather(x, [2, 0], axis=1)[:, ::-1],
    "embedding": lambda x: tf.gather(SQUARE, indices(x)),
    "gather in each row": lambda x: tf.gather(x, indices(x), batch_dims=1),
    "one hot": lambda x: tf.one_hot(tf.argmax(x, 1), 3),
    "top": lambda x: tf.math.top_k(x, 2).indices,
    "sort a row": lambda x: tf.sort(x),
    "split": lambda x: tf.split(x, [1, 2], 1)[1] + tf.unstack(x, axis=1)[2][:, None],
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 2]]),
    "squeeze an axis": lambda x: tf.squeeze(x[:, :1], 1),
    "equal": lambda x: tf.where(indices(x) == 0, x, 2 * x),
    "old where": lambda x: v1.where(x[:, 0] > 0, x, -x),
    "batch norm": lambda x: normalized(x, mean=SQUARE[0], variance=SQUARE[1], is_training=False),
    "assert all": lambda x: after(tf.debugging.assert_less(x, 99.0), x),
    "assert all integers": lambda x: after(tf.debugging.assert_less(indices(x), 2), x),
    "a branch on a constant": lambda x: tf.cond(anything(True), lambda: x + 1, lambda: x),
    "dilated": lambda x: tf.nn.convolution(x[..., None], SQUARE[:2, None], 1, "SAME", dilations=2),
    "counts in each row": lambda x: tf.math.bincount(indices(x), None, 2, 2, axis=-1),
    "assert on the largest": lambda x: after(tf.Assert(tf.greater(2, largest(x)), ["big"]), x),
    "scan of columns": lambda x: tf.transpose(tf.scan(tf.add, tf.transpose(x))),
    "a loop of fixed length": lambda x: looped(tf.tanh, x),
}
# Each has the op that the verdict must name.
TOGETHER = {
    "mean": ("Mean", lambda x: x - tf.reduce_mean(x, 0)),
    "negative axis": ("Sum", lambda x: x / tf.reduce_sum(x, -2, keepdims=True)),
    "largest of all": ("Max", lambda x: x / tf.reduce_max(x)),
    "axis from the data": ("Sum", lambda x: tf.reduce_sum(x, indices(x)[:, 0])),
    "unknown axis": ("Sum", lambda x: tf.reduce_sum(x, tf.cast(variable(), tf.int32))),
    "false hint": ("Sum", with_false_hint),
    "softmax of a vector": ("Softmax", lambda x: tf.nn.softmax(x[:, 0])),
    "softmax of columns": ("Softmax", lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x)))),
    "sort": ("TopKV2", lambda x: tf.sort(x[:, 0])),
    "running total": ("Cumsum", lambda x: tf.cumsum(x)),
    "reverse": ("ReverseV2", lambda x: tf.reverse(x, [0])),
    "reversing slice": ("StridedSlice", lambda x: x[::-1]),
    "first row": ("StridedSlice", lambda x: x - x[0]),
    "first hundred": ("StridedSlice", lambda x: x[:100]),
    "slice": ("Slice", lambda x: tf.slice(x, [1, 0], [-1, -1])),
    "roll": ("Roll", lambda x: tf.roll(x, 1, 0)),
    "training": ("FusedBatchNormV3", normalized),
    "transpose": ("Transpose", tf.transpose),
    "transposed reshape": ("Reshape", lambda x: tf.reshape(tf.transpose(x), [-1, 3])),
    "reshape across": ("Reshape", lambda x: tf.transpose(tf.reshape(x, [3, -1]))),
    "reshape into pairs": ("Reshape", lambda x: tf.reshape(tf.reshape(x, [-1, 2]), [-1, 3])),
    "more rows": ("Reshape", lambda x: tf.reshape(x, [-1])),
    "squeeze": ("Squeeze", lambda x: tf.squeeze(x)),
    "vector and column": ("AddV2", lambda x: x[:, 0] + x[:, :1]),
    "vector and matrix": ("Mul", lambda x: x[:, 0] * x),
    "weights for each row": ("Mul", lambda x: x * SQUARE),
    "old where on weights": ("Select", lambda x: v1.where([True, False, True], x, -x)),
    "bias for each row": ("BiasAdd", lambda x: tf.nn.bias_add(tf.transpose(x), SQUARE[0])),
    "similarity": ("MatMul", lambda x: tf.matmul(x, x, transpose_b=True) @ x),
    "covariance": ("MatMul", lambda x: x @ tf.matmul(x, x, transpose_a=True)),
    "rows as weights": ("MatMul", lambda x: x @ x),
    "einsum": ("Einsum", lambda x: tf.einsum("ai,bi->ai", x, x)),
    "rows as a table": ("GatherV2", lambda x: tf.gather(x, indices(x)[:, 0])),
    "convolution": ("Conv2D", lambda x: tf.nn.conv1d(x[None], SQUARE[..., None], 1, "SAME")[0]),
    "pooling": ("MaxPool", lambda x: tf.nn.max_pool1d(x[None], 2, 1, "SAME")[0]),
    "stacked rows": ("ConcatV2", lambda x: tf.reshape(tf.concat([x, x], 0), [-1, 6])),
    "tiled rows": ("Tile", lambda x: tf.reshape(tf.tile(x, [2, 1]), [-1, 6])),
    "padded rows": ("Pad", lambda x: tf.pad(x, [[1, 0], [0, 0]])),
    "halves": ("Split", lambda x: tf.concat(tf.split(x, 2), 1)),
    "divided by n": ("Cast", lambda x: x / tf.cast(rows(x), tf.float32)),
    "size": ("AddV2", lambda x: indices(x) + tf.size(x)),
    "row numbers": ("Range", lambda x: tf.range(rows(x))),
    "filled with n": ("Fill", lambda x: tf.fill([rows(x)], rows(x))),
    "n columns": ("Tile", lambda x: tf.tile(x, [1, rows(x)])),
    "n as a bound": ("StridedSlice", lambda x: x[:, : rows(x)]),
    "n as a depth": ("OneHot", lambda x: tf.one_hot(indices(x), rows(x))),
    "a fixed n": ("EnsureShape", lambda x: tf.ensure_shape(x, [3, 3])),
    "a constant": ("lacks a row", lambda x: tf.constant(SQUARE)),
    "branch on any": ("Any", lambda x: tf.cond(tf.reduce_any(x > 0), lambda: x, lambda: -x)),
    "branch on all": ("If", lambda x: tf.cond(tf.reduce_all(x > 0), lambda: x, lambda: -x)),
    "branch on n": ("Greater", lambda x: tf.cond(rows(x) > 1, lambda: x, lambda: -x)),
    "in one branch": ("Cumsum", lambda x: tf.cond(anything(True), lambda: x, lambda: tf.cumsum(x))),
    "select on all": ("SelectV2", lambda x: tf.where(tf.reduce_all(x > 0), x, -x)),
    "loop until all": ("While", lambda x: looped(tf.tanh, x, lambda _, x: tf.reduce_all(x > 0.5))),
    "loop n times": ("Less", lambda x: looped(tf.tanh, x, lambda count, x: count < rows(x))),
    "in a loop": ("Cumsum", lambda x: looped(tf.cumsum, x)),
    "transposed in a loop": ("While", lambda x: looped(tf.transpose, anything(x))),
    "assert any": ("Any", lambda x: after(tf.Assert(tf.reduce_any(x > 0), ["none"]), x)),
    "assert not all": ("LogicalNot", lambda x: after(tf.Assert(~tf.reduce_all(x > 0), ["all"]), x)),
    "assert on n": ("Less", lambda x: after(tf.debugging.assert_less(1, rows(x)), x)),
    "assert a large one": ("Max", lambda x: after(tf.Assert(largest(x) > 0, ["small"]), x)),
    "assert many": ("Greater", lambda x: after(tf.Assert(rows(x) > 1, ["few"]), x)),
    "bins to the largest": (
        "Bincount",
        lambda x: tf.math.bincount(indices(x), None, 1, 2, axis=-1),
    ),
    "bins of all": ("Bincount", lambda x: tf.math.bincount(indices(x)[:, 0], None, 2, 2, axis=-1)),
    "blocks as rows": ("Reshape", lambda x: tf.reshape(in_blocks(x), [-1, 3])),
    "rows as blocks": (
        "BatchToSpace",
        lambda x: tf.batch_to_space(tf.reshape(x, [-1, 1]), [3], NONE),
    ),
    "scan of rows": ("TensorList", lambda x: tf.scan(tf.add, x)),
    "longest row": ("Max", lambda x: tf.sequence_mask(indices(x)[:, 0])),
    "padded words": ("StringSplitV2", lambda x: tf.strings.split(tf.as_string(x[:, 0])).values),
    "mask": ("Where", lambda x: tf.gather_nd(x, tf.where(x[:, 0] > 0))),
    "unique": ("Unique", lambda x: tf.unique(x[:, 0]).idx),
    "random": ("RandomUniform", lambda x: x + tf.random.uniform([3])),
    "seeded": ("StatelessRandom", lambda x: x + tf.random.stateless_uniform([3], [1, 2])),
    "counter": ("AssignAddVariableOp", lambda x: after(variable().assign_add(1.0), x)),
}


def nested(function):
    inner = tf.function(function, autograph=False)
    return tf.function(lambda x: inner(x), autograph=False)


@pytest.fixture(params=[lambda function: function, nested], ids=["plain", "nested"])
def wrap(request):
    return request.param


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart_are_proved(name, wrap, graph):
    x = v1.placeholder(tf.float32, [None, 3])
    y = wrap(APART[name])(x)
    assert verdict([x], y) is None
    batch = np.random.default_rng(0).normal(size=(3, 3))
    with session(graph) as running:
        assert_same_in_parts(
            lambda a: running.run(y, {x: a[0]}), [batch], running.run(y, {x: batch})
        )


@pytest.mark.parametrize("name", TOGETHER)
def test_the_op_that_joins_rows_is_named(name, wrap, graph):
    op, function = TOGETHER[name]
    x = v1.placeholder(tf.float32, [None, 3])
    found = verdict([x], wrap(function)(x))
    assert op in found or (wrap is nested and "lacks a row" in found)


def test_state_that_no_output_needs_is_found(graph):
    count = tf.Variable(0)

    def counted(x):
        count.assign_add(1)
        return x

    x = v1.placeholder(tf.float32, [None])
    assert verdict([x], nested(counted)(x)).endswith("changes the model's state")


@pytest.mark.parametrize("shape", [None, [], [1, 3]])
def test_every_input_needs_a_free_first_dimension(shape, graph):
    x, other = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.float32, shape)
    assert verdict([x, other], x * other) == "input 'x1' declares no free first dimension"


def test_other_free_dimensions_are_told_apart(graph):
    x, other = (v1.placeholder(tf.float32, [None, None]) for _ in range(2))
    length = tf.cast(tf.shape(x)[1], tf.float32)
    assert verdict([x, other], x * other / length) is None
    assert verdict([x], tf.reshape(tf.reshape(x, [-1]), [-1, tf.shape(x)[1]])) is None
    assert "Reshape" in verdict([x, other], tf.reshape(x, [-1, tf.shape(other)[1]]))
    assert "Reshape" in verdict([x], tf.reshape(x, [-1, 3]))
    assert "Mul" in verdict([x], x * x[:, 0])
    lenient = tf.raw_ops.Equal(x=x, y=other, incompatible_shape_error=False)
    assert "Equal" in verdict([x, other], lenient)


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_have_their_declared_shapes(use_resource, graph):
    x = v1.placeholder(tf.float32, [None, 3])
    weights = v1.Variable(SQUARE, use_resource=use_resource)
    assert verdict([x], x @ weights + weights[0]) is None
    assert "AddV2" in verdict([x], x + weights)
    assert "Assign" in verdict([x], x @ v1.assign(weights, SQUARE))


def test_a_fed_node_that_still_runs_is_not_proved(graph):
    x = after(tf.Variable(0).assign_add(1), v1.placeholder_with_default([1.0], [None]))
    assert "runs although it is fed" in verdict([x], after(x.op, x + 1))


@pytest.mark.parametrize("parse", [tf.io.parse_example, v1.io.parse_example])
@pytest.mark.parametrize(
    ("feature", "is_proved"),
    [
        (tf.io.FixedLenFeature([2], tf.int64, [0, 0]), True),
        (tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True), False),
        (tf.io.VarLenFeature(tf.int64), False),
        (tf.io.RaggedFeature(tf.int64), False),
    ],
)
def test_only_examples_of_fixed_length_are_proved(parse, feature, is_proved, graph):
    x = v1.placeholder(tf.string, [None])
    parsed = parse(x, {"a": tf.io.FixedLenFeature([], tf.float32), "b": feature})
    found = verdict([x], parsed["a"])
    assert found is None if is_proved else found.endswith("reads a feature whose length varies")
