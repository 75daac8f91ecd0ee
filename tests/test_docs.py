"""The examples in the docs run as written, and print what the docs show."""

import argparse
import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from sagemaker_tfs import settings
from sagemaker_tfs.cli import deploy
from tests.support.commands import run_here
from tests.support.servers import BIN, ROOT, Server, last_line, write

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = ROOT / "examples/iris/model"
WITH_OWN_MODEL = ("rollouts", "scripts", "tables")
# Only floats may differ, so an id such as 007 must come back as it went.
FLOAT = r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)"


def blocks(page):
    """Each block's language and code, and the reply that is shown right after it, if any."""
    pattern = r"^```(\w+)\n(.*?)^```\n(?:\n```(?:text|json)\n(.*?)^```\n)?"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def examples(page):
    return [block for block in blocks(page) if block[0] in ("sh", "python")]


def agrees(printed, shown):
    """Floats may differ by rounding, a reply may be wrapped, and ... stands for anything."""
    printed, shown = (" ".join(text.split()) for text in (printed, shown))
    pattern = ".*".join(
        f"({FLOAT})".join(map(re.escape, re.split(FLOAT, part.strip())))
        for part in shown.split("...")
    )
    found = re.fullmatch(pattern, printed)
    expected = pytest.approx(list(map(float, re.findall(FLOAT, shown))), rel=1e-4, abs=1e-7)
    return bool(found) and list(map(float, found.groups())) == expected


def run(language, code, folder, server):
    """Runs an example in a folder that stands in for the clone, and gives what it printed."""
    if not (folder / "examples").exists():
        (folder / "examples").symlink_to(ROOT / "examples")
    if server:
        code = code.replace("127.0.0.1:8080", f"127.0.0.1:{server.port}")
    if "127.0.0.1:8500" in code:
        code = code.replace("127.0.0.1:8500", server.address)
    result = subprocess.run(
        ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code],
        cwd=folder,
        env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, (code, result.stderr)
    return result.stdout


def check(block, folder, server):
    language, code, shown = block
    printed = run(language, code, folder, server)
    assert agrees(printed, shown), f"{code}printed:\n{printed}\nbut the page shows:\n{shown}"


@pytest.fixture(scope="module")
def server():
    with Server(EXAMPLE, grpc=True).ready() as server:
        yield server


def test_only_rounding_and_layout_may_differ():
    shown = "007,0.25,\n1e-7 ... setosa"
    assert agrees("007,0.2500001, 1.00001e-7 and so on setosa\n", shown)
    for old, new in ("007", "7"), ("0.25", "0.26"), ("0.25", "-0.25"), ("setosa", "setosa,x"):
        assert not agrees(shown.replace(old, new), shown)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if examples(p) and p.stem not in WITH_OWN_MODEL],
    ids=lambda page: page.name,
)
def test_requests(server, page, tmp_path):
    for block in examples(page):
        check(block, tmp_path, server)


@pytest.mark.timeout(600)  # bench starts a server for each setting
def test_bench_prints_options_for_deploy(monkeypatch):
    page = (ROOT / "docs/replay-and-bench.md").read_text()
    bench = shlex.split(re.search(r"^\$ sagemaker-tfs (bench .*)", page, re.MULTILINE)[1])
    monkeypatch.chdir(ROOT)
    # Briefly, and with a budget that any machine meets.
    result = run_here(*bench, "--seconds", 0.1, "--connections", 2, "--p99-ms", 1e6)
    assert result.returncode == 0 and "batching is on by default" in result.stdout
    deploy.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args(["MODEL", "--name", "NAME", *shlex.split(last_line(result.stdout))])
    assert settings.load(settings.Variables(dict(options.env))).workers >= 1 and options.env


def test_the_script(serve, tmp_path):
    (_, script, _), *rest = examples(ROOT / "docs/scripts.md")
    write(tmp_path / "model/code/inference.py", script)
    (tmp_path / "model/iris").symlink_to(EXAMPLE / "iris")
    server = serve(tmp_path / "model")
    for block in rest:
        check(block, tmp_path, server)


def test_the_table(serve, tmp_path):
    server = None
    for block in blocks(ROOT / "docs/tables.md"):
        if block[0] == "console":
            server = serve(tmp_path / block[1].removeprefix("$ sagemaker-tfs serve ").strip())
        elif block[0] == "sh":
            check(block, tmp_path, server)
    assert (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ], path


@pytest.mark.parametrize("path", sorted(ROOT.glob("container/*.yaml")), ids=lambda path: path.name)
def test_manifests_parse_and_use_real_settings(path):
    assert all(yaml.safe_load_all(path.read_text()))
    documented = (ROOT / "docs/settings.md").read_text()
    assert all(
        f"`{name}`" in documented
        for name in re.findall(r"SAGEMAKER_\w+[A-Z]\b(?!_)", path.read_text())
    )
