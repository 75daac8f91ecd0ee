"""One table gets the same answers in every format, in one request or in pieces of any size."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.servers import MODELS, Server

CITIES = {"Oslo": 0, "São Paulo": 1, "007": 2, "Washington, DC": 3, 'a "b"\nc': -1, "2,5": -1}
EIGHTHS = st.integers(-20_000, 20_000).map(lambda number: number / 8)  # exact in float32
TYPES = {
    "in.csv": "text/csv",
    "in.json": "application/json",
    "in.jsonl": "application/jsonlines",
    "in.parquet": "application/x-parquet",
}
CUSTOMERS = st.fixed_dictionaries(
    {"age": EIGHTHS, "city": st.sampled_from(list(CITIES)), "id": st.integers(-(2**62), 2**62)}
)
POINTS = st.fixed_dictionaries({f"x_{number}": EIGHTHS for number in range(3)})


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory, own_models):
    """Unlike the shared server, this one takes each request for a whole table."""
    root = tmp_path_factory.mktemp("endpoint")
    (root / "customers").symlink_to(MODELS / "customers")
    (root / "twelve").symlink_to(own_models / "twelve")
    with Server(root, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="twelve").ready() as server:
        yield server


def customer_answer(row):
    return {"city_index": CITIES[row["city"]], "key": row["id"], "score": row["age"] / 2}


def point_answer(row):
    return {f"output_{n}": row[f"x_{n % 3}"] * n for n in range(12)}


def written(rows, names, separator, decimal):
    rows = [{name: row[name] for name in names} for row in rows]
    frame = pd.DataFrame(rows)
    return {
        "in.csv": frame.to_csv(index=False, sep=separator, decimal=decimal).encode(),
        "in.json": json.dumps(rows).encode(),
        "in.jsonl": "\n".join(map(json.dumps, rows)).encode(),
        "in.parquet": frame.to_parquet(),
    }


@pytest.mark.parametrize(
    ("model", "records", "answer"),
    [("customers", CUSTOMERS, customer_answer), ("twelve", POINTS, point_answer)],
    ids=["named", "numbered"],
)
@settings(max_examples=20, derandomize=True)
@given(
    data=st.data(),
    marks=st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
    piece_bytes=st.integers(1, 400),
)
def test_any_format_and_any_piece(
    endpoint, score, model, records, answer, data, marks, piece_bytes
):
    rows = data.draw(st.lists(records, min_size=1, max_size=8))
    # Only the last row is sure to show that its mark is no thousands separator.
    rows.append({name: 0.5 if type(cell) is float else cell for name, cell in rows[0].items()})
    names = data.draw(st.permutations(list(rows[0])))
    expected = list(map(answer, rows))
    for name, body in written(rows, names, *marks).items():
        whole = endpoint.invoke(body, TYPES[name], f"tfs-model-name={model}")
        assert whole.json() == {"predictions": expected}, name
        text = score(model, body, name, "out.csv", piece_bytes=piece_bytes).decode()
        header, *cells = csv.reader(io.StringIO(text))
        assert header == list(expected[0]), name
        assert [list(map(json.loads, row)) for row in cells] == [
            list(row.values()) for row in expected
        ], name


def test_parquet_has_its_outputs_in_natural_order(score):
    reply = score("twelve", "1,2,3", output="out.parquet")
    assert list(pd.read_parquet(io.BytesIO(reply))) == [f"output_{n}" for n in range(12)]
