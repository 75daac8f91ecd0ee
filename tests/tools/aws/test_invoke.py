"""invoke on an async endpoint."""

import threading

import pytest

from sagemaker_tfs.tools.aws import invocations
from tests.support.servers import eventually, last_line, run_command, write
from tests.tools.aws.account import ASYNC, NEW


@pytest.fixture
def invoke(command, tmp_path):
    body = write(tmp_path / "rows.csv", "1,2\n")
    return lambda *options: command("invoke", "--endpoint", "demo", body, *options)


def requests_in(account):
    return [key for key in account.inventory()["objects"] if "inputs/" in key]


def test_the_installed_command(account, hosting, tmp_path):
    account.endpoint(config=ASYNC)
    hosting.async_reply = "output", b"3\n"
    body = write(tmp_path / "rows.csv", "1,2\n")
    result = run_command("invoke", "--endpoint", "demo", body, "--accept", "text/csv")
    assert (result.returncode, result.stdout) == (0, "3\n"), result.stderr
    ((headers, sent),) = hosting.async_requests
    assert sent == b"1,2\n" and not requests_in(account)
    names = ("Content-Type", "Accept", "InvocationTimeoutSeconds")
    assert [headers[f"X-Amzn-SageMaker-{name}"] for name in names] == ["text/csv"] * 2 + ["3600"]


def test_it_waits_for_the_reply(account, hosting, invoke):
    account.endpoint(config=ASYNC)
    hosting.async_reply = "none", b""
    message = last_line(invoke("--wait", 1).stderr)
    assert "may yet come to s3://models/out/1.out" in message and "S3FailurePath" in message
    assert len(requests_in(account)) == 1

    def answer():
        eventually(lambda: len(hosting.async_requests) == 2)
        account.s3.put_object(Bucket="models", Key="out/1.out", Body=b"late")

    threading.Thread(target=answer, daemon=True).start()
    assert invoke("--wait", 60).stdout == "late"


def test_a_failure_is_shown(account, hosting, deploy, invoke):
    deploy(*NEW, "--async-output", "s3://models/out")
    hosting.async_reply = "failure", b'{"error": "expected 4 columns"}'
    result = invoke()
    assert result.returncode == 1 and "expected 4 columns" in last_line(result.stderr)
    assert not requests_in(account)


def test_a_caller_who_cannot_read_the_endpoint(account, hosting, invoke):
    account.endpoint(config=ASYNC)
    hosting.refuse("DescribeEndpoint")
    assert "--async-input" in last_line(invoke().stderr)
    assert invoke("--async-input", "s3://models/mine/").stdout == "{}\n"
    assert "s3://models/mine/" in hosting.async_requests[0][0]["X-Amzn-SageMaker-InputLocation"]


def test_what_an_async_endpoint_cannot_take(account, hosting, invoke, monkeypatch):
    account.endpoint(config=ASYNC)
    assert "--target-model" in last_line(invoke("--target-model", "a").stderr)
    monkeypatch.setattr(invocations, "MOST_ASYNC_BYTES", 3)
    assert "up to 3 bytes, got 4" in last_line(invoke().stderr)
    assert not hosting.async_requests and not requests_in(account)
