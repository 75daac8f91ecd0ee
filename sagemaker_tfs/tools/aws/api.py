"""Call SageMaker and its autoscaling in plain JSON.

botocore drops the fields that it does not know from replies, and refuses them in requests. AWS adds
fields every few months, and an update must not lose them, so here botocore only signs and retries.
"""

import json
import logging
from collections.abc import Iterator
from typing import Any

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import shapes
from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.session import is_missing

log = logging.getLogger(__name__)


class Api:
    def __init__(self, session: boto3.Session, attempts: int = 8) -> None:
        self.session = session
        self._config = Config(
            connect_timeout=10, retries={"mode": "standard", "total_max_attempts": attempts}
        )
        self._clients: dict[str, Any] = {}
        self._body = b""

    def client(self, service: Any) -> Any:
        """Return an ordinary client, with the same timeout and retries."""
        return self.session.client(service, config=self._config)

    def call(self, operation: str, request: Request) -> Request:
        client = self._plain_client(shapes.service_of(operation))
        self._body = json.dumps(request).encode()
        reply: Request = getattr(client, xform_name(operation))()["Plain"]
        return reply

    def find(self, operation: str, request: Request) -> Request | None:
        try:
            return self.call(operation, request)
        except ClientError as error:
            if is_missing(error):
                return None
            raise

    def each(self, operation: str, request: Request, key: str) -> Iterator[Request]:
        while True:
            page = self.call(operation, request)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            request = request | {"NextToken": page["NextToken"]}

    def _plain_client(self, service: Any) -> Any:
        if service not in self._clients:
            config = self._config.merge(Config(parameter_validation=False))
            client = self.session.client(service, config=config)
            client.meta.events.register("before-call", self._replace_body)
            client.meta.events.register("request-created", _log_retry)
            client.meta.events.register("after-call", _keep_whole_reply)
            self._clients[service] = client
        return self._clients[service]

    def _replace_body(self, params: dict[str, Any], **_: object) -> None:
        if "json" not in (sent := params["headers"].get("Content-Type", "")):
            raise SetupError(f"expected botocore to speak JSON to SageMaker, got {sent!r}")
        params["body"] = self._body


def _log_retry(request: Any, operation_name: str, **_: object) -> None:
    """botocore's retries can take a minute in all."""
    if (attempt := request.context.get("retries", {}).get("attempt", 1)) > 1:
        log.info("%s did not succeed; making attempt %d", operation_name, attempt)


def _keep_whole_reply(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    if http_response.status_code < 300:
        parsed["Plain"] = json.loads(http_response.content or "{}", object_hook=_without_nulls)


def _without_nulls(fields: Request) -> Request:
    return {name: value for name, value in fields.items() if value is not None}
