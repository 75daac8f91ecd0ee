"""Whatever is proved of a random graph must hold when TensorFlow runs it."""

import random
from collections import Counter

import numpy as np
import tensorflow as tf

from sagemaker_tfs.models.graphs import Graph
from sagemaker_tfs.models.independence import obstacle
from sagemaker_tfs.protos import tensorflow as protos
from tests.models.independence.graphs import (
    assert_same_in_parts,
    definition_of,
    session,
    signature_of,
    v1,
    verdict,
)

SEEDS = range(25)
STEPS = 30


def random_step(rng, x, y):
    """Apply one op. Its sizes are small, so that they often equal the number of rows."""
    rank = x.shape.rank or 1

    def axis(extra=0):
        return rng.randrange(-rank - extra, rank + extra)

    def size():
        of = rng.choice([x, x, y])
        dim = tf.shape(of)[rng.randrange(of.shape.rank or 1)]
        return rng.choice([1, 1, 2, 3, dim, dim, dim, dim * 2, tf.shape(x)[0]])

    def sizes(least=0):
        return [size() for _ in range(rng.randint(least, 3))]

    def weights(rank):
        shape = [rng.randint(1, 3) for _ in range(rank)]
        return tf.constant(np.random.default_rng(rng.randrange(99)).normal(size=shape), tf.float32)

    def other():
        return rng.choice([x, y, y, weights(rng.randint(0, 3))])

    def flag():
        return rng.random() < 0.5

    def subscript():
        parts = [slice(None)] * 5 + [0, -1, None, ..., slice(1, None), slice(None, None, -1)]
        return tuple(rng.choice([*parts, slice(size())]) for _ in range(rng.randint(1, rank)))

    def einsum():
        second = other()
        left, right = ("".join(rng.sample("abcd", t.shape.rank or 1)) for t in (x, second))
        kept = [label for label in dict.fromkeys(left + right) if rng.random() < 0.8]
        return tf.einsum(f"{left},{right}->{''.join(kept)}", x, second)

    def nested():
        inner = tf.function(lambda x, y: random_step(rng, x, y), autograph=False)
        return inner.get_concrete_function(x, y)(x, y)

    def loop():
        def body(count, x):
            return count + 1, random_step(rng, x, y)

        shapes = tf.TensorShape([]), tf.TensorShape(None)
        return tf.while_loop(lambda count, _: count < 2, body, (0, x), shapes)[1]

    def indices():
        return tf.cast(other() > 0, tf.int32)

    steps = [
        lambda: tf.sin(x) + other(),
        lambda: x * other(),
        lambda: v1.where(other() > 0, x, -x),
        lambda: tf.where(x > 0, other(), x),
        lambda: rng.choice([tf.reduce_sum, tf.reduce_max])(x, axis(), keepdims=flag()),
        lambda: tf.nn.softmax(x, axis()),
        lambda: tf.sort(x, axis()),
        lambda: tf.cumsum(x, axis()),
        lambda: tf.reverse(x, [axis()]),
        lambda: tf.transpose(x, rng.sample(range(rank), rank)),
        lambda: tf.reshape(x, rng.sample(shape := [-1, *sizes()], len(shape))),
        lambda: tf.reshape(x, [-1, *sizes()]),
        lambda: tf.reshape(x, tf.shape(y)),
        lambda: tf.expand_dims(x, axis(1)),
        lambda: tf.squeeze(x, rng.choice([None, axis()])),
        lambda: x[subscript()],
        lambda: tf.slice(x, [0] * rank, [rng.choice([-1, size()]) for _ in range(rank)]),
        lambda: tf.concat([x, other()], axis()),
        lambda: tf.stack([x, other()], axis(1)),
        lambda: tf.split(x, 2, axis())[1],
        lambda: tf.unstack(x, 2, axis())[1],
        lambda: tf.tile(x, [rng.choice([1, 1, size()]) for _ in range(rank)]),
        lambda: tf.tile(weights(2), [size(), size()]),
        lambda: tf.pad(x, [[rng.choice([0, 0, 1]), 0] for _ in range(rank)]),
        lambda: tf.fill(sizes(1), 2.0),
        lambda: tf.broadcast_to(other(), tf.shape(x)),
        lambda: x + tf.cast(rng.choice([size(), tf.range(size())]), tf.float32),
        lambda: tf.matmul(*rng.sample([x, other()], 2), flag(), flag()),
        lambda: tf.gather(x, indices(), axis=axis(), batch_dims=rng.randint(0, 1)),
        lambda: tf.gather(weights(2), indices()),
        lambda: tf.one_hot(indices(), size(), axis=rng.randint(-1, 1)),
        lambda: tf.nn.conv1d(x, weights(3), rng.randint(1, 2), rng.choice(["SAME", "VALID"])),
        lambda: tf.nn.avg_pool1d(x, 2, rng.randint(1, 2), rng.choice(["SAME", "VALID"])),
        lambda: tf.cond(tf.identity(flag()), lambda: random_step(rng, x, y), lambda: x),
        einsum,
        nested,
        nested,
        loop,
    ]
    return rng.choice(steps)()


def random_graph(rng):
    """Build on whatever is not refused for its own op, so that graphs get deep."""
    shapes = [[rng.randint(1, 3) for _ in range(rng.randint(0, 2))] for _ in range(2)]
    inputs = [
        v1.placeholder(tf.float32, [None, *(rng.choice([dim, dim, None]) for dim in shape)])
        for shape in shapes
    ]
    pool, verdicts = list(inputs), {}
    while len(verdicts) < STEPS:
        try:
            tensor = random_step(rng, rng.choice(pool[-6:]), rng.choice(pool))
        except (ValueError, IndexError, TypeError, tf.errors.InvalidArgumentError):
            continue  # TensorFlow sees that the shapes do not fit.
        verdicts[tensor.ref()] = found = verdict(inputs, tensor)
        if (found is None or "lacks a row" in found) and 0 < (tensor.shape.rank or 0) < 5:
            pool.append(tensor)
    return shapes, inputs, verdicts


def test_what_is_proved_gives_the_same_answers_merged_and_alone():
    counts = Counter()
    for seed in SEEDS:
        with tf.Graph().as_default() as graph:
            shapes, inputs, verdicts = random_graph(random.Random(seed))
        proved = [tensor.deref() for tensor, found in verdicts.items() if found is None]
        counts["refused"] += len(verdicts) - len(proved)
        with session(graph) as running:
            for tensor in proved:
                run = running.make_callable(tensor, inputs)
                for rows in (2, 3, 6):
                    arrays = [np.random.default_rng(seed).normal(size=(rows, *s)) for s in shapes]
                    try:
                        merged = run(*arrays)
                    except tf.errors.OpError:
                        break  # A failed batch is run again in parts.
                    assert_same_in_parts(lambda part, run=run: run(*part), arrays, merged)
                else:
                    counts["compared"] += 1
    assert min(counts["compared"], counts["refused"]) > len(SEEDS) * STEPS / 8, counts


def damage(rng, definition):
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    node, other = rng.choices([node for body in bodies for node in body], k=2)
    number = rng.choice([-(2**62), -2, -1, 0, 1, 7, 2**62])
    match rng.randrange(6):
        case 0:
            node.op = other.op
        case 1:
            node.input[:] = rng.sample([*node.input, other.name, "", "a:b:c"], len(node.input))
        case 2:
            del node.input[-1:]
        case 3:
            node.attr.clear()
        case 4:
            node.attr[rng.choice([*sorted(node.attr), "axis"])].i = number
        case 5:
            node.attr["value"].tensor.tensor_shape.dim.add(size=number)


def test_a_damaged_graph_gets_a_verdict():
    rng = random.Random(0)
    for _ in range(3):
        with tf.Graph().as_default() as graph:
            _, inputs, verdicts = random_graph(rng)
        signatures = [signature_of(inputs, tensor.deref()) for tensor in verdicts]
        definition = definition_of(graph)
        for _ in range(10 * STEPS):
            damage(rng, definition)
            assert obstacle(Graph(definition), rng.choice(signatures)) != ""


def calling(callees):
    """Make a signature that calls f0. Each function calls those listed for it, in a row."""
    graph = protos.GraphDef(node=[{"name": "y", "op": "f0", "input": ["x"]}])
    for number, called in enumerate(callees):
        function = graph.library.function.add()
        function.signature.name = f"f{number}"
        last = function.signature.input_arg.add(name="x").name
        for step, callee in enumerate(called):
            function.node_def.add(name=f"call{step}", op=f"f{callee}", input=[last])
            last = f"call{step}:y:0"
        function.ret[function.signature.output_arg.add(name="y").name] = last
    x = {"name": "x:0", "tensor_shape": {"dim": [{"size": -1}]}}
    return Graph(graph), protos.SignatureDef(inputs={"x": x}, outputs={"y": {"name": "y:0"}})


def test_calls_without_end_are_given_up():
    assert obstacle(*calling([[1, 1], [2], []])) is None
    assert obstacle(*calling([[1], [0]])).endswith("nests functions too deeply")
    doubling = [[number + 1] * 2 for number in range(40)]
    assert obstacle(*calling([*doubling, []])) == "the graph runs more than 50000 ops"
