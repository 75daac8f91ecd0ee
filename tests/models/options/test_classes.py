import pytest

from sagemaker_tfs.errors import SetupError
from tests.support.options import model, read_options

NAMED = '[classes]\nnames = "classes.txt"'


@pytest.mark.parametrize(
    "saved",
    [
        "cat\nsea lion, young\ncafé",
        "\ufeffcat\r\nsea lion, young\r\ncafé\r\n\r\n",
        "cat \rsea lion, young\t\r café\r  \r",
    ],
)
def test_a_file_of_names_as_people_save_it(tmp_path, saved):
    (tmp_path / "classes.txt").write_bytes(saved.encode())
    labels = read_options(NAMED, model(), tmp_path).classes.labels
    assert labels.names == (b"cat", b"sea lion, young", "café".encode())


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"a\n\nb\nc", "got none on line 2"),
        (b"\na\nb\nc", "got none on line 1"),
        (b"", "got none on line 1"),
        (b"name\na\nb\nc", r"expected 3, one for each score of output y float32 \[-1, 3\], got 4"),
        ("a\nb\né".encode("cp1252"), "as UTF-8 text"),
        ("a\nb\nc".encode("utf-16"), "as UTF-8 text"),
        ("a\nb\nc".encode("utf-16-le"), "a name in UTF-8"),
    ],
)
def test_a_file_that_would_be_misread(tmp_path, saved, message):
    (tmp_path / "classes.txt").write_bytes(saved)
    with pytest.raises(SetupError, match=message):
        read_options(NAMED, model(), tmp_path)


@pytest.mark.parametrize(
    ("text", "described", "message"),
    [
        ("labels = []", model(), "takes the keys .* got 'labels'"),
        ('names = "classes.txt"', model(), "found no file 'classes.txt'"),
        ('names = "../classes.txt"', model(), "a file in the model's folder"),
        ('names = "/classes.txt"', model(), "a file in the model's folder"),
        ("names = []", model(), "names: expected a list of names"),
        ("names = [1, 2, 3]", model(), "names: expected a list of names"),
        ('names = ["a", "b"]', model(), "names: expected 3, .* got 2"),
        ('names = ["a", "b"]', model(gives=(-1, 1), output_dtype="int64"), "expected 1, .* got 2"),
        ("top_k = 1", model(gives=(-1, 1)), "name both classes"),
        ('names = ["no"]', model(gives=(-1, 1)), "name both classes"),
        ("top_k = 0", model(), "top_k: expected a whole number"),
        ("top_k = true", model(), "top_k: expected a whole number"),
        ('softmax = "no"', model(), "softmax: expected true or false"),
        ("", model(z=("float32", (-1, 3))), "output: .* among 'y', 'z'"),
        ('output = "z"', model(), "output: expected one of 'y', got 'z'"),
        ("", model(output_dtype="string"), r"expected numbers shaped \[rows, classes\]"),
        ("", model(gives=(-1,)), "expected numbers shaped"),
        ("", model(gives=()), "expected numbers shaped"),
        ("", model(gives=(-1, -1, 3)), "expected numbers shaped"),
    ],
)
def test_a_value_that_does_not_fit_stops_the_start(text, described, message):
    with pytest.raises(SetupError, match=message):
        read_options(f"[classes]\n{text}", described)
