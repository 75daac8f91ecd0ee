"""Parquet and Arrow streams, in and out."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from sagemaker_tfs.errors import SetupError
from tests.support.samples import image_file

COUNT = 100
COLUMNS = {
    "age": [float(i) for i in range(COUNT)],
    "name": [f"{i:03}" for i in range(COUNT)],
    "city": pa.array(["Oslo"] * COUNT).dictionary_encode(),
    "id": list(range(COUNT)),
}
ANSWERS = [{"name": f"{i:03}", "city_index": 0, "key": i, "score": i / 2} for i in range(COUNT)]


def parquet(columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), row_group_size=30)
    return stream.getvalue()


def rows(data):
    return pq.ParquetFile(io.BytesIO(data)).read().to_pylist()


@pytest.mark.parametrize("piece_bytes", [1, 500, 100_000])
def test_parquet_to_parquet(score, piece_bytes):
    got = score("listed", parquet(COLUMNS), "in.parquet", "out.parquet", piece_bytes=piece_bytes)
    assert rows(got) == ANSWERS


def test_between_parquet_and_text(score):
    text = score("listed", parquet(COLUMNS), "in.parquet", "out.csv", piece_bytes=500).decode()
    assert text.split() == [",".join(map(str, r)) for r in (ANSWERS[0], *map(dict.values, ANSWERS))]
    text = "name,id,city,age\n" + "".join(f"{i:03},{i},Oslo,{i}\n" for i in range(COUNT))
    assert rows(score("listed", text, output="out.parquet", piece_bytes=300)) == ANSWERS


@pytest.mark.parametrize("start", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_with_a_list_column(score, start):
    table = pa.table({"features": [[float(i), 0, 0, 0] for i in range(COUNT)]})
    with start(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    got = score("tabular", stream.getvalue(), "in.arrow", "out.arrows", piece_bytes=500)
    assert pa.ipc.open_stream(got).read_all().to_pydict() == {
        "scores": [[i, i / 2] for i in range(COUNT)]
    }


@pytest.mark.parametrize("row", [1, 2, 31, 77, COUNT])
def test_a_bad_row_is_named_by_its_place_in_the_file(score, row):
    ages = [None if i + 1 == row else 1.0 for i in range(COUNT)]
    with pytest.raises(SetupError, match=rf"in\.parquet: row {row}\b(?!.*\brow \d).*'age'"):
        score("listed", parquet(COLUMNS | {"age": ages}), "in.parquet", piece_bytes=500)


def test_a_number_that_the_input_cannot_hold_is_named_by_its_row(score):
    ids = [1.5 if i == 76 else 1.0 for i in range(COUNT)]
    with pytest.raises(SetupError, match=r"in\.parquet: row 77, column 'id'.*1\.5"):
        score("listed", parquet(COLUMNS | {"id": ids}), "in.parquet", piece_bytes=500)


def test_a_file_that_is_cut_short(score):
    with pytest.raises(SetupError, match="expected application/x-parquet"):
        score("listed", parquet(COLUMNS)[:-9], "in.parquet")


def test_a_folder_becomes_one_parquet_file(transform, tmp_path):
    (tmp_path / "in").mkdir()
    for red in (10, 20):
        (tmp_path / f"in/{red}.png").write_bytes(image_file(Image.new("RGB", (8, 8), (red, 0, 0))))
    transform("image,image-scale=none", "in", "-o", "out.parquet")
    expected = [{"file": f"{red}.png", "mean": [red, 0, 0]} for red in (10, 20)]
    assert rows((tmp_path / "out.parquet").read_bytes()) == expected
