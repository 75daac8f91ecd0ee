import io

import numpy as np
import pytest

from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats import npy
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from tests.support import samples
from tests.support.samples import signature


def from_npy(body, dtype):
    return npy.decode_npy(Body(body), signature(x=(dtype, None))).arrays["x"]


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
    assert from_npy(samples.npy(array), dtype).tolist() == expected


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        (samples.npy(np.array([300])), "uint8", "300"),
        (samples.npy(np.array([-1])), "uint64", "-1"),
        (samples.npy(np.array([2**63], np.uint64)), "int64", "cannot hold"),
        (samples.npy(np.array([1.5])), "int32", "1.5"),
        (samples.npy(np.array([np.nan])), "int32", "nan"),
        (samples.npy(np.array([16_777_217])), "float32", "16777217"),
        (samples.npy(np.array([2])), "bool", "2"),
        (samples.npy(np.array(["1"])), "float32", "expects float32"),
        (samples.npy(np.array([{}]), allow_pickle=True), "float32", "pickled"),
        (samples.npy(np.ones(4))[:-1], "float32", "32 bytes, got 31"),
        (b"[1, 2]", "float32", "numpy.save"),
    ],
    ids=range(11),
)
def test_npy_refusals(body, dtype, message):
    with pytest.raises(InvalidInput, match=message):
        from_npy(body, dtype)


def test_npz():
    pair = signature(a=("float32", None), b=("int32", None))
    assert npy.decode_npz(Body(samples.npz(a=[1], b=[2])), pair).arrays["b"].dtype == np.int32
    with pytest.raises(InvalidInput, match="lacks 'b'"):
        npy.decode_npz(Body(samples.npz(a=[1])), pair)
    with pytest.raises(TooLarge):
        npy.decode_npz(Body(samples.npz(a=np.zeros(10_000), b=[2]), Limits(body_bytes=1000)), pair)
    written = np.load(io.BytesIO(npy.encode_npz({"file": dtypes.strings([b"a"])})))
    assert written["file"].tolist() == ["a"]
