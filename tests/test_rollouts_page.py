"""The steps of docs/rollouts.md run as written."""

import shlex

from tests.support.servers import ROOT, eventually
from tests.test_docs import agrees, blocks, run


def test_from_capture_to_canary_to_rollback(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server, checked = None, 0
    for language, code, shown in blocks(ROOT / "docs/rollouts.md"):
        if language == "console":
            server = serve(*shlex.split(code)[3:])
        elif shown:  # The server takes a moment to notice an edit, and the question may fail.
            *edits, question = code.splitlines()
            run("sh", "\n".join(edits), tmp_path, server)
            eventually(lambda: agrees(run("sh", f"{question} || true", tmp_path, server), shown))  # noqa: B023
            checked += 1
        else:
            run("sh", code, tmp_path, server)
    assert checked == 4
    assert "one-version-" not in "".join(
        p.read_text() for p in tmp_path.glob("captures/**/*.jsonl")
    )
