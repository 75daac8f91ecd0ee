import pytest

from sagemaker_tfs.errors import NotFound
from sagemaker_tfs.models.shelf import Shelf
from tests.support.servers import write

FOUND = {
    "plain": "plain",
    "7": "7",
    "deep": "deep/export/Servo",
    "scripted": "scripted",
    "packed": "packed.tar.gz",
    "both": "both",
    "beside": "beside.tgz",
    "raw": "raw.keras",
    "wrapped": "wrapped/model.keras",
    "web": "web",
    "team/a": "team/a",
    "team/b": "team/b.tar.gz",
    "alias": "alias",
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "models"
    for folder in ("plain/1", "7", "deep/export/Servo/5", "scripted/model/1", "both/1", "team/a/1"):
        write(root / folder / "saved_model.pb", "")
    for folder in ("../outside/1", ".hidden/1"):
        write(root / folder / "saved_model.pb", "")
    for file in ("packed.tar.gz", "both.tar.gz", "beside.tgz", "beside/notes.txt", "team/b.tar.gz"):
        write(root / file, "")
    for file in ("raw.keras", "wrapped/model.keras", "web/model.json", "docs/readme.txt"):
        write(root / file, "")
    for folder in ("code", "scripted/code"):
        write(root / folder / "inference.py", "")
    for link, target in {"alias": "plain", "out": "../outside", "up": "..", "loop": "."}.items():
        (root / link).symlink_to(target)
    return root


def test_the_listed_names_are_found(root):
    shelf = Shelf(root)
    assert {name: str(shelf.locate(name).relative_to(root)) for name in shelf.names()} == FOUND


@pytest.mark.parametrize(
    "name",
    [
        *("", ".", "..", "../outside", "/etc", "team/../plain", "plain/", "a\0", "a" * 5000),
        *("out", "up/outside", "loop/plain", ".hidden", "code", "plain/1", "scripted/model"),
    ],
)
def test_other_names_are_refused_at_once(root, name):
    with pytest.raises(NotFound):
        Shelf(root).check(name)


def test_a_folder_of_several_models_stands_for_none(root):
    with pytest.raises(NotFound, match="'team/a', 'team/b'"):
        Shelf(root).locate("team")
    with pytest.raises(NotFound, match="not found"):
        Shelf(root).locate("docs")
