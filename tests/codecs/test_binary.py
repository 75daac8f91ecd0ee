import gzip
import io
import json
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sagemaker_tfs.codecs import (
    attributes,
    compression,
    images,
    kserve_rest,
    kserve_tensors,
    tfrecord,
)
from sagemaker_tfs.codecs import npy as npy_codec
from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as our_tf
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes, tensor_proto
from tests.support.samples import image_file, npy, npz, signature, tfrecords

LIMITS = Limits()


def from_npy(body, dtype):
    return npy_codec.decode_npy(body, signature(x=(dtype, None)), LIMITS)["x"]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tensor_protos_agree_with_tensorflow(dtype, shape):
    values = np.arange(int(np.prod(shape))).reshape(shape)
    array = (
        values.astype(bytes).astype(object)
        if dtype.kind == "string"
        else values.astype(dtype.numpy)
    )
    request = serving.PredictRequest.FromString(
        tensor_proto.append_map(b"", 2, sent := {"x": array})
    )
    np.testing.assert_array_equal(sent["x"], array, strict=True)
    tensor_proto.fill_typed(typed := our_tf.TensorProto(), array)
    for proto in (request.inputs["x"], typed):
        parsed = tf.io.parse_tensor(proto.SerializeToString(), dtype.name)
        assert np.asarray(parsed.numpy()).tolist() == array.tolist()
    theirs = our_tf.TensorProto.FromString(
        tf.io.serialize_tensor(tf.constant(array, dtype.name)).numpy()
    )
    for proto in (theirs, typed):
        np.testing.assert_array_equal(tensor_proto.to_array("x", proto, 100), array, strict=True)


@pytest.mark.parametrize(
    ("array", "dtype", "expected"),
    [
        (np.array([0.1]), "float32", [np.float32(0.1)]),
        (np.array([1, 2]), "float32", [1, 2]),
        (np.array([3.0]), "int32", [3]),
        (np.array([1, 2], ">i4"), "int32", [1, 2]),
        (np.asfortranarray([[1, 2], [3, 4]]), "uint8", [[1, 2], [3, 4]]),
        (np.array(["é", "b"]), "string", ["é".encode(), b"b"]),
    ],
)
def test_npy_casts(array, dtype, expected):
    assert from_npy(npy(array), dtype).tolist() == expected


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        (npy(np.array([300])), "uint8", "300"),
        (npy(np.array([-1])), "uint64", "-1"),
        (npy(np.array([2**63], np.uint64)), "int64", "cannot hold"),
        (npy(np.array([1.5])), "int32", "1.5"),
        (npy(np.array([np.nan])), "int32", "nan"),
        (npy(np.array([16_777_217])), "float32", "16777217"),
        (npy(np.array([2])), "bool", "2"),
        (npy(np.array(["1"])), "float32", "expects float32"),
        (npy(np.array([{}]), allow_pickle=True), "float32", "pickled"),
        (npy(np.ones(4))[:-1], "float32", "32 bytes, got 31"),
        (b"[1, 2]", "float32", "numpy.save"),
    ],
    ids=range(11),
)
def test_npy_refusals(body, dtype, message):
    with pytest.raises(InvalidInput, match=message):
        from_npy(body, dtype)


def test_npz():
    pair = signature(a=("float32", None), b=("int32", None))
    assert npy_codec.decode_npz(npz(a=[1], b=[2]), pair, LIMITS)["b"].dtype == np.int32
    with pytest.raises(InvalidInput, match="'a', 'b', got 'a'"):
        npy_codec.decode_npz(npz(a=[1]), pair, LIMITS)
    with pytest.raises(TooLarge):
        npy_codec.decode_npz(npz(a=np.zeros(10_000), b=[2]), pair, Limits(body_bytes=1000))
    written = np.load(io.BytesIO(npy_codec.encode_npz({"file": dtypes.strings([b"a"])})))
    assert written["file"].tolist() == ["a"]


def pixels(data, shape=(-1, 2, 2, 3), scale=None, dtype="float32", limits=LIMITS):
    return images.decode(data, signature(x=(dtype, shape)), scale, limits)["x"]


RED = Image.new("RGB", (6, 4), (255, 0, 0))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (image_file(RED), [255, 0, 0]),
        (image_file(RED.convert("P")), [255, 0, 0]),
        (image_file(RED.convert("RGBA")), [255, 0, 0]),
        (image_file(RED.convert("CMYK"), "JPEG", quality=100), [255, 0, 0]),
        (image_file(Image.new("LA", (3, 3), (7, 128))), [7, 7, 7]),
        (image_file(Image.new("1", (3, 3), 1)), [255, 255, 255]),
        (image_file(Image.fromarray(np.full((3, 3), 0x8000, np.uint16))), [128, 128, 128]),
    ],
    ids=["rgb", "palette", "alpha", "cmyk", "grey-alpha", "one-bit", "sixteen-bit"],
)
def test_image_modes(data, expected):
    np.testing.assert_allclose(pixels(data), np.broadcast_to(expected, (1, 2, 2, 3)), atol=2)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (None, (1, 4, 6, 3)),
        ((-1, -1, -1, 1), (1, 4, 6, 1)),
        ((-1, 3, 8, 9), (1, 3, 8, 9)),
        ((8, 9, 3), (8, 9, 3)),
        ((-1, 28, 28), (1, 28, 28)),
    ],
)
def test_image_layouts(declared, expected):
    assert pixels(image_file(RED), declared).shape == expected


def test_image_orientation_scale_and_limits():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert pixels(image_file(RED, "JPEG", exif=exif), None).shape == (1, 6, 4, 3)
    assert pixels(image_file(RED), scale="unit")[0, 0, 0].tolist() == [1, 0, 0]
    assert pixels(image_file(RED), scale="symmetric")[0, 0, 0].tolist() == [1, -1, -1]
    with pytest.raises(TooLarge, match="6 x 4"):
        pixels(image_file(RED), limits=Limits(image_pixels=23))
    for data in (b"text", image_file(RED, "JPEG")[:300], image_file(RED)[:45]):
        with pytest.raises(InvalidInput):
            pixels(data)


def test_tfrecords(tmp_path):
    body = tfrecords(tmp_path / "file", [b"one", b"", b"three"])
    assert list(tfrecord.records(body)) == [b"one", b"", b"three"]
    for index in range(len(body)):
        with pytest.raises(InvalidInput):
            list(tfrecord.records(body[:index] + bytes([body[index] ^ 1]) + body[index + 1 :]))


def test_compression():
    assert compression.inflate(gzip.compress(b"a") + gzip.compress(b"b"), "GZIP", 9) == b"ab"
    assert compression.inflate(zlib.compress(b"a"), "deflate", 9) == b"a"
    assert len(compression.inflate(gzip.compress(bytes(40 << 20), 1), "gzip", 40 << 20)) == 40 << 20
    with pytest.raises(TooLarge):
        compression.inflate(gzip.compress(bytes(10)), "gzip", 9)
    for body in (b"plain", gzip.compress(b"abc")[:-3]):
        with pytest.raises(InvalidInput):
            compression.inflate(body, "gzip", 9)


def from_v2(tensor, binary=b"", dtype="float32"):
    header = json.dumps({"inputs": [{"name": "x", **tensor}]}).encode()
    request = kserve_rest.parse(header + binary, len(header), LIMITS)
    return kserve_tensors.decode(request, signature(x=(dtype, (-1,))), LIMITS)["x"]


def raw(datatype, shape, size):
    return {"datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("tensor", "binary", "dtype", "message"),
    [
        (raw("FP64", [1], 8), bytes(8), "float32", "expected datatype FP32, got 'FP64'"),
        (raw("FP32", [1, 1], 4), bytes(4), "float32", r"expected shape \[-1\], got \[1, 1\]"),
        (raw("FP32", [-1], 4), bytes(4), "float32", "negative"),
        (raw("FP32", [2], 4), bytes(4), "float32", "expected 8 bytes.*got 4"),
        (raw("FP32", [1], 8), bytes(4), "float32", "is 8, but 4 bytes remain"),
        (raw("FP32", [1], 4), bytes(5), "float32", "expected 4 bytes after.*got 5"),
        (raw("BOOL", [1], 1), b"\2", "bool", "0 or 1"),
        (raw("BYTES", [1], 5), b"\xff\xff\xff\xffa", "string", "4294967295 bytes, but 1 remain"),
        (raw("BYTES", [2], 5), b"\1\0\0\0a", "string", "expected 2 elements.*got 1"),
        (raw("BYTES", [1], 6), b"\1\0\0\0ab", "string", "expected 5 bytes.*got 6"),
        ({"datatype": "FP32", "shape": [3], "data": [1, 2]}, b"", "float32", "expected 3 elements"),
        ({"datatype": "INT8", "shape": [1], "data": [200]}, b"", "int8", "out of range"),
        ({"datatype": "FP32", "shape": [1]}, b"", "float32", "exactly one of"),
        ({"datatype": "FP32", "shape": [1.0], "data": [1]}, b"", "float32", "integers"),
    ],
)
def test_v2_refusals(tensor, binary, dtype, message):
    with pytest.raises(InvalidInput, match=message):
        from_v2(tensor, binary, dtype)


def test_v2_checks_a_shape_before_allocating_it():
    with pytest.raises(TooLarge):
        from_v2(raw("FP32", [2**62], 4), bytes(4))


@given(st.lists(st.binary(max_size=9)))
def test_v2_strings_survive(strings):
    data = kserve_tensors.to_raw(dtypes.strings(strings))
    assert from_v2(raw("BYTES", [len(strings)], len(data)), data, "string").tolist() == strings


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            "a=b==, tfs-model-name=m ,tfs-model-version=007",
            {"model_name": "m", "model_version": "007"},
        ),
        ("tfs-method=regress,tfs-method=classify,tfs-other=1", {"method": "classify"}),
        ("not-tfs-model-name=m,note=tfs-method=x,tfs-model-label=", {}),
    ],
)
def test_attributes(header, expected):
    assert attributes.parse(header) == attributes.Attributes(**expected)


@pytest.mark.parametrize(
    "header",
    [
        "tfs-model-name=..",
        "tfs-model-name=a/versions/1",
        "tfs-model-label=../x",
        "tfs-model-version=1/metadata",
        "tfs-model-version=²",
        "tfs-model-version=99999999999999999999",
        "tfs-model-version=1,tfs-model-label=a",
        "tfs-method=predict?x",
        "tfs-image-scale=half",
    ],
)
def test_bad_attributes(header):
    with pytest.raises(InvalidInput):
        attributes.parse(header)
