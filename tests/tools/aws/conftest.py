import logging
import signal
import sys
import threading
from subprocess import CompletedProcess

import boto3
import botocore.loaders
import botocore.session
import pytest

from sagemaker_tfs.cli.main import main
from sagemaker_tfs.tools.aws import invocations, rollout
from sagemaker_tfs.tools.aws.api import Api
from tests.support.servers import MODELS
from tests.tools.aws.account import Account
from tests.tools.aws.hosting import Hosting


@pytest.fixture(autouse=True, scope="module")
def shared_service_models():
    """Each new session would otherwise parse megabytes of JSON again."""
    with pytest.MonkeyPatch.context() as patch:
        loader = botocore.loaders.create_loader()
        patch.setattr(botocore.session, "create_loader", lambda _: loader)
        yield


@pytest.fixture
def hosting(aws, moto_url, monkeypatch):
    with Hosting(moto_url, aws.client("s3")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def account(aws, hosting):
    return Account(aws, hosting, Api(aws))


@pytest.fixture
def command(aws, hosting, monkeypatch, capfd):
    """Run a command in this process, where it need not pause between polls."""
    monkeypatch.setattr(rollout, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(invocations, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(boto3, "Session", lambda region_name: aws)  # a new one loads for a second
    logger = logging.getLogger("sagemaker_tfs")
    for name in ("handlers", "level", "propagate"):  # to have them put back
        monkeypatch.setattr(logger, name, getattr(logger, name))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sagemaker-tfs", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def deploy(command):
    def run(*options, model=MODELS / "affine", code=0):
        result = command("deploy", model, "--name", "demo", *options)
        assert result.returncode == code, result.stderr
        return result

    return run
