"""One table gets the same answers in every format, in one request or in pieces of any size."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagemaker_tfs.errors import SetupError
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
    for name in ("customers", "encoded"):
        (root / name).symlink_to(MODELS / name)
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
    if data.draw(st.booleans()):
        rows = [row | {"note": "unused"} for row in rows]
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


@settings(max_examples=10, derandomize=True)
@given(rows=st.lists(POINTS, min_size=1, max_size=8), piece_bytes=st.integers(1, 100))
def test_a_file_with_no_header(endpoint, score, rows, piece_bytes):
    lists = [[row[name] for name in sorted(row)] for row in rows]
    expected = list(map(point_answer, rows))
    bodies = {
        "in.csv": pd.DataFrame(lists).to_csv(index=False, header=False),
        "in.json": json.dumps(lists),
        "in.jsonl": "\n".join(map(json.dumps, lists)),
    }
    for name, body in bodies.items():
        assert endpoint.invoke(body, TYPES[name]).json() == {"predictions": expected}, name
        lines = score("twelve", body, name, piece_bytes=piece_bytes).splitlines()
        assert list(map(json.loads, lines)) == expected, name


@settings(max_examples=10, derandomize=True)
@given(
    texts=st.lists(st.sampled_from(list(CITIES)), min_size=2, max_size=8),
    names=st.sampled_from([["image_bytes"], ["note", "image_bytes"]]),
    piece_bytes=st.integers(1, 100),
)
def test_a_model_of_texts(endpoint, score, texts, names, piece_bytes):
    rows = [{"image_bytes": text, "note": "unused"} for text in texts]
    expected = [len(text.encode()) for text in texts]
    for name, body in written(rows, names, ",", ".").items():
        whole = endpoint.invoke(body, TYPES[name], "tfs-model-name=encoded")
        assert whole.json() == {"predictions": expected}, name
        lines = score("encoded", body, name, piece_bytes=piece_bytes).split()
        assert list(map(int, lines)) == expected, name


@pytest.mark.parametrize("header", ["id,x_0,x_1", "x_1,x_0,label", "id,label,x_0"])
def test_a_partly_numbered_vector_is_refused(endpoint, header):
    names = header.split(",")
    bodies = written([dict.fromkeys(names, 1.5)] * 2, names, ",", ".")
    split = json.dumps({"columns": names, "data": [[1, 2, 3]]})
    for name, body in [*bodies.items(), ("in.json", split)]:
        reply = endpoint.invoke(body, TYPES[name])
        assert reply.status_code == 400 and "do not fill input" in reply.text, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x_2,x_1,x_0\n" + "3,2,1\n" * 40, "first piece only"),
        ("0,5;2;1\n" + "3;2;1\n" * 40 + "1.250;2;1", "thousands"),
    ],
)
def test_a_rehearsal_is_as_strict_on_a_server_that_is_not_in_a_job(
    endpoint, command, tmp_path, text, message
):
    (tmp_path / "in.csv").write_text(text)
    options = ("--url", endpoint.url, "--piece-mb", 0.0001, "--as-job")
    result = command(*options, "in.csv", "-o", "out.csv")
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.parquet"])
@pytest.mark.parametrize("piece_bytes", [1, 1000])
def test_an_id_in_only_some_records_is_refused(score, output, piece_bytes):
    record = {"age": 2, "city": "Oslo", "id": 1}
    text = "\n".join(map(json.dumps, [record | {"name": "a"}, record]))
    with pytest.raises(SetupError, match=r"only some records|of the first"):
        score("listed", text, "in.jsonl", output, piece_bytes=piece_bytes)


def test_parquet_has_its_outputs_in_natural_order(score):
    reply = score("twelve", "1,2,3", output="out.parquet")
    assert list(pd.read_parquet(io.BytesIO(reply))) == [f"output_{n}" for n in range(12)]
