"""JSON Lines, TFRecord, images and folders."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.harness.client import Client, Response
from tests.support.samples import image_file, tfrecords
from tests.support.servers import last_line, write


def customers(count):
    return [json.dumps({"id": i, "city": "Oslo", "age": i}) for i in range(count)]


@pytest.mark.parametrize(
    ("gap", "single_record"), [("\r\n\r\n", False), ("\r", False), ("\n", True)]
)
def test_json_lines(score, gap, single_record):
    text = "\ufeff" + gap.join(customers(25)) + "\n\n"
    expected = [{"city_index": 0, "key": i, "score": i / 2} for i in range(25)]
    lines, document, table = (
        score("customers", text, "in.jsonl", output, single_record=single_record)
        for output in ("out.jsonl", "out.json", "out.csv")
    )
    assert list(map(json.loads, lines.splitlines())) == expected
    assert json.loads(document) == {"predictions": expected}
    assert table.decode().split() == ["city_index,key,score"] + [
        f"0,{i},{i / 2}" for i in range(25)
    ]


@pytest.mark.parametrize("line", [1, 2, 7, 8, 25])
@pytest.mark.parametrize("bad", ['{"id": 1, "city": "Oslo", "age": "old"}', '{"id": 1}', "{oops"])
def test_a_bad_json_line_is_named(score, line, bad):
    rows = customers(25)
    rows[line - 1] = bad
    with pytest.raises(SetupError, match=rf"in\.jsonl: line {line}: "):
        score("customers", "\n".join(rows), "in.jsonl", piece_bytes=300)


def test_an_answer_for_a_whole_piece_is_not_passed_off_as_a_record(score):
    with pytest.raises(SetupError, match="line 2: expected one answer for each record"):
        score("echo", '{"instances": [1, 2]}\n'.join(["\n", ""]), "in.jsonl")


def test_csv_columns_follow_the_first_answer(score, monkeypatch):
    """TF Serving writes an answer's keys in any order."""

    def mirror(_, body, *__):
        return Response(200, b'{"predictions": [%b]}' % b",".join(body.split()), "application/json")

    monkeypatch.setattr(Client, "exchange", mirror)
    text = '{"a":1,"b":[2,3]}\n' * 2 + '{"b":[5,6],"a":4}\n' * 3
    got = score("any", text, "in.jsonl", "out.csv", piece_bytes=40)
    assert got.decode().split() == ["a,b_0,b_1", *["1,2,3"] * 2, *["4,5,6"] * 3]
    with pytest.raises(SetupError, match="line 6: expected answers with the columns of the first"):
        score("any", text + '{"a":1}\n', "in.jsonl", "out.csv", piece_bytes=1)


@pytest.mark.parametrize("single_record", [False, True])
def test_tfrecord(score, tmp_path, single_record):
    data = tfrecords(tmp_path / "in", [b"x" * size for size in range(1, 31)])
    got = score("encoded", data, "in.tfrecord", single_record=single_record)
    assert list(map(int, got.split())) == list(range(1, 31))
    assert score("encoded", data, "in.tfrecord", single_record=single_record, as_job=True) == got
    with pytest.raises(SetupError, match="record 30: invalid TFRecord"):
        score("encoded", data[:-1], "in.tfrecord", single_record=single_record)


def test_arrays_are_not_joined_end_to_end(transform, tmp_path):
    """NumPy would load the first, and ignore the rest."""
    options = ("in.csv", "-o", "out.npy", "--accept", "application/x-npy", "--as-job")
    write(tmp_path / "in.csv", "1,0,0,0\n" * 30)
    assert "cannot be joined" in transform("tabular", *options).stderr
    assert transform("tabular", *options, "--piece-mb", 1).returncode == 0
    assert np.load(tmp_path / "out.npy").shape == (30, 2)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/b").mkdir(parents=True)
    for name, red in (("a, é.PNG", 10), ("b/one.png", 20), ("c.png", 30)):
        (tmp_path / "photos" / name).write_bytes(image_file(Image.new("RGB", (8, 8), (red, 0, 0))))
    write(tmp_path / "photos/.DS_Store", "")
    return tmp_path / "photos"


def test_a_folder_of_images_becomes_one_table(transform, photos, tmp_path):
    model = "image,image-scale=none"
    assert "3 records of 3 files" in transform(model, "photos", "-o", "out.csv").stdout
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "file,prediction_0,prediction_1,prediction_2",
        '"a, é.PNG",10.0,0.0,0.0',
        "b/one.png,20.0,0.0,0.0",
        "c.png,30.0,0.0,0.0",
    ]
    transform(model, "photos", "-o", "out.jsonl")
    last = json.loads(last_line((tmp_path / "out.jsonl").read_text()))
    assert last == {"file": "c.png", "prediction": [30, 0, 0]}


def test_a_stray_or_broken_file_is_named(transform, photos, tmp_path):
    write(photos / "notes.txt", "hello")
    assert "'notes.txt'" in transform("image", "photos", "-o", "out.csv").stderr
    options = ("photos", "-o", "out/", "--include", "*.png")
    write(photos / "b/two.png", "not an image")
    assert "error: photos/b/two.png: " in transform("image", *options).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_a_folder_of_outputs_is_named_as_a_job_names_it(transform, tmp_path):
    write(tmp_path / "in/a.csv", "1,0,0,0\n" * 20)
    write(tmp_path / "in/deep/b.jsonl", "[2, 0, 0, 0]\n" * 20)
    write(tmp_path / "in/empty.csv", "")
    assert "empty.csv has no records" in transform("tabular", "in", "-o", "out").stderr
    out = tmp_path / "out"
    assert {str(p.relative_to(out)): p.read_text() for p in out.rglob("*") if p.is_file()} == {
        "a.csv.out": "1.0,0.5\n" * 20,
        "deep/b.jsonl.out": "[2.0,1.0]\n" * 20,
        "empty.csv.out": "",
    }
    assert "new or empty folder" in transform("tabular", "in", "-o", "out").stderr


def test_classes_become_columns(transform, tmp_path):
    (tmp_path / "in").mkdir()
    for color in ("blue", "red"):
        Image.new("RGB", (90, 70), color).save(tmp_path / f"in/{color}.jpg")
    transform("colors", "in", "-o", "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["file", "label_0", "score_0", "label_1", "score_1"]
    assert [row[:2] for row in rows] == [["blue.jpg", "blue"], ["red.jpg", "red"]]
