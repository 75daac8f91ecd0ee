"""Call an endpoint. An async one takes its request from S3, and leaves its reply there."""

import io
import logging
import time
import uuid
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws.changes import ASYNC_SECONDS
from sagemaker_tfs.tools.aws.objects import split_url
from sagemaker_tfs.tools.aws.progress import Progress
from sagemaker_tfs.tools.aws.session import AWS_ERRORS, doing, is_missing

log = logging.getLogger(__name__)
POLL_SECONDS = 1.0
MOST_ASYNC_BYTES = 1 << 30
_BUSY = ("ThrottlingException", "ModelNotReadyException", "ServiceUnavailable")


class Invoker:
    def __init__(self, session: boto3.Session, name: str, connections: int = 1) -> None:
        self._session, self._name = session, name
        # A request is never retried, since a model may have state.
        config = Config(
            read_timeout=ASYNC_SECONDS,
            retries={"total_max_attempts": 1},
            max_pool_connections=connections,
        )
        with doing(f"invoke {name}"):
            self._runtime: Any = session.client("sagemaker-runtime", config=config)

    def call(self, body: bytes, fields: dict[str, str], inputs: str | None, wait: int) -> bytes:
        """`inputs` is the S3 folder for an async request, and `wait` the seconds to wait for it."""
        with doing(f"invoke {self._name}"):
            if inputs := inputs or self._async_inputs():
                return self._call_async(body, fields, inputs, wait)
            try:
                reply = self._runtime.invoke_endpoint(EndpointName=self._name, Body=body, **fields)
            except ClientError as error:
                if "does not support this inference type" in str(error):
                    raise SetupError(
                        f"{self._name} is async, and its settings cannot be read; "
                        "name an S3 folder for the request with --async-input"
                    ) from None
                raise
            return bytes(reply["Body"].read())

    def exchange(self, body: bytes, fields: dict[str, str]) -> tuple[int, bytes, str, str]:
        """Return the container's own status, body, content type and custom attributes."""
        with doing(f"invoke {self._name}"):
            try:
                reply = self._runtime.invoke_endpoint(EndpointName=self._name, Body=body, **fields)
            except ClientError as error:
                details: Any = error.response
                code, message = (details["Error"].get(key, "") for key in ("Code", "Message"))
                if code == "ModelError":  # it has no status of its own after a timeout
                    original = details.get("OriginalMessage") or message
                    return details.get("OriginalStatusCode") or 424, original.encode(), "", ""
                if code in _BUSY:
                    return 429, message.encode(), "", ""
                raise
            content_type, attributes = (
                reply.get(k, "") for k in ("ContentType", "CustomAttributes")
            )
            return 200, reply["Body"].read(), content_type, attributes

    def _async_inputs(self) -> str | None:
        config = Config(connect_timeout=5, retries={"total_max_attempts": 1})
        sagemaker: Any = self._session.client("sagemaker", config=config)
        try:
            found = sagemaker.describe_endpoint(EndpointName=self._name)
            if "AsyncInferenceConfig" not in found:
                name = found["EndpointConfigName"]
                found = sagemaker.describe_endpoint_config(EndpointConfigName=name)
        except AWS_ERRORS:  # many callers have the right to invoke, and no other
            return None
        output = found.get("AsyncInferenceConfig", {}).get("OutputConfig", {}).get("S3OutputPath")
        return f"{output.rstrip('/')}/inputs" if output else None

    def _call_async(self, body: bytes, fields: dict[str, str], inputs: str, wait: int) -> bytes:
        if "TargetModel" in fields:
            raise SetupError("an async endpoint has one model, so it cannot take --target-model")
        if len(body) > MOST_ASYNC_BYTES:
            raise SetupError(
                f"an async request may have up to {MOST_ASYNC_BYTES:,} bytes, got {len(body):,}"
            )
        s3, url = self._session.client("s3"), f"{inputs.rstrip('/')}/{uuid.uuid4()}"
        s3.upload_fileobj(io.BytesIO(body), *split_url(url))
        try:
            queued = self._runtime.invoke_endpoint_async(
                EndpointName=self._name,
                InputLocation=url,
                InvocationTimeoutSeconds=ASYNC_SECONDS,  # the default is 900
                **fields,
            )
        except ClientError:
            _remove(s3, url)
            raise
        output, failure = queued["OutputLocation"], queued.get("FailureLocation")
        log.info("waiting for the reply at %s", output)
        deadline = time.monotonic() + wait
        progress = Progress("the request")
        while (reply := _read(s3, output)) is None:
            if failure and (reason := _read(s3, failure)) is not None:
                _remove(s3, url)
                raise SetupError(f"{self._name} failed: {reason[:2048].decode(errors='replace')}")
            if time.monotonic() > deadline:  # the request stays, since it may still be queued
                hint = (
                    "" if failure else ". The endpoint has no S3FailurePath, so it may have failed"
                )
                raise SetupError(f"no reply after {wait} s; it may yet come to {output}{hint}")
            progress.show("queued or running")
            time.sleep(POLL_SECONDS)
        _remove(s3, url)
        return reply


def _read(s3: Any, url: str) -> bytes | None:
    bucket, key = split_url(url)
    try:
        return bytes(s3.get_object(Bucket=bucket, Key=key)["Body"].read())
    except ClientError as error:
        if is_missing(error):
            return None
        raise


def _remove(s3: Any, url: str) -> None:
    bucket, key = split_url(url)
    try:
        s3.delete_object(Bucket=bucket, Key=key)
    except AWS_ERRORS as error:
        log.warning("cannot remove the request at %s: %s", url, error)
