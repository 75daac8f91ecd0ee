"""The steps of docs/rollouts.md run as written."""

import os
import shlex
import subprocess

from tests.support.servers import BIN, ROOT, eventually
from tests.test_docs import blocks


def test_from_capture_to_canary_to_rollback(serve, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    steps, url, checked = blocks(ROOT / "docs/rollouts.md", "sh|console|text"), "", 0

    def run(code):
        command = ["bash", "-ec", code.replace("http://127.0.0.1:8080", url)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    for (language, code), (after, expected) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if language == "console":
            url = serve(*shlex.split(code)[3:]).url
        elif after == "text":  # The server takes a moment to notice an edit.
            *edits, question = code.splitlines()
            assert not run("\n".join(edits)).returncode
            eventually(lambda: expected.strip() in run(question).stdout)  # noqa: B023
            checked += 1
        elif language == "sh":
            assert not run(code).returncode
    assert checked == 4
    assert "one-version-" not in "".join(
        p.read_text() for p in tmp_path.glob("captures/**/*.jsonl")
    )
