"""A file with weights and no model is named as such, and never offered for import."""

import h5py
import keras
import pytest
import tf_keras

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, sniffing
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options
from tests.support.servers import copy_model, last_line, run_command, without


def net(library):
    return library.Sequential([library.Input((1,)), library.layers.Dense(1)])


@pytest.fixture(params=["tf_model.h5", "epoch-3.HDF5", "model.weights.h5", "renamed.h5"])
def weights(request, tmp_path):
    (folder := tmp_path / "model").mkdir()
    if request.param in ("tf_model.h5", "epoch-3.HDF5"):
        net(tf_keras).save_weights(written := folder / "written.h5")
    else:
        net(keras).save_weights(written := folder / "written.weights.h5")
    return written.rename(folder / request.param)


def test_inspect_says_so_without_tensorflow(weights, tmp_path):
    result = run_command("inspect", weights.parent, **without(tmp_path, "tensorflow"))
    assert result.returncode == 1 and "it holds only weights" in last_line(result.stderr)
    assert "sagemaker-tfs import" not in result.stdout + result.stderr


def test_import_says_so(weights, tmp_path):
    for source in (weights, weights.parent):
        with pytest.raises(SetupError, match="it holds only weights"):
            import_model(source, tmp_path / "out", None, Options())


def test_beside_a_model_it_is_only_a_warning(weights):
    net(keras).save(whole := weights.with_name("whole.h5"))
    assert discovery.scan(weights.parent).importable == [whole]
    whole.unlink()
    copy_model("affine", weights.with_name("affine"))
    (warning,) = discovery.scan(weights.parent).warnings
    assert "it holds only weights" in warning and "import" not in warning


def test_the_start_fails_without_an_import(launch, tmp_path):
    net(tf_keras).save_weights(tmp_path / "tf_model.h5")
    server = launch(tmp_path)
    assert "'tf_model.h5': it holds only weights" in server.failure()
    assert "importing" not in server.log


def test_a_later_hdf5_layout_is_read_too(tmp_path):
    with h5py.File(source := tmp_path / "m.h5", "w", libver="latest") as file:
        file.attrs["layer_names"] = ["dense"]
    assert sniffing.hdf5_attributes(source) == {"layer_names"}
    with pytest.raises(SetupError, match="it holds only weights"):
        import_model(source, tmp_path / "out", None, Options())


def test_a_cut_file_is_left_to_the_importer(tmp_path):
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        file.attrs["layer_names"] = ["dense"]
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        assert sniffing.hdf5_attributes(path) is None
