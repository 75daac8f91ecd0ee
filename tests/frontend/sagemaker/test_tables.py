"""A table with ids and named inputs, scored with no script."""

import io
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from tests.support import awkward
from tests.support.servers import Server, last_line, run_command, write

OPTIONS = '[table]\ncolumns = ["id", "age", "city"]\nkeep = ["id"]\nmissing = 35\n'
IDS = ["007", 'a,"b"', "=1+1"]
PEOPLE = pd.DataFrame({"id": IDS, "age": [30, None, 41], "city": ["Oslo", "Lima", "Rome"]})
CSV = "text/csv"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def scores(root):
    in_python = awkward.with_named_features(root)
    write(root / "named/serving.toml", OPTIONS)
    return in_python([30, 35, 41], list(PEOPLE.city))


@pytest.fixture(scope="module")
def server(root, scores):
    with Server(root).ready() as server:
        yield server


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (PEOPLE.to_csv(), CSV),
        (PEOPLE.to_csv(index=False, header=False), CSV),
        (PEOPLE[["city", "id", "age"]].to_csv(sep=";", decimal=",", na_rep="NA"), CSV),
        (PEOPLE.to_json(orient="records", lines=True), "application/jsonlines"),
        *((PEOPLE.to_json(orient=o), None) for o in ("records", "split", "columns", "values")),
    ],
    ids=range(8),
)
def test_ids_come_back_beside_the_answers(server, scores, body, kind):
    records = server.invoke(body, kind).json()["predictions"]
    assert [record["id"] for record in records] == IDS
    np.testing.assert_allclose([record["output_0"] for record in records], scores, rtol=1e-5)
    text = server.invoke(body, kind, accept=CSV).text
    table = pd.read_csv(io.StringIO(text), header=None, dtype={0: str})
    assert list(table[0]) == IDS
    np.testing.assert_allclose(table[[1]], scores, rtol=1e-5)


def test_json_ids_keep_their_types(server):
    ids = [2**63 + 1, None, 1.5, {"a": [True]}]
    records = server.predict([{"id": id, "age": 1, "city": ""} for id in ids])
    assert [record["id"] for record in records] == ids


def test_a_long_list_of_records(server, scores):
    table = pd.concat([PEOPLE] * 2000).assign(id=range(6000))
    records = server.invoke(table.to_json(orient="records")).json()["predictions"]
    assert [record["id"] for record in records] == list(range(6000))
    got = [record["output_0"] for record in records]
    np.testing.assert_allclose(got, np.tile(scores, (2000, 1)), rtol=1e-5)


def test_a_record_without_its_id_is_refused(server):
    reply = server.invoke([{"id": 1, "age": 1, "city": "a"}, {"age": 1, "city": "a"}])
    assert reply.status_code == 400 and "instance 1: only some records have 'id'" in reply.text


def test_a_fault_has_its_place_beside_the_error(server):
    got = server.invoke("1,30,Oslo\n2,old,Lima", CSV).json()
    assert (got["line"], got["column"], got["subject"]) == (2, 2, "input 'age'")
    assert got["error"].endswith(got["reason"])


def test_the_strict_routes_ignore_the_options(server, scores):
    body = {"instances": [{"age": [30], "city": ["Oslo"]}]}
    got = server.post("/v1/models/named:predict", json=body).json()["predictions"]
    np.testing.assert_allclose(got, scores[:1], rtol=1e-5)


def test_every_piece_of_a_batch_job_is_answered_line_for_line(serve, root, scores, tmp_path):
    (tmp_path / "1").symlink_to(root / "named/1")
    server = serve(tmp_path, SAGEMAKER_BATCH="true", SAGEMAKER_TFS_MODEL_OPTIONS=OPTIONS)
    pieces = ["id,age,city\n1,30,Oslo\n,,\n", "\n2,,Lima\n3,41,Rome\n"]
    lines = "".join(server.invoke(piece, CSV, accept=CSV).text for piece in pieces).splitlines()
    assert [line.partition(",")[0] for line in lines] == ["id", "1", "", "", "2", "3"]
    assert lines[2] and not lines[3]
    got = [[float(lines[n].partition(",")[2])] for n in (1, 4, 5)]
    np.testing.assert_allclose(got, scores, rtol=1e-5)


def test_a_model_imported_at_the_start_has_its_options(serve, tmp_path):
    network = awkward.trained(awkward.layers.Dense(1))
    network.save(tmp_path / "network.keras")
    write(tmp_path / "serving.toml", 'table.keep = ["id"]')
    (record,) = serve(tmp_path).invoke("id,a,b,c\n007,1,2,3", CSV).json()["predictions"]
    assert record.pop("id") == "007"
    np.testing.assert_allclose(list(record.values()), network(awkward.ROWS[:1]), rtol=1e-5)


def test_a_value_that_does_not_fit_stops_every_command(launch, root, scores, tmp_path):
    model = tmp_path / "named"
    shutil.copytree(root / "named", model)
    write(model / "serving.toml", OPTIONS.replace("city", "town"))
    assert "lacks 'city'" in launch(model).failure()
    for command in (["inspect", model], ["package", model, "-o", tmp_path / "model.tar.gz"]):
        result = run_command(*command)
        assert result.returncode and "lacks 'city'" in last_line(result.stderr)


def test_the_file_travels_in_the_archive(root, scores, tmp_path):
    assert run_command("package", root, "-o", tmp_path / "model.tar.gz").returncode == 0
    with tarfile.open(tmp_path / "model.tar.gz") as archive:
        assert archive.extractfile("named/serving.toml").read().decode() == OPTIONS


def test_a_misplaced_file_is_an_error(root, scores, tmp_path):
    (tmp_path / "named").symlink_to(root / "named")
    write(tmp_path / "serving.toml", "table.missing = 0")
    result = run_command("inspect", tmp_path)
    assert result.returncode and "serving.toml" in last_line(result.stderr)
