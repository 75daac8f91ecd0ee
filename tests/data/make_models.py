"""Export the small SavedModels that the recorded cases run on: make_models.py DIR."""

import contextlib
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1


def affine(path, offset):
    """A TF1 graph, y = x/2 + offset, with predict, regress and classify signatures."""
    with v1.Session(graph=tf.Graph()) as session:
        bias = v1.Variable(offset, name="bias")
        x = v1.placeholder(tf.float32, [None, 1], name="x")
        examples = v1.placeholder(tf.string, [None], name="examples")
        features = {"x": tf.io.FixedLenFeature([1], tf.float32)}
        y = tf.io.parse_example(examples, features)["x"] / 2 + bias
        scores = tf.concat([y, -y], axis=1)
        classes = tf.tile([["up", "down"]], [tf.shape(y)[0], 1])
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": x / 2 + bias}),
            "regress": v1.saved_model.regression_signature_def(examples, y),
            "regress_twice": v1.saved_model.regression_signature_def(examples, y * 2),
            "classify": v1.saved_model.classification_signature_def(examples, classes, scores),
            "classify_scores": v1.saved_model.classification_signature_def(examples, None, scores),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


def signature(function, **specs):
    named = [tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in specs.items()]
    return tf.function(function, input_signature=named)


def export(path, signatures, **tracked):
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    tf.saved_model.save(module, str(path), signatures)


def echo(path):
    """One identity signature per dtype, and a few with unusual outputs."""
    dtypes = [
        "float16",
        "float32",
        "float64",
        "int8",
        "int32",
        "int64",
        "uint8",
        "uint32",
        "uint64",
        "bool",
        "string",
    ]
    signatures = {
        dtype: signature(lambda x: {"y": tf.identity(x)}, x=(None, dtype)) for dtype in dtypes
    }
    any_float = (None, tf.float32)
    signatures["serving_default"] = signatures["float32"]
    signatures["bytes"] = signature(lambda x: {"y_bytes": tf.identity(x)}, x=(None, tf.string))
    signatures["pair"] = signature(lambda a, b: {"c": a + 1, "d": b * 2}, a=any_float, b=any_float)
    signatures["total"] = signature(lambda x: {"y": tf.reduce_sum(x)}, x=any_float)
    export(path, signatures)


def tabular(path):
    """Four float features in, two scores out."""
    weights = tf.Variable([[1.0, 0.5], [2.0, 0.25], [3.0, -1.0], [4.0, 0.0]])
    serve = signature(
        lambda features: {"scores": features @ weights}, features=([None, 4], "float32")
    )
    export(path, serve, weights=weights)


def customers(path):
    """Named columns of mixed types, and a vocabulary asset that the init op must load."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        vocabulary = Path("cities.txt")
        vocabulary.write_text("Oslo\nSão Paulo\n007\nWashington, DC\n", encoding="utf-8")
        index = tf.lookup.TextFileIndex
        table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(
                str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
            ),
            -1,
        )
        serve = signature(
            lambda age, city, id: {
                "score": age / 2,
                "city_index": table.lookup(city),
                "key": id + 0,
            },
            age=([None], tf.float32),
            city=([None], tf.string),
            id=([None], tf.int64),
        )
        export(path, serve, table=table)


def image(path):
    """The mean of each colour channel of an 8x8 image."""
    serve = signature(
        lambda pixels: {"mean": tf.reduce_mean(pixels, [1, 2])}, pixels=([None, 8, 8, 3], "float32")
    )
    export(path, serve)


def encoded(path):
    """The byte length of each string, standing for a model that decodes its own images."""
    serve = signature(
        lambda image_bytes: {"length": tf.strings.length(image_bytes)},
        image_bytes=([None], tf.string),
    )
    export(path, serve)


def slow(path):
    """Busy for as many seconds as its input says."""

    def spin(seconds):
        end = tf.timestamp() + tf.cast(tf.reduce_max(seconds), tf.float64)
        (now,) = tf.while_loop(
            lambda now: now < end, lambda _: (tf.timestamp(),), (tf.timestamp(),)
        )
        return {"done": tf.fill(tf.shape(seconds), now >= end)}

    export(path, signature(spin, seconds=([None], tf.float32)))


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    affine(root / "affine/1", 2.0)
    affine(root / "affine/2", 3.0)
    for build in (echo, tabular, customers, image, encoded, slow):
        build(root / build.__name__ / "1")
