"""What formats charge to the memory budget, against what they really take."""

import codecs
import encodings
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from sagemaker_tfs.budget import Budget, Holding
from sagemaker_tfs.errors import Cancelled, InvalidInput, TooLarge, UnsupportedMedia
from sagemaker_tfs.formats import charsets, examples
from sagemaker_tfs.formats.arrow import PARQUET
from sagemaker_tfs.formats.json import document as json_document
from sagemaker_tfs.formats.v2 import body as v2_body
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.settings import Limits
from tests.support import greedy
from tests.support.greedy import READING, WRITING, Recorder
from tests.support.samples import signature

MEGABYTE = 2**20
CASES = READING | WRITING
# Tracing every object of these would take many seconds.
SLOW_TO_TRACE = {"csv features", "csv words", "tfrecord examples", "json of empty rows"}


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
    return RequestContext(600, holding=Holding(Budget(size)))


@pytest.mark.parametrize("name", sorted(CASES.keys() - SLOW_TO_TRACE))
def test_the_charge_covers_the_peak(name):
    work, meter = CASES[name](), Recorder()
    assert peak_of(lambda: work(meter)) < 1.25 * meter.most + 4 * MEGABYTE


@pytest.mark.parametrize("name", ["npy of bytes", "json of strings", "json", "csv in lines of CR"])
def test_ordinary_work_is_not_charged_many_times_over(name):
    work, meter = CASES[name](), Recorder()
    peak = peak_of(lambda: work(meter))
    assert meter.most < (2 if name in READING else 4.5) * peak


@pytest.mark.parametrize("name", CASES)
def test_work_is_refused_before_it_takes_the_memory(name):
    work = CASES[name]()

    def refused():
        with pytest.raises(TooLarge, match="SAGEMAKER_TFS_REQUEST_MEMORY_MB"):
            work(with_budget(2 * MEGABYTE))

    assert peak_of(refused) < 14 * MEGABYTE  # one batch of CSV is cut before it is charged for


@pytest.mark.parametrize(
    "name",
    ["gzip", "npz", "png", "parquet numbers", "arrow numbers", "tfrecord", "csv digits", "csv"],
)
def test_work_stops_once_the_client_has_gone(name):
    (context := RequestContext(600)).is_abandoned = True
    with pytest.raises(Cancelled):
        CASES[name]()(context)


def test_a_row_that_spans_lines_is_charged_for():
    with pytest.raises(TooLarge, match="a long row"):
        greedy.decoding("text/csv", b'"\n",' * 200_000, greedy.TEXT)(with_budget(8 * MEGABYTE))


@pytest.mark.parametrize("each", [5000, 50_000])
def test_the_parsed_tensors_of_a_kserve_request_stay_charged(each):
    entry = {"name": "x", "shape": [1], "datatype": "FP32", "data": [1]}
    entry["parameters"] = {str(n): [[]] * (each // 10) for n in range(10)}
    body, meter = json.dumps({"inputs": [entry] * (200_000 // each)}).encode(), Recorder()
    assert peak_of(lambda: v2_body.parse(body, len(body), Limits(), meter)) < 1.25 * meter.held


def test_a_long_feature_is_charged_for_only_while_it_is_converted():
    body, meter = json.dumps({"examples": [{"x": [0.5] * 20_000}] * 20}).encode(), Recorder()
    (run,) = examples.from_json(json_document.parse(body, 64, meter), None, meter)
    assert meter.most < 5 * len(run)
    request = json_document.parse(body, 64, with_budget(MEGABYTE))
    with pytest.raises(TooLarge, match="parsing the JSON"):
        examples.from_json(request)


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
