import os
import signal
import sys
from contextlib import ExitStack

import boto3
import pytest
import requests
from hypothesis import HealthCheck, settings

from tests.support.servers import Process, Server, free_port

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# No test may find real credentials, or ask a metadata service for some.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
}
# A background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def launch():
    """Start servers that stop when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture
def serve(launch):
    return lambda *arguments, **options: launch(*arguments, **options).ready()


@pytest.fixture(scope="session")
def moto_url():
    port = free_port()
    with Process([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], {}) as moto:
        url = f"http://127.0.0.1:{port}"
        moto.wait_for(lambda: requests.get(f"{url}/moto-api/", timeout=10).ok)
        yield url


@pytest.fixture
def aws(moto_url, monkeypatch):
    """An empty account with one bucket, which commands started by the test also see."""
    requests.post(f"{moto_url}/moto-api/reset", timeout=30)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    session = boto3.Session()
    session.client("s3").create_bucket(Bucket="models")
    return session
