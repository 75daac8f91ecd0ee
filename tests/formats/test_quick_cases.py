"""The quick cases inside the codecs give what their general code gives."""

import io
import math
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.formats import npy
from sagemaker_tfs.formats.csv import reader as csv_reader
from sagemaker_tfs.formats.csv import writer as csv_writer
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes, tensor_proto
from tests.support import samples

TYPES = st.sampled_from(["float16", "float32", "float64", "int8", "uint64", "bool", "complex64"])
ARRAYS = arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
CELLS = st.sampled_from(["1", "-2", "300", "0.5", "1e3", "1e99", "1.234", " 7", "01", "", "-"])
TABLES = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=3)
)
SHAPES = st.sampled_from([None, (), (-1,), (-1, 1), (-1, 2), (-1, -1), (-1, 2, 2), (-1, 2, 1)])


def outcome(work):
    try:
        return work()
    except ServingError as error:
        return type(error), str(error)


def facts(inputs):
    array = inputs.arrays["x"]
    return array.dtype, array.shape, array.tobytes(), inputs.is_table, inputs.is_one_record


@given(TABLES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["float32", "uint8"]), SHAPES)
def test_plain_csv_reads_as_with_layout_detection(table, end, dtype, shape):
    body = Body("".join(",".join(row) + end for row in table).encode())

    def read():
        return facts(csv_reader.decode(body, samples.signature(x=(dtype, shape))))

    with mock.patch.object(csv_reader, "_one_plain_piece", return_value=None):
        expected = outcome(read)
    assert outcome(read) == expected


def test_plain_csv_detects_no_layout():
    with mock.patch.object(csv_reader.detection, "detect", side_effect=AssertionError):
        inputs = csv_reader.decode(Body(b"1,2.5\n"), samples.signature(x=("float32", (-1, 2))))
    assert inputs.arrays["x"].tolist() == [[1, 2.5]]


@given(ARRAYS)
def test_a_short_csv_reply_is_written_like_a_long_one(array):
    def write():
        return csv_writer.encode(Answer("rows", {"y": array}), None)

    with mock.patch.object(csv_writer, "_SHORT", 0):
        expected = outcome(write)
    assert outcome(write) == expected


@given(ARRAYS)
def test_npy_is_written_as_numpy_writes_it(array):
    assert npy.encode_npy(array) == samples.npy(array)
    np.testing.assert_array_equal(np.load(io.BytesIO(npy.encode_npy(array.T))), array.T)


@given(ARRAYS, st.integers(0, 200), st.sampled_from([b"", b"1", b"-", b" ", b"(", b"\xff"]))
def test_a_remembered_npy_header_reads_like_a_new_one(array, place, damage):
    data = samples.npy(array.T)
    body = Body(data[:place] + damage + data[place + len(damage) :])

    def read():
        return facts(npy.decode_npy(body, samples.signature(x=(array.dtype.name, None))))

    with mock.patch.object(npy, "_USUAL_START", b"never"):
        expected = outcome(read)
    assert outcome(read) == outcome(read) == expected


@given(ARRAYS)
def test_a_tensor_proto_holds_its_array(array):
    tensor_proto.fill_typed(proto := tf.TensorProto(), array.T)
    assert proto.HasField("tensor_shape")
    np.testing.assert_array_equal(tensor_proto.to_array("x", proto, 100), array.T, strict=True)


@given(st.lists(st.integers(-2, 4), max_size=4))
def test_a_shape_is_counted_only_if_it_is_allowed(shape):
    is_allowed = all(size >= 0 for size in shape) and math.prod(filter(None, shape)) <= 20
    assert (outcome(lambda: dtypes.element_count("x", shape, 20)) == math.prod(shape)) == is_allowed
