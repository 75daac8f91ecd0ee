"""Models that run in Python, and that TF Serving refuses or is hard to call on."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers

Spec = tf.TensorSpec
ROWS = np.float32([[1, 2, 3], [4, 5, 6]])
TEXT = Spec([None], tf.string, "text")


def export(root, name, function, *specs, signature="serving_default", holding=None):
    module = tf.Module()
    module.held, module.serve = holding, tf.function(function, input_signature=specs)
    tf.saved_model.save(module, str(root / name / "1"), {signature: module.serve})


def trained(*stack):
    """Trained, so that its weights differ from any that an initializer would give."""
    network = keras.Sequential([keras.Input((3,)), *stack])
    network.compile("adam", "mse")
    random = np.random.default_rng(0)
    network.fit(random.random((32, 3)), random.random((32, network.output_shape[1])), verbose=0)
    return network


def with_unfilled_variables(root):
    """Return each model's answer to ROWS in Python."""
    keras.utils.set_random_seed(0)
    x = Spec([None, 3], name="x")
    plain = trained(layers.Dense(4), layers.BatchNormalization())
    recurrent = trained(layers.Reshape((3, 1)), layers.LSTM(2), layers.Dropout(0.5))
    twins = [trained(layers.Dense(2, name="same")) for _ in range(2)]
    for network in twins:
        network.layers[0].kernel._path = "same/kernel"
    offset = tf.Variable(10.0)
    tf.saved_model.save(plain, str(root / "keras3_saved/1"))
    tf.saved_model.save(recurrent, str(root / "keras3_recurrent/1"))
    export(root, "keras3_in_module", lambda x: {"y": plain(x)}, x, holding=plain)

    def both(x):
        return twins[0](x) - 2 * twins[1](x) + offset

    export(root, "keras3_two_in_module", both, x, holding=[*twins, offset])
    answers = {
        "keras3_saved": plain,
        "keras3_recurrent": recurrent,
        "keras3_in_module": plain,
        "keras3_two_in_module": both,
    }
    return {name: np.asarray(function(ROWS)) for name, function in answers.items()}


def with_composite_tensors(root):
    def words(text):
        return {"words": tf.strings.split(text), "size": tf.strings.length(text)}

    export(root, "ragged_out", words, TEXT)
    export(root, "letters", lambda text: tf.strings.bytes_split(tf.strings.split(text)), TEXT)
    export(root, "sparse_out", lambda x: {"y": tf.sparse.from_dense(x)}, Spec([None, 3], name="x"))
    tokens = tf_keras.Input((None,), ragged=True)
    total = tf_keras.layers.Lambda(lambda t: tf.reduce_sum(t, 1))(tokens)
    tf_keras.Model(tokens, total).save(str(root / "ragged_in/1"))
    ids = tf_keras.Input((None,), ragged=True, dtype="int64", name="ids")
    bonus = tf_keras.Input((1,), dtype="int64", name="bonus")
    total = tf_keras.layers.Lambda(lambda t: tf.reduce_sum(t[0], 1) + t[1][:, 0])([ids, bonus])
    tf_keras.Model({"ids": ids, "bonus": bonus}, total).save(str(root / "ragged_and_dense/1"))


def with_named_features(root):
    """Return a function from ages and cities to the model's answers in Python."""
    keras.utils.set_random_seed(0)
    age, city = keras.Input((1,), name="age"), keras.Input((1,), name="city", dtype="string")
    known = layers.StringLookup(vocabulary=["Oslo", "Lima"], output_mode="one_hot")(city)
    joined = layers.Concatenate()([age, keras.ops.cast(known, "float32")])
    model = keras.Model({"age": age, "city": city}, layers.Dense(1)(joined))
    model.export(str(root / "named/1"), verbose=False)
    return lambda ages, cities: np.asarray(
        model({"age": tf.constant(ages, "float32")[:, None], "city": tf.constant(cities)[:, None]})
    )


def fare(examples):
    f = tf.io.parse_example(
        examples,
        {
            "miles": tf.io.FixedLenFeature([], tf.float32),
            "riders": tf.io.FixedLenFeature([], tf.int64),
            "firm": tf.io.FixedLenFeature([], tf.string, "none"),
        },
    )
    extra = tf.cast(f["riders"], tf.int32) + tf.strings.length(f["firm"])
    return {"fare": f["miles"] * 2 + tf.cast(extra, tf.float32)}


def basket(examples):
    f = tf.io.parse_example(
        examples,
        {
            "size": tf.io.FixedLenFeature([2], tf.float32),
            "prices": tf.io.VarLenFeature(tf.float32),
            "tip": tf.io.FixedLenFeature([], tf.float32, 100.0),
        },
    )
    area = f["size"][:, 0] * 10 + f["size"][:, 1]
    return {"total": area + tf.sparse.reduce_sum(f["prices"], 1) + f["tip"]}


def optional(examples):
    features = {"a": tf.io.FixedLenFeature([], "float32", 1), "b": tf.io.VarLenFeature("float32")}
    f = tf.io.parse_example(examples, features)
    return f["a"] + tf.sparse.reduce_sum(f["b"], 1)


def with_fussy_signatures(root):
    def add(name, function, *specs, **options):
        export(root, name, function, *specs, **options)

    def x(*shape):
        return Spec(shape, name="x")

    add("one_signature", lambda x: {"y": x * 2}, x(None, 3), signature="predict")
    add("parses_examples", fare, Spec([None], tf.string, "examples"))
    add("basket", basket, Spec([None], tf.string, "examples"))
    add(
        "encoded_examples",
        lambda text: fare(tf.reshape(tf.io.decode_base64(text), [-1])),
        TEXT,
    )
    add("batch_of_one", lambda x: {"y": tf.reshape(x, [1, 3]) * 2}, x(1, 3))
    add("batch_of_two", lambda x: {"y": tf.reshape(x, [2, 3]) * 2}, x(2, 3))
    add("no_batch", lambda x: {"y": tf.reduce_sum(x)}, x(3))
    add("any_length", lambda x: {"mean": tf.reduce_mean(x, 1)}, x(None, None))
    add("running_total", lambda x: {"y": tf.cumsum(x, 1)}, x(None, None))
    add("series", lambda x: {"mean": tf.reduce_mean(x, 1)}, x(None, 4, 2))
    add("row_sum", lambda x: {"y": tf.reduce_sum(x, 1)}, x(None, 3))
    add("elementwise", lambda x: {"y": x + 1}, x(None, 1))
    # Given [n] for [n, 1], this runs without complaint, and mixes the rows up.
    add(
        "mixes_rows",
        lambda a, b: {"y": tf.reduce_sum(tf.concat([a, b], -1), -1, keepdims=True)},
        Spec([None, 1], name="a"),
        Spec([None, 1], name="b"),
    )
    pair = Spec([None, 1], name="a"), Spec([None, 1], name="b")

    def weighted(a, b, weights=(1.0, 100.0)):  # given [n], it even gives the right shape
        return tf.reshape(tf.concat([a, b], -1), [-1, 2]) @ tf.constant(weights)[:, None]

    add("weighted", lambda a, b: weighted(a, b), *pair)
    add("larger", lambda a, b: tf.cast(weighted(a, b, (1.0, -1.0)) > 0, tf.int32), *pair)
    add("pooled", lambda a, b: tf.reduce_mean(a, 1) + tf.reduce_mean(b, 1), *pair)
    add("scaled_by_one", lambda x, scale: x * scale, x(None, 2), Spec([1], name="scale"))
    add("normalized", lambda x: x / tf.reduce_max(x), x(1, 2))
    add("normalized_alone", lambda x: x / tf.reduce_max(x), x(2))
    add("first_row", lambda x: tf.reduce_sum(x[0])[None], x(1, 2))
    add("last_axis", lambda x: tf.reduce_sum(x, -1), x(None, None))
    add("two_series", lambda x: tf.reduce_sum(x, 1), x(2, None))
    add("count_to", lambda n: tf.range(n), Spec([], tf.int32, "n"))
    add("optional", optional, Spec([None], tf.string, "examples"))
    add(
        "scalars",
        lambda x, scale, training: {"y": tf.cond(training, lambda: x * 0, lambda: x * scale)},
        x(None, 2),
        Spec([], name="scale"),
        Spec([], tf.bool, "training"),
    )
    add("scaled", lambda x, scale: {"y": x * scale}, x(None, 2), Spec([], name="scale"))
    add(
        "one_jpeg",
        lambda image: {"shape": tf.shape(tf.io.decode_jpeg(image))},
        Spec([], tf.string, "image"),
    )
    add("first_row_only", lambda x: tf.reshape(tf.reduce_sum(x[0]), [1, 1]), x(None, 2))
    add("first_row_bare", lambda x: x[0], x(None, 2))
    add("loses_batch", lambda x: x[0] * 2, x(1, 2))
    add("first_row_any_size", lambda x: x[:1], x(None, 2))
    add("drops_rows", lambda x: tf.reduce_sum(x, 1)[:1], x(None, 2))
    add("pools_rows", lambda x: tf.reduce_sum(x, 0, keepdims=True), x(None, 2))
    add("squeezed", lambda x: tf.squeeze(x @ [[1.0], [1.0]]), x(None, 2))
    add("with_names", lambda x: {"p": x * 2, "names": tf.constant(["a", "b"])}, x(None, 2))
    add("with_version", lambda x: {"y": x * 2, "version": tf.constant("v1")}, x())
    add("branches", lambda x: tf.cond(x > 0, lambda: x * 2, lambda: x * -10), x())
    add("query", lambda x, q: tf.reduce_sum(q * x, -1), x(None, None), Spec([None], name="q"))
    add("shapeless_sum", lambda a, b: a + b, Spec(None, name="a"), Spec(None, name="b"))
    add(
        "transposed",
        lambda x, t: tf.transpose(tf.transpose(x) * t),
        x(None, 2),
        Spec([None], name="t"),
    )
    add(
        "dot_of_embeddings",
        lambda a, b: tf.reduce_sum(tf.gather([[1, 2], [3, 4]], a) * tf.gather([[1, 1]], b), -1),
        Spec([None, 1], tf.int32, "a"),
        Spec([None, 1], tf.int32, "b"),
    )
    hidden = {
        "scale_in_branch": lambda x, scale: tf.cond(tf.size(x) > 0, lambda: x * scale, lambda: x),
        "scale_reshaped": lambda x, scale: x * tf.reshape(scale, [-1]),
        "scale_averaged": lambda x, scale: x * tf.reduce_mean(scale),
    }
    for name, function in hidden.items():
        add(name, function, x(None, 2), Spec(None, name="scale"))
    add("shapeless_x", lambda x, scale: x * scale, Spec(None, name="x"), Spec([None], name="scale"))
    add("whole_image", lambda x: tf.reduce_sum(x[None], [1, 2])[:, None], x(None, None))
    add("waveform", lambda x: tf.reduce_sum(x)[None, None], x(None))
    add("any_batch", lambda x: x * 2, x(1))
    add("flat", lambda x: x + 1, x(None))
    add("clipped", lambda x: tf.clip_by_norm(x, 10, axes=[-1]), x(None, 1))
    add("dense_of_one", lambda x: x @ [[2.0]], x(None, 1))
    add("embedded", lambda x: tf.gather([[1, 0], [0, 1]], x), Spec([None, 1], tf.int32, "x"))
    scales = {
        "shapeless_scale": None,
        "vector_scale": [None],
        "column_scales": [2],
        "two_matrices": [None, 2],
    }
    for name, shape in scales.items():
        add(name, lambda x, scale: x * scale, x(None, 2), Spec(shape, name="scale"))
    add(
        "shapeless_switch",
        lambda x, training: tf.cond(training, lambda: x * 0, lambda: x),
        x(None, 2),
        Spec(None, tf.bool, "training"),
    )
    add(
        "shapeless_lengths",
        lambda x, length: tf.reduce_sum(x * tf.sequence_mask(length, 2, tf.float32), 1),
        x(None, 2),
        Spec(None, tf.int32, "length"),
    )
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        fed = {
            "x": tf.compat.v1.placeholder(tf.float32, [None, 2]),
            "scale": tf.compat.v1.placeholder(tf.float32),
        }
        outputs = {"y": fed["x"] / (1 / fed["scale"])}
        tf.compat.v1.saved_model.simple_save(
            session, str(root / "shapeless_scale_v1/1"), fed, outputs
        )
    runs = tf.Variable(0.0)
    add(
        "counted_scale",
        lambda x, scale: x * scale + 0 * runs.assign_add(1),
        x(None, 2),
        Spec([], name="scale"),
        holding=runs,
    )
    add(
        "counts_runs",
        lambda x: {"y": tf.reshape(x, [1]) * 0 + runs.assign_add(1)},
        x(1),
        holding=runs,
    )
