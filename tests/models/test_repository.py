import shutil
from pathlib import Path

import pytest

from sagemaker_tfs.errors import NotFound, SetupError
from sagemaker_tfs.models.repository import ModelRepository, versions_at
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
    "job": "job/model.tar.gz",
    "job/other": "job/other",
    "lone/a": "lone/a",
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
    for file in ("job/model.tar.gz", "job/other/saved_model.pb", "lone/a/1/saved_model.pb"):
        write(root / file, "")
    for folder in ("code", "scripted/code"):
        write(root / folder / "inference.py", "")
    for link, target in {"alias": "plain", "out": "../outside", "up": "..", "loop": "."}.items():
        (root / link).symlink_to(target)
    return root


def test_the_listed_names_are_found(root):
    repository = ModelRepository(root)
    assert {
        name: str(repository.locate(name).relative_to(root)) for name in repository.names()
    } == FOUND


@pytest.mark.parametrize(
    "name",
    [
        *("", ".", "..", "../outside", "/etc", "team/../plain", "plain/", "a\0", "a" * 5000),
        *("out", "up/outside", "loop/plain", ".hidden", "code", "scripted/model", "deep/export"),
    ],
)
def test_other_names_are_refused_at_once(root, name):
    with pytest.raises(NotFound):
        ModelRepository(root).check(name)


def test_a_folder_of_several_models_stands_for_none(root):
    with pytest.raises(NotFound, match="'team/a', 'team/b'"):
        ModelRepository(root).locate("team")
    with pytest.raises(NotFound, match="'lone/a'"):
        ModelRepository(root).locate("lone")
    for name in ("docs", "plain/1", "deep/export/Servo/5"):
        with pytest.raises(NotFound, match="not found"):
            ModelRepository(root).locate(name)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("folders", "versions"),
    [
        (["3", "backup/1"], [3]),
        ([".", "a/4"], [1]),
        (["model/2", "a/1"], [2]),
        (["a/5", "a/6"], [5, 6]),
        (["a/1", "b/1"], None),
    ],
)
def test_the_main_model_of_several(tmp_path, packed, folders, versions):
    for folder in folders:
        write(tmp_path / "m" / folder / "saved_model.pb", "")
    path = tmp_path / "m"
    if packed:
        path = Path(shutil.make_archive(path, "gztar", path))
    if versions:
        assert versions_at(path, 1 << 20) == versions
    else:
        with pytest.raises(SetupError, match="got 'a', 'b'"):
            versions_at(path, 1 << 20)


def test_listing_an_archive_has_the_limit_of_unpacking_it(tmp_path):
    write(tmp_path / "m/1/saved_model.pb", "0" * (2 << 20))
    path = Path(shutil.make_archive(tmp_path / "m", "gztar", tmp_path / "m"))
    with pytest.raises(SetupError, match="over the limit of 1 MB"):
        versions_at(path, 1 << 20)
