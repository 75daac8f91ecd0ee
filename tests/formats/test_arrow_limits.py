"""Small bodies that would inflate, and damaged ones."""

import io
import random
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sagemaker_tfs.errors import InvalidInput, ServingError, TooLarge
from sagemaker_tfs.formats.arrow import FILE, PARQUET, STREAM, thrift
from sagemaker_tfs.settings import Limits
from tests.support.arrow import FLOATS, KINDS, MEGABYTE, TEXT, decode, encode, every_kind, written
from tests.support.samples import signature


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [text])


def one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def overlapping_views(size, count):
    if int(pa.__version__.partition(".")[0]) < 19:
        pytest.skip("this pyarrow cannot build views from buffers")
    views = pa.py_buffer(struct.pack("<i4sii", size, b"aaaa", 0, 0) * count)
    return pa.Array.from_buffers(pa.string_view(), count, [None, views, pa.py_buffer(b"a" * size)])


LONG = "a" * 100_000
PLAIN = {"store_schema": False}
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


@pytest.mark.parametrize(
    ("make", "kind", "options"),
    [
        *((lambda: np.zeros(4_000_000), kind, {}) for kind in KINDS),
        *((lambda: repeated(LONG, 1000), kind, {}) for kind in KINDS),
        (lambda: repeated(LONG, 1000), PARQUET, PLAIN),
        (lambda: one_list(repeated(LONG, 1000)), PARQUET, PLAIN),
        (lambda: one_list(repeated(LONG, 1000)), STREAM, {}),
        (lambda: [LONG] * 300, PARQUET, DELTA),
        (lambda: [[LONG] * 300], PARQUET, DELTA),
        (lambda: ["a" * 30_000_000], PARQUET, {"use_dictionary": False}),
        (lambda: pa.nulls(4_000_000, pa.binary(16)), PARQUET, {}),
        (lambda: pa.nulls(50, pa.list_(pa.float32(), 100_000)), PARQUET, {}),
        (lambda: pa.RunEndEncodedArray.from_arrays([10**8], [1.0]), STREAM, {}),
        (lambda: pa.RunEndEncodedArray.from_arrays([1000], [LONG]), STREAM, {}),
        (lambda: overlapping_views(100_000, 1000), STREAM, {}),
    ],
    ids=range(17),
)
def test_a_small_body_is_refused_before_it_inflates(make, kind, options):
    data = written(pa.table({"x": make()}), kind, compression="zstd", **options)
    assert len(data) < MEGABYTE.body_bytes
    default = pa.default_memory_pool()
    POOLS.append(pool := pa.proxy_memory_pool(default))
    pa.set_memory_pool(pool)
    try:
        with pytest.raises(TooLarge, match="SAGEMAKER_TFS_MAX_BODY_MB"):
            decode(data, kind, signature(x=("string", None)), MEGABYTE)
    finally:
        pa.set_memory_pool(default)
    assert pool.max_memory() < 6 * MEGABYTE.body_bytes


POOLS = []  # a pool must outlive whatever was allocated from it


@pytest.mark.parametrize("options", [{}, DELTA, {"data_page_version": "2.0"}], ids=range(3))
def test_strings_that_only_might_be_too_large_are_read(options):
    words = [f"word {number % 5000}" for number in range(20_000)]
    data = written(pa.table({"x": words}), PARQUET, rows=15_000, **options)
    found = decode(data, PARQUET, signature(x=TEXT), MEGABYTE).arrays["x"]
    assert found.tolist() == [word.encode() for word in words]


def test_fixed_size_lists_that_only_might_be_too_large_are_read():
    vectors = np.arange(20_000, dtype=np.float32).reshape(-1, 500)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 500)
    data, model = written(pa.table({"x": column}), PARQUET), signature(x=("float32", (-1, 500)))
    np.testing.assert_array_equal(decode(data, PARQUET, model, MEGABYTE).arrays["x"], vectors)


def test_unused_columns_of_parquet_are_not_inflated():
    data = written(pa.table({"unused": [LONG * 100], "x": [1]}), PARQUET, compression="zstd")
    assert decode(data, PARQUET, signature(x=FLOATS), MEGABYTE).arrays["x"].tolist() == [1]


def test_a_footer_that_understates_its_pages_is_not_believed():
    data = written(pa.table({"x": [LONG * 20]}), PARQUET, compression="zstd")
    size = pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).total_uncompressed_size
    varint = bytes((2 * size >> shift) & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21))
    data = data.replace(varint, b"\x82\x80\x80\x00")
    assert pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).total_uncompressed_size == 1
    with pytest.raises(TooLarge):
        decode(data, PARQUET, signature(x=TEXT), MEGABYTE)


@every_kind
@pytest.mark.parametrize("columns", [{"x": [[0] * 6] * 2}, dict.fromkeys("abcdef", (0, 0))])
def test_the_limit_on_elements(kind, columns):
    data, model = written(pa.table(columns), kind, rows=1), signature(x=("int32", (-1, 6)))
    assert decode(data, kind, model, Limits(tensor_elements=12)).arrays["x"].shape == (2, 6)
    with pytest.raises(TooLarge, match="SAGEMAKER_TFS_MAX_TENSOR_ELEMENTS"):
        decode(data, kind, model, Limits(tensor_elements=11))


@every_kind
def test_damaged_files(kind):
    table = pa.table({"id": repeated("a", 2), "s": ["a", "bc"], "v": [[1.0, 2], [3, 4]]})
    model, chance = signature(s=TEXT, v=("float32", (-1, 2))), random.Random(1)
    data = written(table, kind, rows=1, compression="zstd")
    for body in (b"", b"s,v\n1,2\n", data[:-20], data[20:]):
        with pytest.raises(InvalidInput, match=r"expected an? (Parquet|Arrow)"):
            decode(body, kind, model)
    refused = 0
    for _ in range(500):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.randrange(256)
        try:
            decode(bytes(damaged), kind, model, MEGABYTE, keep=("id",))
        except (InvalidInput, TooLarge):
            refused += 1
    assert refused > 100  # the rest is padding, or values, which no checksum guards


@pytest.mark.parametrize("layout", [{"rows": 10}, {"data_page_size": 1, "write_batch_size": 1}])
def test_a_footer_and_page_headers_share_a_limit(layout, monkeypatch):
    monkeypatch.setattr(thrift, "_MOST_VALUES", 1000)
    table, model = pa.table({"x": range(1000)}), signature(x=FLOATS)
    assert len(decode(written(table, PARQUET), PARQUET, model).arrays["x"]) == 1000
    with pytest.raises(TooLarge, match="larger row groups"):
        decode(written(table, PARQUET, use_dictionary=False, **layout), PARQUET, model)


def test_an_arrow_file_cannot_list_one_batch_many_times():
    vectors = pa.table({"x": np.zeros(50), **{f"c{n}": np.zeros(50) for n in range(20)}})
    data = written(vectors, FILE, rows=1)
    footer = len(data) - 10 - struct.unpack("<I", data[-10:-6])[0]
    first = 8 + len(vectors.schema.serialize())
    at = data.index(struct.pack("<Iq", 50, first), footer) + 4
    block = data[at : at + 24]
    body = data[: sum(struct.unpack("<qi4xq", block))] + data[footer:at] + block * 50
    with pytest.raises(InvalidInput, match="batches overlap"):
        decode(body + data[at + 24 * 50 :], FILE, signature(x=FLOATS))


def test_a_deep_schema_is_refused():
    group, leaf = b"\x35\x00\x18\x01x\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01x\x00"
    schema = b"\x19\xfc\xa1\x8d\x06" + group * 100_000 + leaf  # a list of 100,001 structs
    footer = b"\x15\x02" + schema + b"\x16\x00\x19\x0c\x00"
    data = b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"
    with pytest.raises(InvalidInput, match="nested more than 100 deep"):
        decode(data, PARQUET, signature(x=FLOATS))


@every_kind
@pytest.mark.parametrize("notes", [("", ""), ("", LONG), (LONG, "")], ids=range(3))
def test_joined_files_are_refused(kind, notes):
    first, second = (written(pa.table({"x": [n], "note": [notes[n]]}), kind) for n in (0, 1))
    with pytest.raises(InvalidInput, match=r"several files|follow the end"):
        decode(first + second, kind, signature(x=FLOATS))


def test_pyarrow_loads_on_first_use():
    code = "import sys, sagemaker_tfs.frontend.wiring; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@every_kind
def test_without_pyarrow(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for status, call in [(415, lambda: decode(b"", kind, None)), (406, lambda: encode(kind))]:
        with pytest.raises(ServingError, match="the arrow extra") as refusal:
            call()
        assert refusal.value.status == status
