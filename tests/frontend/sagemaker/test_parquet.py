import io
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.formats.arrow import FILE, PARQUET, STREAM
from sagemaker_tfs.formats.interface import Answer, Lines
from sagemaker_tfs.frontend.sagemaker.invocation import Invocation
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from tests.support.arrow import read, written
from tests.support.servers import Server, copy_model, run_command, write

CUSTOMERS = pa.table(
    {
        "City": pa.array(["Oslo", "007", "Rome"]).dictionary_encode(),
        "seen": pa.array([1, None, 3], pa.timestamp("ms", "UTC")),
        "age": [Decimal("30.5"), None, Decimal(8)],
        "id": pa.array([7, 8, 9], pa.int16()),
    }
)
ANSWERS = CUSTOMERS.select(["seen", "id"]).to_pydict() | {
    "city_index": [0, 2, -1],
    "key": [7, 8, 9],
    "score": [15.25, 0, 4],
}


@pytest.fixture(scope="module")
def customers(tmp_path_factory):
    root = copy_model("customers", tmp_path_factory.mktemp("models") / "customers")
    write(root / "serving.toml", '[table]\nkeep = ["seen", "id"]\nmissing = 0\n')
    with Server(root, SAGEMAKER_TFS_MAX_BODY_MB=1).ready() as server:
        yield server


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("kind", [PARQUET, "application/vnd.apache.parquet", STREAM, FILE])
def test_a_table_comes_back_with_its_kept_columns(customers, kind, rows):
    reply = customers.invoke(written(CUSTOMERS[:rows], kind, rows=2), kind, accept=kind)
    assert reply.headers["Content-Type"] == (PARQUET if "parquet" in kind else kind), reply.text
    table = read(reply.content, kind)
    assert list(table.to_pydict().items()) == [(n, cells[:rows]) for n, cells in ANSWERS.items()]
    assert table.select(["seen", "id"]).schema == CUSTOMERS.select(["seen", "id"]).schema


def test_other_formats_on_one_side(customers):
    reply = customers.invoke(written(CUSTOMERS[:2], PARQUET), PARQUET, accept="text/csv")
    assert reply.text == "1970-01-01 00:00:00.001Z,7,0,7,15.25\n,8,2,8,0.0\n"
    reply = customers.invoke("id,age,city,seen\n007,3,Oslo,today", "text/csv", accept=PARQUET)
    assert read(reply.content, PARQUET).to_pylist() == [
        {"seen": "today", "id": "007", "city_index": 0, "key": 7, "score": 1.5}
    ]


def test_refusals(customers):
    assert customers.invoke(written(CUSTOMERS, PARQUET)[:-1], PARQUET).status_code == 400
    large = CUSTOMERS.set_column(0, "city", [["a" * 1_000_000] * 3])
    body = written(large, PARQUET, compression="zstd")
    assert len(body) < 10_000
    assert customers.invoke(body, PARQUET).status_code == 413


def test_vectors_and_uneven_rows(server):
    def answer(column, attributes):
        reply = server.invoke(written(pa.table({"x": column}), STREAM), STREAM, attributes, STREAM)
        assert reply.ok, reply.text
        return read(reply.content, STREAM).to_pydict()

    assert answer([[1, 2, 3, 4]], "tfs-model-name=tabular") == {"scores": [[30, -2]]}
    assert answer([[1], [2, 3], [4]], "tfs-model-name=echo") == {"y": [[1], [2, 3], [4]]}
    regress = "tfs-model-name=affine,tfs-signature-name=regress,tfs-method=regress"
    assert list(answer([2, 4], regress).values()) == [[4, 5]]


def test_invoke_knows_the_suffix(customers, tmp_path):
    pq.write_table(CUSTOMERS, path := tmp_path / "customers.parquet")
    result = run_command("invoke", "--url", customers.url, path, "--accept", "text/csv")
    assert [line.split(",")[-1] for line in io.StringIO(result.stdout)] == [
        "15.25\n",
        "0.0\n",
        "4.0\n",
    ]


@pytest.mark.parametrize(("kind", "hops"), [(PARQUET, 1), (STREAM, 1), (FILE, 1), ("text/csv", 0)])
def test_a_small_reply_that_may_load_pyarrow_is_written_off_the_event_loop(kind, hops):
    sent = []
    inference = Inference(SimpleNamespace(predict=None), None)
    inference._threads = SimpleNamespace(run=lambda work, _: sent.append(work) or work())
    settings = SimpleNamespace(batch_transform=False)
    resources = SimpleNamespace(inference=inference, settings=settings)
    answer, row = Answer("rows", {"y": np.ones(1)}), formats.for_reply(kind, False)
    Invocation(resources, None, None, RequestContext(600), "").reply(answer, row, None, Lines())
    assert len(sent) == hops
