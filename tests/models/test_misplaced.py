"""A serving.toml or a labels.json that would be ignored is an error."""

import pytest

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery
from sagemaker_tfs.models.options import file as options_file
from tests.support.commands import run_here
from tests.support.servers import copy_model, write

OPTIONS = "[table]\nmissing = 0"


@pytest.fixture
def root(tmp_path):
    copy_model("affine", tmp_path / "models/export/m")
    return tmp_path / "models"


@pytest.mark.parametrize(
    "place",
    [
        "serving.toml",
        "code/serving.toml",
        "config/deep/serving.toml",
        "export/serving.toml",
        "export/m/1/serving.toml",
        "export/m/2/assets.extra/serving.toml",
        "export/m/code/serving.toml",
        "export/m/serving.toml.txt",
        "export/m/Serving.toml",
    ],
)
def test_commands_refuse_an_unread_file(root, tmp_path, place):
    write(root / place, OPTIONS)
    for command in (("inspect", root), ("package", root, "-o", tmp_path / "model.tar.gz")):
        result = run_here(*command)
        assert result.returncode == 1 and f"'{place}' is not read" in result.stderr


def test_a_copy_or_a_link_in_the_right_place_is_enough(root):
    write(root / "serving.toml", OPTIONS)
    own = write(root / "export/m/serving.toml", OPTIONS)
    assert discovery.scan(root).errors == []
    write(own, "[table]\nmissing = 10")
    assert len(discovery.scan(root).errors) == 1
    own.unlink()
    own.symlink_to(root / "serving.toml")
    assert discovery.scan(root).errors == []
    (root / "serving.toml").unlink()
    with pytest.raises(SetupError, match="a link to a file that does not exist"):
        options_file.parse(own.parent, None)


def test_a_version_is_not_served_without_its_models_file(root):
    discovery.scan(root / "export/m/1").check()
    write(root / "export/m/serving.toml", OPTIONS)
    with pytest.raises(SetupError, match=r"m/serving\.toml is not read"):
        discovery.scan(root / "export/m/1").check()


def test_beside_a_file_to_import(tmp_path):
    write(tmp_path / "web/model.json", "{}")
    own = write(tmp_path / "web/serving.toml", OPTIONS)
    assert discovery.scan(tmp_path).errors == []
    own.rename(tmp_path / "serving.toml")
    assert "is not read" in discovery.scan(tmp_path).errors[0]


def test_a_start_and_a_load_fail(launch, root):
    write(root / "serving.toml", OPTIONS)
    for options in ((), ("--on-demand",)):
        assert "is not read" in launch(root, *options).failure()
    (root / "serving.toml").rename(root / "export/serving.toml")
    multi = launch(root, SAGEMAKER_MULTI_MODEL="true").ready()
    for url in (root, root / "export/m"):
        reply = multi.load("m", url)
        assert reply.status_code == 400 and "is not read" in reply.text
    reply = launch(root, "--on-demand").ready().invoke([[2]], path="/models/export%2Fm/invoke")
    assert reply.status_code == 500 and "is not read" in reply.text


@pytest.mark.parametrize(
    ("place", "text", "cause"),
    [
        ("labels.json", '{"stable": 1}', "is not read"),
        ("export/m/2/labels.json", '{"stable": 1}', "is not read"),
        ("export/m/labels.json", '{"stable": "v1", "canary": "v2"}', "must name one of"),
        ("labels.json", '{"stable": 0, "unstable": 1}', None),
        ("labels.json", '["stable", "unstable"]', None),
        ("labels.json", "not JSON", None),
    ],
)
def test_a_stable_label_is_never_ignored(root, place, text, cause):
    write(root / place, text)
    errors = discovery.scan(root).errors
    assert [cause in error for error in errors] == ([True] if cause else [])
