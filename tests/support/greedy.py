"""Work that takes far more memory than its input, and a meter that records what it is charged."""

import gzip
import struct
from dataclasses import replace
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
from sagemaker_tfs.tensors.columns import Kept, Ragged
from sagemaker_tfs.tensors.ranked import Labels, Ranked
from sagemaker_tfs.tensors.traits import Feature, Traits
from sagemaker_tfs.transport import compression
from tests.support.arrow import written
from tests.support.samples import image_file, npy, npz, signature

FLOATS, TEXT = signature(x=("float32", None)), signature(x=("string", None))
PICTURE = signature(x=("float32", (-1, 224, 224, 3)))
ANY_PICTURE = signature(x=("float32", (-1, -1, -1, 3)))
FEATURE = "a_feature_with_a_long_name" * 4
PARSER = replace(TEXT, traits=Traits(features={FEATURE: Feature("float32", (), False)}))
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

    def work(meter):
        meter.charge(row.peak_of_reply(arrays), "")
        return row.encode(Answer("rows", arrays, meter), None)

    return work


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


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def words(count):
    return dtypes.strings([b"w%d" % index for index in range(count)])


def ranked():
    indexes = np.zeros((20_000, 5), np.int64)
    return Ranked(Labels((b"a" * 100,)), indexes, floats(20_000, 5))


# Each value makes the input, and returns work that takes a meter.
READING = {
    "gzip": lambda: partial(compression.inflate, gzip.compress(bytes(30 << 20)), "gzip", 1 << 30),
    "npy cast": lambda: decoding("application/x-npy", npy(np.ones(8 * MILLION, bool)), FLOATS),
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
    "tfrecord": lambda: decoding(tfrecord.MEDIA_TYPE, framed(example(x=1.0)) * 100_000, TEXT),
    "tfrecord examples": lambda: partial(as_request, framed(example(x=1.0)) * 100_000),
    "csv digits": lambda: decoding("text/csv", b"1,1,1,1\n" * MILLION, FLOATS),
    "csv of one row": lambda: decoding("text/csv", b"12," * 200_000 + b"1", FLOATS),
    "csv in lines of CR": lambda: decoding("text/csv", (b"1" * 30 + b",2\r") * 50_000, FLOATS),
    "csv words": lambda: decoding("text/csv", b"\n".join(words(200_000)), TEXT),
    "csv features": lambda: decoding("text/csv", FEATURE.encode() + b"\n1" * 60_000, PARSER),
    "csv in utf-16": lambda: decoding(
        "text/csv; charset=utf-16", (("語" * 1000 + "\n") * 4000).encode("utf-16"), TEXT
    ),
    "repeated string": lambda: repeated_string,
}
WRITING = {
    "json": lambda: encoding("application/json", y=floats(10_000, 100)),
    "json of integers": lambda: encoding("application/json", y=np.ones((20_000, 100), np.int64)),
    "json of empty rows": lambda: encoding("application/json", y=np.ones((2 * MILLION, 0))),
    "json of two outputs": lambda: encoding(
        "application/json", first=floats(200_000), second=floats(200_000)
    ),
    "json of strings": lambda: encoding("application/json", y=words(100_000)),
    "json of ragged rows": lambda: encoding(
        "application/json", y=Ragged(floats(200_000), np.arange(100_001) * 2)
    ),
    "json of classes": lambda: encoding("application/json", y=ranked()),
    "csv": lambda: encoding("text/csv", y=floats(10_000, 100)),
    "csv with kept text": lambda: encoding(
        "text/csv", y=floats(20_000), id=Kept.of(["a" * 500] * 20_000)
    ),
    "npy": lambda: encoding("application/x-npy", y=floats(4 * MILLION)),
    "npy of bytes": lambda: encoding("application/x-npy", y=np.ones((4000, 4000), np.uint8)),
    "json of two long rows": lambda: encoding("application/json", y=words(100_000).reshape(2, -1)),
    "npy of uneven strings": lambda: encoding(
        "application/x-npy", y=dtypes.strings([b"a" * 2000] + [b""] * 2000)
    ),
    "npz reply": lambda: encoding("application/x-npz", y=floats(4 * MILLION)),
    "arrow of empty rows": lambda: encoding(STREAM, y=np.ones((2 * MILLION, 0))),
    "parquet": lambda: encoding(PARQUET, y=floats(40_000, 100)),
}
