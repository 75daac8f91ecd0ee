import pytest

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.state.table import ModelTable


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            "a=b==, tfs-model-name=m ,tfs-model-version=007",
            {"model_name": "m", "model_version": "007"},
        ),
        ("tfs-method=regress,tfs-method=classify,tfs-other=1", {"method": "classify"}),
        ("not-tfs-model-name=m,note=tfs-method=x,tfs-model-label=", {}),
    ],
)
def test_attributes(header, expected):
    assert tfs_uri.parse(header) == tfs_uri.Attributes(**expected)


@pytest.mark.parametrize(
    "header",
    [
        "tfs-model-name=..",
        "tfs-model-name=a/versions/1",
        "tfs-model-label=../x",
        "tfs-model-version=1/metadata",
        "tfs-model-version=²",
        "tfs-model-version=99999999999999999999",
        "tfs-model-version=1,tfs-model-label=a",
        "tfs-method=predict?x",
        "tfs-image-scale=half",
    ],
)
def test_bad_attributes(header):
    with pytest.raises(InvalidInput):
        tfs_uri.from_attributes(tfs_uri.parse(header), None, ModelTable())


@pytest.mark.parametrize(
    ("name", "header", "path"),
    [
        ("iris", "", "iris:predict"),
        ("iris", "tfs-model-version=2,tfs-method=classify", "iris/versions/2:classify"),
        ("a b?", "tfs-model-label=x#y", "a%20b%3F/labels/x%23y:predict"),
    ],
)
def test_uris(name, header, path):
    uri = tfs_uri.from_attributes(tfs_uri.parse(header), name, ModelTable())
    assert uri.url(8501) == f"http://localhost:8501/v1/models/{path}"
    assert tfs_uri.from_path(tfs_uri.PATH.fullmatch(uri.path)) == uri
    assert tfs_uri.from_spec(uri.model.to_spec(), uri.method) == uri
