import pytest
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, engine_config, script_files
from tests.support.servers import write


def scan(root, *files):
    for name in files:
        write(root / name, "")
    return discovery.scan(root)


@pytest.mark.parametrize(
    ("folders", "expected", "default"),
    [
        (["1"], {"model": [1]}, "model"),
        (["."], {"model": [1]}, "model"),
        (["classifier"], {"classifier": [1]}, "classifier"),
        (
            ["b/0", "b/00012", "export/Servo/1700000000"],
            {"Servo": [1700000000], "b": [0, 12]},
            "Servo",
        ),
        (["a", "z/1"], {"a": [1], "z": [1]}, "z"),
        (["2024/m/3"], {"m": [3]}, "m"),
        (
            ["m/1", "m/v0.1", "code/lib/x/1", ".ipynb_checkpoints/m/1", "__MACOSX/m/1"],
            {"m": [1]},
            "m",
        ),
    ],
)
def test_layouts(tmp_path, folders, expected, default):
    layout = scan(tmp_path / "model", *(f"{folder}/saved_model.pb" for folder in folders))
    layout.check()
    assert {model.name: sorted(model.versions) for model in layout.models} == expected
    assert layout.default_model(None) == default


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["m/1/saved_model.pb", "m/m/1/saved_model.pb"], "two models are named 'm'"),
        (["m/1/saved_model.pb", "m/01/saved_model.pb"], "both version 1"),
        (["net.h5"], "Found 'net.h5'.*Expected NAME/VERSION/saved_model.pb"),
        (["m/1/export.meta"], "session bundle"),
    ],
)
def test_bad_layouts(tmp_path, files, message):
    with pytest.raises(SetupError, match=message):
        scan(tmp_path, *files).check()


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["a/saved_model", "b/saved_model", "c/other"], ["a", "b", "other"]),
        (["a/export/Servo", "b/export/Servo"], ["a", "b"]),
        (["m", "old/m"], ["m", "old"]),
        (["x/a/m", "y/b/m", "a"], ["a", "x", "y"]),
    ],
)
def test_models_of_one_name_take_those_of_the_folders_above(tmp_path, folders, names):
    layout = scan(tmp_path, *(f"{folder}/1/saved_model.pb" for folder in folders))
    layout.check()
    assert [model.name for model in layout.models] == names


def test_what_is_skipped_is_named(tmp_path):
    files = (
        "m/1/saved_model.pb",
        "m/v0.1/saved_model.pb",
        "m/1/code/inference.py",
        "code/predict.py",
    )
    (tmp_path / "loop").symlink_to(tmp_path)
    layout = scan(tmp_path, *files)
    assert "'m/v0.1/saved_model.pb'" in layout.warnings[0]
    strays = " ".join(script_files.strays(layout, None, None))
    assert "'m/1/code/inference.py'" in strays and "'code/predict.py'" in strays


def test_weights_beside_their_saved_model_need_no_warning(tmp_path):
    assert not scan(tmp_path, "model.weights.h5", "saved_model/1/saved_model.pb").warnings


@pytest.mark.parametrize(
    ("text", "labels", "error"),
    [
        ('\ufeff{"stable": 1, "next": "1"}', {"stable": 1, "next": 1}, None),
        ('["cat", "dog"]', {}, None),
        ('{"0": "cat", "1": "dog"}', {}, None),
        ('{"cat": 0, "dog": 1}', {}, None),
        ('{"stable": 7}', {}, "versions 1, got 7"),
        ('{"a/b": 1}', {}, "not a path"),
        ("{stable: 1}", {}, "must be JSON"),
    ],
)
def test_labels(tmp_path, text, labels, error):
    write(tmp_path / "m/labels.json", text)
    layout = scan(tmp_path, "m/1/saved_model.pb")
    assert layout.models[0].labels == labels
    assert [error in message for message in layout.errors] == [True] * bool(error)


def test_names_stay_text_in_the_config(tmp_path):
    name = 'é" } config { name: "x\\'
    config = engine_config.server_config(
        [engine_config.model_config(name, tmp_path / name, [1], {name: 1})]
    )
    engine_config.write(tmp_path / "config", config)
    parsed = text_format.Parse(
        (tmp_path / "config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    assert [
        (model.name, dict(model.version_labels)) for model in parsed.model_config_list.config
    ] == [(name, {name: 1})]
