"""The command itself: its own server, scripts, order, progress, and how it ends."""

import os
import pty
import signal
import subprocess
import termios
from contextlib import suppress

import psutil
import pytest

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.transform import scoring
from tests.support.servers import (
    COMMAND,
    MODELS,
    environment,
    eventually,
    free_port,
    is_running,
    last_line,
    run_command,
    write,
)

READING_SCRIPT = """
import json, os

def read_numbers(data, context):
    assert os.environ["SAGEMAKER_BATCH"] == "true"
    words = data.read().decode().split()
    return json.dumps({"instances": [[int(word, int(os.environ["BASE"]))] for word in words]})

globals()["input_" + "handler"] = read_numbers

def output_handler(response, context):
    return "\\n".join(str(int(row[0])) for row in response.json()["predictions"]), "text/csv"
"""
WRITING_SCRIPT = """
# There is no input_handler, so the server reads the CSV.
def output_handler(response, context):
    return "".join(f"#{row['key']}\\n" for row in response.json()["predictions"]), "text/csv"
"""


def with_script(folder, model, source):
    write(folder / "model/code/inference.py", source)
    (folder / "model" / model).symlink_to(MODELS / model)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_script_gets_the_pieces_that_a_job_would_send(tmp_path):
    with_script(tmp_path, "affine", READING_SCRIPT)
    lines = [f"{2 * i:x}" for i in range(200)]
    write(tmp_path / "in/good.csv", "\n".join(lines))
    options = ("--piece-mb", 0.0001, "--env", "BASE=16")
    result = run_command("transform", "model", "in/good.csv", "-o", "o.csv", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "o.csv").read_text() == "".join(f"{i + 3}\n" for i in range(200))
    write(tmp_path / "in/with fault.csv", "\n".join([*lines[:150], "xyz", *lines[150:]]))
    result = run_command("transform", "model", "in", "-o", "out", *options, cwd=tmp_path)
    assert last_line(result.stderr).startswith("error: in/with fault.csv: lines 139 to 164: ")
    assert "in read_numbers" in result.stderr and names(tmp_path) == ["in", "model", "o.csv"]


def test_the_header_is_repeated_for_a_script_that_only_writes(tmp_path):
    with_script(tmp_path, "customers", WRITING_SCRIPT)
    write(tmp_path / "in.csv", "id,city,age\n" + "".join(f"{i},Oslo,1\n" for i in range(50)))
    options = ("-o", "out.csv", "--piece-mb", 0.0001)
    result = run_command("transform", "model", "in.csv", *options, cwd=tmp_path)
    assert (tmp_path / "out.csv").read_text().split() == [f"#{i}" for i in range(50)], result.stderr


def test_answers_keep_their_order_when_an_early_piece_is_slow(transform, tmp_path):
    write(tmp_path / "in/a.jsonl", "0.7\n")
    for name in "bcd":
        write(tmp_path / f"in/{name}.jsonl", "0\n")
    transform("slow", "in", "-o", "out.csv", "--in-flight", 4)
    rows = (tmp_path / "out.csv").read_text().split()
    assert rows == ["file,prediction", *(f"{name}.jsonl,true" for name in "abcd")]


def test_a_failure_leaves_the_earlier_output(transform, tmp_path):
    write(tmp_path / "in.csv", "1,2,3,4\n" * 100 + "1,2,3\n")
    write(tmp_path / "out.csv", "earlier")
    result = transform("tabular", "in.csv", "-o", "out.csv")
    assert result.returncode == 1 and last_line(result.stderr).startswith("error: in.csv: line 101")
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert names(tmp_path) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_terminal_shows_progress_and_a_signal_leaves_no_server_or_output(tmp_path, number):
    write(tmp_path / "in.jsonl", "0.2\n" * 1000)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    os.set_blocking(ours, False)
    command = [COMMAND, "transform", MODELS / "slow", "in.jsonl", "-oout.jsonl", "--single-record"]
    shown = bytearray()

    def shows_progress():
        with suppress(BlockingIOError):
            shown.extend(os.read(ours, 4096))
        return b"%|" in shown and b" records" in shown

    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment(),
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # if we run under `&`
    )
    try:
        eventually(shows_progress, 120)
        family = psutil.Process(process.pid).children(True)
        process.send_signal(number)
        assert process.wait(30) == (130 if number == signal.SIGINT else -number)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    eventually(lambda: family and not any(map(is_running, family)))
    assert not (tmp_path / "out.jsonl").exists()
    assert number == signal.SIGKILL or names(tmp_path) == ["in.jsonl"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.csv -o out.csv", "expected MODEL and INPUT"),
        ("model none.csv -o out.csv", "none.csv does not exist"),
        ("model in.csv -o in.csv", "also an input"),
        ("model in.csv -o out.xlsx", "expected an output ending in"),
        ("model in.csv -o none/out.csv", "cannot write none/out.csv"),
        ("model in.csv -o s3://bucket/out", "both local or both s3://"),
        ("model in.csv -o out.csv --instances 2", "--instances needs s3://"),
        ("model in.csv -o out.csv --env SAGEMAKER_TFS_INSTANCE_COUNT=x", "INSTANCE_COUNT"),
        ("model in.csv -o out.csv", "no SavedModel"),
        ("--url 127.0.0.1:PORT in.csv -o out.csv", "cannot reach"),
        ("--url 127.0.0.1:PORT in.csv -o out.csv --content-type €", "can't encode"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(command, tmp_path, arguments, message):
    write(tmp_path / "in.csv", "1\n")
    (tmp_path / "model").mkdir()
    arguments = arguments.replace("PORT", str(free_port())).split()
    result = command(*arguments)
    assert result.returncode == 1 and message in last_line(result.stderr)
    assert names(tmp_path) == ["in.csv", "model"]


def test_an_unknown_model_blames_no_record(transform, tmp_path):
    write(tmp_path / "in.jsonl", "1\n2\n")
    message = last_line(transform("nobody", "in.jsonl", "-o", "out.jsonl").stderr)
    assert "answered 404" in message and "line" not in message


def test_an_output_folder_that_cannot_be_replaced_is_refused_at_once(tmp_path, monkeypatch):
    source = write(tmp_path / "in.csv", "1\n")
    for name in ("here", "volume"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(os.path, "ismount", lambda path: path.name == "volume")
    for output in (".", "../volume"):
        with pytest.raises(SetupError, match="name a new folder inside it"):
            scoring.plan(source, output, None, None, [])
