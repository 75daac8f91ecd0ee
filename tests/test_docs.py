"""The requests in the docs run as written, against the example."""

import argparse
import csv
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

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = ROOT / "examples/iris/model"
WITH_OWN_MODEL = ("migrating", "rollouts", "scripts", "serving-toml", "text")


def blocks(page, languages="sh|python"):
    pattern = rf"^```({languages})\n(.*?)^```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def server():
    with Server(EXAMPLE, grpc=True).ready() as server:
        yield server


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p) and p.stem not in WITH_OWN_MODEL],
    ids=lambda page: page.name,
)
def test_requests(server, page):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for language, code in blocks(page):
        code = code.replace("127.0.0.1:8080", f"127.0.0.1:{server.port}").replace(
            "127.0.0.1:8500", server.address
        )
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0 and result.stdout and '"error"' not in result.stdout, (
            code,
            result.stderr,
        )


@pytest.mark.timeout(600)  # bench starts a server for each setting
def test_the_local_steps_of_a_switch(monkeypatch):
    replay, bench = (shlex.split(code)[1:] for _, code in blocks(ROOT / "docs/migrating.md"))
    monkeypatch.chdir(ROOT)
    result = run_here(*replay)
    assert result.returncode == 0, result.stderr
    assert last_line(result.stdout) == "all agreed: 4 records"
    # Briefly, and with a budget that any machine meets.
    result = run_here(*bench, "--seconds", 0.1, "--connections", 2, "--p99-ms", 1e6)
    assert result.returncode == 0 and "batching is on by default" in result.stdout
    deploy.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args(["MODEL", "--name", "NAME", *shlex.split(last_line(result.stdout))])
    assert settings.load(settings.Variables(dict(options.env))).workers >= 1 and options.env


def test_the_script(serve, tmp_path):
    (tmp_path / "iris").symlink_to(EXAMPLE / "iris")
    write(tmp_path / "code/inference.py", blocks(ROOT / "docs/scripts.md")[0][1])
    assert serve(tmp_path).invoke({"flowers": [[5.1, 3.5, 1.4, 0.2]]}).text == "setosa"


def test_the_table(serve, tmp_path):
    options, command, reply = (b for _, b in blocks(ROOT / "docs/serving-toml.md", "toml|sh|text"))
    (tmp_path / "1").symlink_to(EXAMPLE / "iris/1")
    write(tmp_path / "serving.toml", options)
    command = command.replace("http://127.0.0.1:8080", serve(tmp_path).url)
    got = subprocess.check_output(["bash", "-ec", command], text=True, timeout=120)
    for row, expected in zip(
        *(csv.reader(text.splitlines()) for text in (got, reply)), strict=True
    ):
        assert (row[0], row[-1]) == (expected[0], expected[-1])
        assert list(map(float, row[1:-1])) == pytest.approx(list(map(float, expected[1:-1])), 1e-4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("container/*.yaml")), ids=lambda path: path.name)
def test_manifests_parse_and_use_real_settings(path):
    assert all(yaml.safe_load_all(path.read_text()))
    documented = (ROOT / "docs/settings.md").read_text()
    assert all(
        f"`{name}`" in documented
        for name in re.findall(r"SAGEMAKER_\w+[A-Z]\b(?!_)", path.read_text())
    )
