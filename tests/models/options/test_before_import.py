import zipfile

import pytest

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, report
from sagemaker_tfs.tools.aws import packaging
from tests.support.servers import write


@pytest.mark.parametrize("given", ["", "net.keras"], ids=["folder", "file"])
@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("[image]\nsize = 8", []),
        ("[image", ["not valid TOML"]),
        ("[image]\nsizes = 8", ["'sizes'"]),
    ],
)
def test_options_beside_a_keras_file(tmp_path, given, text, problems):
    zipfile.ZipFile(tmp_path / "net.keras", "w").close()
    write(tmp_path / "serving.toml", text)
    layout = discovery.scan_path(tmp_path / given, tmp_path, 0)
    found = report.describe(layout, tmp_path / given, settings.load(settings.Variables({})))
    assert "'serving.toml' cannot be checked until" in found["warnings"][0]
    assert all(part in error for part, error in zip(problems, found["errors"][1:], strict=True))
    with pytest.raises(SetupError, match="no SavedModel"):
        packaging.check(layout)
