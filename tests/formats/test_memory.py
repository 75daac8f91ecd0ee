"""What formats charge where data expands, against what they really take."""

import codecs
import encodings
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from sagemaker_tfs.budget import Budget, Reservation
from sagemaker_tfs.errors import Cancelled, InvalidInput, TooLarge, UnsupportedMedia
from sagemaker_tfs.formats import charsets
from sagemaker_tfs.formats.arrow import PARQUET
from sagemaker_tfs.inference.context import RequestContext
from tests.support import greedy
from tests.support.greedy import EXPANDING, Recorder
from tests.support.samples import signature

MEGABYTE = 2**20


@pytest.fixture(scope="module", autouse=True)
def _imports_are_not_measured():
    greedy.columnar(PARQUET, pa.array(["a"]), greedy.TEXT)(Recorder())
    greedy.encoding(PARQUET, y=np.ones(1))(Recorder())
    greedy.picture((1, 1), "WEBP")(Recorder())


def peak_of(work):
    """This sees Python's and NumPy's memory, but not Pillow's, Arrow's or protobuf's."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_budget(size):
    return RequestContext(600, memory=Reservation(Budget(size)))


@pytest.mark.parametrize("name", EXPANDING)
def test_the_charge_covers_the_peak(name):
    work, meter = EXPANDING[name](), Recorder()
    assert peak_of(lambda: work(meter)) < 1.25 * meter.most + 4 * MEGABYTE


@pytest.mark.parametrize("name", EXPANDING)
def test_work_is_refused_before_it_takes_the_memory(name):
    work = EXPANDING[name]()

    def refused():
        with pytest.raises(TooLarge, match="SAGEMAKER_TFS_REQUEST_MEMORY_MB"):
            work(with_budget(2 * MEGABYTE))

    assert peak_of(refused) < 14 * MEGABYTE


@pytest.mark.parametrize(
    "name",
    ["gzip", "npz", "png", "parquet numbers", "arrow numbers"],
)
def test_work_stops_once_the_client_has_gone(name):
    (context := RequestContext(600)).is_abandoned = True
    with pytest.raises(Cancelled):
        EXPANDING[name]()(context)


@pytest.mark.parametrize(
    "work",
    [
        greedy.decoding("application/x-tfrecord", greedy.framed(b""), greedy.TEXT),
        greedy.decoding("text/csv", b"1,1,1,1\n" * 1_000_000, greedy.FLOATS),
        greedy.encoding("text/csv", y=np.ones((10_000, 100), np.float32)),
    ],
    ids=["tfrecord", "reading csv", "writing csv"],
)
def test_work_that_does_not_expand_stops_too(work):
    (context := RequestContext(600)).is_abandoned = True
    with pytest.raises(Cancelled):
        work(context)


def test_short_records_take_a_few_times_their_size():
    records = greedy.framed(greedy.example(x=1.5)) * 30_000
    table = b"a,b\n" + b"".join(b'%d,"w%d"\n' % (n, n % 3) for n in range(100_000))
    named = signature(a=("float32", (-1,)), b=("string", (-1,)))
    assert peak_of(lambda: greedy.as_request(records, Recorder())) < 3 * len(records)
    read = greedy.decoding("text/csv", table, named)
    assert peak_of(lambda: read(Recorder())) < 3 * len(table) + 8 * MEGABYTE  # and one batch


@pytest.mark.parametrize(
    "charset",
    [
        "punycode",
        "IDNA",
        "unicode_escape",
        "raw-unicode-escape",
        "rot13",
        "zlib",
        "hex",
        "base64",
        "undefined",
        "no-such",
        "a\0",
    ],
)
def test_only_text_encodings_are_charsets(charset):
    with pytest.raises(UnsupportedMedia, match="expected a known charset"):
        greedy.decoding(f"text/csv; charset={charset}", b"a", greedy.TEXT)(Recorder())
    assert "no_such" not in encodings._cache


@pytest.mark.parametrize(
    "charset",
    ["UTF-16", "utf-16-be", "utf32", "Shift_JIS", "gb18030", "iso-2022-jp", "utf-8-sig", "utf-7"],
)
def test_a_charset_is_decoded_in_pieces(charset):
    text, meter = "a語学\n" * 400_000, Recorder()
    assert charsets.as_utf8(text.encode(charset), charset, "CSV", meter) == text.encode()
    assert meter.checks > 1


def test_utf16_needs_no_byte_order_mark_but_must_be_whole():
    assert charsets.as_utf8("é".encode("utf-16-le"), "utf-16", "CSV", Recorder()) == "é".encode()
    with pytest.raises(InvalidInput, match="expected CSV in 'utf-16'"):
        charsets.as_utf8(codecs.BOM_UTF16_LE + b"a", "utf-16", "CSV", Recorder())
