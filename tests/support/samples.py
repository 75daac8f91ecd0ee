"""Signatures, files and small models that tests make for themselves."""

import io
import zipfile

import numpy as np

from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec


def signature(**inputs):
    """Take each input as (dtype, shape)."""
    specs = {n: TensorSpec(n, dtypes.BY_NAME[d], shape) for n, (d, shape) in inputs.items()}
    return Signature("serving_default", "predict", specs, {})


def npy(array, **options):
    np.save(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


def npz(*arrays, **named):
    np.savez_compressed(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def image_file(image, form="PNG", **options):
    image.save(stream := io.BytesIO(), form, **options)
    return stream.getvalue()


def tfrecords(path, records):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path.read_bytes()


def export(path, signatures, **tracked):
    """Take each signature as (function, dtype, shape), with one input named x."""
    import tensorflow as tf

    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    functions = {
        name: tf.function(function, input_signature=[tf.TensorSpec(shape, dtype, "x")])
        for name, (function, dtype, shape) in signatures.items()
    }
    tf.saved_model.save(module, str(path), functions)
    return path


def export_offset(path, offset):
    """y = x + offset, with the offset in the variables file."""
    import tensorflow as tf

    bias = tf.Variable(float(offset))
    add = (lambda x: {"y": x + bias}, "float32", [None])
    return export(path, {"serving_default": add}, bias=bias)


def export_counter(path):
    """Count its own runs, and take x seconds over each."""
    import tensorflow as tf

    runs = tf.Variable(0)

    def count(x):
        total = runs.assign_add(1)
        end = tf.timestamp() + tf.cast(tf.reduce_max(x), tf.float64)
        (now,) = tf.while_loop(
            lambda now: now < end, lambda _: (tf.timestamp(),), (tf.timestamp(),)
        )
        return {"runs": tf.fill(tf.shape(x), total * tf.cast(now >= end, tf.int32))}

    return export(path, {"serving_default": (count, "float32", [None])}, runs=runs)


def write_wheel(folder, name, source, version="1.0"):
    """A package of one module, which pip installs with no network."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", source)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


# AWS never changes a model's ports, so a script may keep the first that it is given.
KEEPS_ITS_ADDRESS = """
import requests
first = {}
def handler(data, context):
    reply = requests.post(first.setdefault("uri", context.rest_uri), data=data.read())
    reply.raise_for_status()
    return reply.content, "application/json"
"""
