import sys

import pytest

from sagemaker_tfs.models import script_syntax
from tests.support.commands import run_here
from tests.support.servers import MODELS, ROOT, last_line, write

BROKEN = 'import json\nprint(f"{json}", f"{json.loads}!")\ndef f(rows: list[int])\n    pass\n'


@pytest.mark.parametrize(
    "source, line",
    [(BROKEN, 3), ("print 'x'", 1), ("if x:\npass", 2), ("x = 1\nreturn x", 2), ("x = (\n", 1)],
)
def test_errors(tmp_path, source, line):
    (error,), warnings = script_syntax.check(write(tmp_path / "inference.py", source))
    assert error.startswith(f"code/inference.py, line {line}: ") and not warnings


@pytest.mark.parametrize(
    "source",
    [
        "type Rows = list[int]",
        "def first[T](rows: list[T]) -> T: ...",
        "class Box[T]: ...",
        'x = f"{row["a"]}"',
        'x = [\n  1,\n  f"{row["("]}",\n  2,\n]',
        "x = f'{\"\\n\".join(rows)}'",
        'x = f"{\n  1\n}"',
        'x = f"""\n{1 # one\n}\n"""',
    ],
)
def test_the_images_newer_syntax_is_no_error(tmp_path, source):
    errors, warnings = script_syntax.check(write(tmp_path / "inference.py", source))
    assert not errors
    assert ["the image's 3.12 may accept it" in w for w in warnings] == [True] * (
        sys.version_info < (3, 12)
    )


def test_files_as_editors_save_them(tmp_path):
    script = tmp_path / "inference.py"
    for source in (b"\xef\xbb\xbfx = '\\d'\r\n", b"# coding: latin-1\nx = '\xe9'"):
        script.write_bytes(source)
        assert script_syntax.check(script) == ([], [])
    script.write_text("x = 1", "utf-16")
    assert script_syntax.check(script).errors


def test_the_version_is_the_images():
    assert "python:{}.{}-".format(*script_syntax.IMAGE_PYTHON) in (ROOT / "Dockerfile").read_text()


def test_the_commands(tmp_path):
    model, archive = tmp_path / "model", tmp_path / "model.tar.gz"
    write(model / "code/inference.py", BROKEN)
    (model / "affine").symlink_to(MODELS / "affine")
    for command in (("inspect", model), ("package", model, "-o", archive)):
        result = run_here(*command)
        assert result.returncode == 1 and not archive.exists()
        assert (
            last_line(result.stderr)
            == "error: code/inference.py, line 3: SyntaxError: expected ':'"
        )
    code = write(tmp_path / "other/inference.py", "raise SystemExit('never run')").parent
    write(code / "train.py", BROKEN)
    assert run_here("package", model, "-o", archive, "--code", code).returncode == 0
    result = run_here("inspect", archive)
    assert result.returncode == 0 and "warning: code/train.py, line 3" in result.stdout
