import re
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, write

WRITER = runpy.run_path(str(ROOT / "container/write_dockerfiles.py"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("Dockerfile*")), ids=lambda path: path.name)
def test_it_is_what_make_dockerfiles_writes(path):
    assert path.read_text() == WRITER["text_of"](path.name)


def test_the_openvino_image_has_no_telemetry_and_no_tensorflow():
    pins = [(ROOT / f"requirements/{name}.txt").read_text() for name in ("image", "openvino")]
    names = set(re.findall(r"^([\w-]+)==", "".join(pins), re.MULTILINE))
    assert {"openvino", "tokenizers"} <= names
    assert not names & {"openvino-telemetry", "tensorflow", "tensorflow-cpu"}


def test_a_base_without_apt_gets_no_compilers_and_a_warning(tmp_path):
    script = (ROOT / "container/install-dependencies.sh").read_text()
    (programs := tmp_path / "bin").mkdir()
    (programs / "python3").symlink_to(sys.executable)
    (programs / "mkdir").symlink_to(shutil.which("mkdir"))
    moved = write(tmp_path / "install.sh", script.replace("/opt/", f"{tmp_path}/"))
    result = subprocess.run(
        ["/bin/sh", moved, write(tmp_path / "nothing.txt", "")],
        env={"PATH": str(programs)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    assert "no apt-get" in result.stderr and (tmp_path / "sagemaker-tfs/bin/pip").exists()


def test_the_versions_in_the_migration_page_are_the_images():
    page = (ROOT / "docs/migrating.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \| [\d.]+ \| ([\d.]+) \|$", page, re.MULTILINE)
    pins = (ROOT / "requirements/image.txt").read_text().split()
    assert rows and {f"{name}=={version}" for name, version in rows} <= set(pins)
