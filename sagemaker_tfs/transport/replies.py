"""HTTP replies, and the one place where errors become them."""

import errno
import json
import logging
import traceback
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import falcon
import orjson

from sagemaker_tfs import errors

log = logging.getLogger(__name__)
JSON = "application/json"


@dataclass(slots=True)
class Reply:
    body: bytes | Generator[bytes, None, None]
    content_type: str = JSON
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    def write_to(self, resp: falcon.Response) -> None:
        if self.status != 200:
            resp.status = self.status
        if self.content_type != JSON:  # JSON is Falcon's default
            resp.content_type = self.content_type
        if self.headers:
            resp.set_headers(self.headers)
        if isinstance(self.body, bytes):
            resp.data = self.body
        else:
            resp.stream = self.body


def json_reply(value: Any, status: int = 200) -> Reply:
    return Reply(orjson.dumps(value), status=status)


def as_serving_error(error: Exception) -> errors.ServingError:
    if isinstance(error, errors.ServingError):
        return error
    if isinstance(error, MemoryError):
        return errors.TooLarge("there is not enough memory for this request")
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return errors.Unavailable("the server is at its limit on open files (ulimit -n); try again")
    # The log gets the frames but not the message, which could quote a payload.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s\n%s", type(error).__name__, frames)
    return errors.ServingError(f"internal error ({type(error).__name__}); see the server's log")


def error_reply(cause: Exception) -> Reply:
    error = as_serving_error(cause)
    reply = Reply(json.dumps({"error": str(error), **error.fields}).encode(), status=error.status)
    if error.status in (429, 503):
        reply.headers["Retry-After"] = "1"
    return reply
