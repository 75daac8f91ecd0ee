"""Work that takes far more memory than its input, and a meter that records what it is charged."""

import gzip
import struct
from functools import partial

import google_crc32c
import numpy as np
import pyarrow as pa
from PIL import Image

from sagemaker_tfs.formats import examples, tfrecord
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.formats.arrow import PARQUET, STREAM
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.formats.options import ModelOptions, TableOptions
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes, tensor_proto
from sagemaker_tfs.transport import compression
from tests.support.arrow import written
from tests.support.samples import image_file, npy, npz, signature

FLOATS, TEXT = signature(x=("float32", None)), signature(x=("string", None))
PICTURE = signature(x=("float32", (-1, 224, 224, 3)))
ANY_PICTURE = signature(x=("float32", (-1, -1, -1, 3)))
MILLION = 1_000_000


class Recorder:
    def __init__(self):
        self.held = self.most = self.checks = 0

    def charge(self, size, what):
        self.held += size
        self.most = max(self.most, self.held)

    def refund(self, size):
        self.held -= size

    def check(self):
        self.checks += 1


def framed(record):
    """One TFRecord, made without TensorFlow."""

    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    length = struct.pack("<Q", len(record))
    return length + checksum(length) + record + checksum(record)


def example(**features):
    return examples.to_example(features, "").SerializeToString()


def decoding(kind, data, model, scale=None, **table):
    row, parameters = formats.for_request(kind)
    options = ModelOptions(TableOptions(**table))
    return lambda meter: row.decode(
        Body(data, parameters=parameters, image_scale=scale, options=options, meter=meter), model
    )


def encoding(kind, **arrays):
    row = formats.for_reply(kind, True)

    return lambda meter: row.encode(Answer("rows", arrays, meter), None)


def columnar(kind, column, model, **table):
    return decoding(kind, written(pa.table({"x": column}), kind, None, "zstd"), model, **table)


def picture(size, form, model=PICTURE, scale=None):
    return decoding("application/x-image", image_file(Image.new("RGB", size), form), model, scale)


def repeated_string(meter):
    proto = tf.TensorProto(dtype=tf.DT_STRING, string_val=[b"a" * 100])
    proto.tensor_shape.dim.add(size=200_000)
    array = tensor_proto.to_array("x", proto, MILLION, meter=meter)
    return tensor_proto.append_map(b"", 2, {"x": array})


def as_request(data, meter):
    found = examples.from_serialized(tfrecord.serialized(Body(data, meter=meter)), meter)
    examples.move_into((request := serving.RegressionRequest()).input, found)
    return request.SerializeToString()


def one_word_many_times():
    return pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int8), ["a" * 1000])


# Each value makes the input, and returns work that takes a meter.
EXPANDING = {
    "gzip": lambda: partial(compression.inflate, gzip.compress(bytes(30 << 20)), "gzip", 1 << 30),
    "npy strings": lambda: decoding("application/x-npy", npy(np.full(200_000, "ab")), TEXT),
    "npz": lambda: decoding("application/x-npz", npz(x=np.zeros(4 * MILLION)), FLOATS),
    "npz kept": lambda: decoding(
        "application/x-npz", npz(x=[1.0], id=np.zeros((300_000, 0))), FLOATS, keep=("id",)
    ),
    "png": lambda: picture((3000, 3000), "PNG"),
    "jpeg": lambda: picture((3000, 3000), "JPEG"),
    "webp": lambda: picture((2000, 2000), "WEBP"),
    "thin png": lambda: picture((300, 25_000), "PNG"),
    "png at its own size": lambda: picture((1500, 1500), "PNG", ANY_PICTURE, "symmetric"),
    "parquet numbers": lambda: columnar(PARQUET, np.zeros(4 * MILLION), FLOATS),
    "parquet dictionary": lambda: columnar(PARQUET, pa.array(["a" * 1000] * 20_000), TEXT),
    "arrow numbers": lambda: columnar(STREAM, np.zeros(4 * MILLION), FLOATS),
    "arrow dictionary": lambda: columnar(STREAM, one_word_many_times(), TEXT),
    "arrow nulls": lambda: columnar(STREAM, pa.nulls(4 * MILLION), FLOATS, missing=0),
    "arrow empty lists": lambda: columnar(
        STREAM, pa.array([[]] * MILLION, pa.list_(pa.float32(), 0)), FLOATS
    ),
    "repeated string": lambda: repeated_string,
    "padded strings": lambda: encoding(
        "application/x-npy", y=dtypes.strings([b"a" * 2000] + [b""] * 2000)
    ),
}
