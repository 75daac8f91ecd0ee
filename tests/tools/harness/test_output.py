"""Which traceback a command shows when the server that it started fails a request."""

import io
import time
import traceback

import pytest
import requests

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.harness import server
from sagemaker_tfs.tools.harness.output import Output
from tests.support.servers import MODELS, write

SCRIPT = """
def handler(data, context):
    raise ValueError(data.read().decode())
"""
START = "Traceback (most recent call last):\n"
FIRST = f'{START}  File "a.py", line 1, in first\nValueError: no such city\n'
SECOND = f'{START}  File "a.py", line 2, in second\nKeyError: 7\n'
HANDLED = f'{START}  File "a.py", line 3, in third\nKeyError: 0\n\nDuring handling\n\n'
BARE = f'{START}  File "a.py", line 4, in third\ninference.UnknownLabel\n'
SERVERS_LINE = "2026-01-01 10:00:00,000 INFO POST /invocations status=500\n"


def printed_group():
    try:
        raise ValueError("one")
    except ValueError as error:
        members = [error, ExceptionGroup("inner", [error])]
    try:
        raise ExceptionGroup("many", members)
    except ExceptionGroup as group:
        return "".join(traceback.format_exception(group))


GROUP = printed_group()


class Lagging:
    def __init__(self, stream):
        self.stream = stream

    def readline(self, limit):
        line = self.stream.readline(limit)
        if b"Traceback" in line:
            time.sleep(0.5)
        return line


def test_the_traceback_is_whole_when_the_reply_outruns_the_log(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(server, "Output", lambda stream, *rest: Output(Lagging(stream), *rest))
    write(tmp_path / "code/inference.py", SCRIPT)
    (tmp_path / "affine").symlink_to(MODELS / "affine")
    with pytest.raises(SetupError, match="no such city"), server.running(tmp_path, {}) as started:
        reply = requests.post(f"{started.url}/invocations", "no such city", timeout=60)
        raise SetupError(reply.json()["error"])
    shown = capsys.readouterr().err
    assert shown.startswith(START) and "in handler" in shown
    assert shown.endswith("ValueError: no such city\n")


CASES = {
    "the earlier": (FIRST + SECOND, "line 3: no such city (status 500)", FIRST),
    "the later": (SECOND + FIRST, "line 3: no such city (status 500)", FIRST),
    "neither": (FIRST + SECOND, "something else", SECOND),
    "not a handled one": (HANDLED + BARE, "line 10: UnknownLabel (status 500)", BARE),
    "before a cut one": (FIRST + START, "something else", FIRST),
    "after a cut one": (START + FIRST, "something else", FIRST),
    "interrupted": (FIRST.replace(START, START + SERVERS_LINE), "no such city", FIRST),
    "long ago": (FIRST + "printed later\n" * 2000, "no such city", FIRST),
    "a group": (FIRST + GROUP, "many (2 sub-exceptions) (status 500)", GROUP),
    "a group, then more": (GROUP + "\nprinted later\n  | more\n", "many", GROUP),
    "none": (SERVERS_LINE, "no such city", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_the_traceback_shown_is_that_of_the_cause(case, capsys):
    written, cause, shown = CASES[case]
    output = Output(io.BytesIO(written.encode()), False, False)
    output.reader.join(10)
    output.show_traceback(cause)
    assert capsys.readouterr().err == shown
