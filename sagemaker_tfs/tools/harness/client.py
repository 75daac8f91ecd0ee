"""Call /invocations."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import requests
from requests.adapters import HTTPAdapter

from sagemaker_tfs.errors import SetupError, shown_url
from sagemaker_tfs.formats import table as formats
from sagemaker_tfs.inference.tfs_uri import HEADER as ATTRIBUTES
from sagemaker_tfs.tools.harness.responses import Response as Response
from sagemaker_tfs.tools.harness.versions import OneVersion

_TARGET_MODEL = "X-Amzn-SageMaker-Target-Model"
_INFERENCE_ID = "X-Amzn-SageMaker-Inference-Id"
_TIMEOUT_SECONDS = 3600  # the longest that a job allows
_BUSY = (429, 503)
_PAUSES = (0.5, 2.0, 8.0)  # A Batch Transform job also tries three more times.
_ABOUT_NO_RECORD = (401, 403, 404, 405, 406, 415)


class Refused(Exception):
    """A piece got no good answer, and one of its records may be why."""


class Reply(NamedTuple):
    body: bytes
    media_type: str


def patiently(name: str, call: Callable[[], Response]) -> Response:
    """Time a call, and repeat it while the server is busy."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        start = time.perf_counter()
        response = call()._replace(seconds=time.perf_counter() - start)
        if response.status not in _BUSY:
            return response
    raise SetupError(f"{name} answered {response.status}: {response.message}")


def media_type(content_type: str) -> str:
    """Drop the parameters, and give one of our formats its usual name."""
    row = formats.for_request(content_type)[0]
    return row.media_type if row else content_type.partition(";")[0].strip().lower()


class Client:
    """One version of a model answers all the requests of a client."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        connections: int,
        is_ours: bool,
        is_direct: bool = False,
    ):
        self._url = url
        self._headers = dict(headers)
        self._one_version = OneVersion()
        if "X-Request-Id" not in headers:  # A caller's own id picks the version instead.
            self._headers[_INFERENCE_ID] = self._one_version.request_id
        self.name = "the server" if is_ours else shown_url(url)
        self._session = requests.Session()
        self._session.trust_env = not (is_ours or is_direct)  # a proxy cannot reach our loopback
        del self._session.headers["Accept"]  # SageMaker sends none unless the client does
        self._session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=connections + 1))

    def send(self, body: bytes, content_type: str, accept: str) -> Reply:
        """Return a good answer, or raise."""
        response = self.exchange(body, {"Content-Type": content_type, "Accept": accept})
        status = response.status
        if status in _ABOUT_NO_RECORD:
            raise SetupError(f"{self.name} answered {status}: {response.message}")
        if not response.ok:
            suffix = "" if status == 400 else f" (status {status})"
            raise Refused(response.message + suffix)
        return Reply(response.body, media_type(response.content_type))

    def exchange(self, body: bytes, headers: Mapping[str, str]) -> Response:
        """Return a reply of any status."""
        headers = {**self._headers, **headers}

        def send(attributes: str) -> Response:
            changed = {ATTRIBUTES: attributes} if attributes else {}
            return patiently(self.name, lambda: self._post(body, {**headers, **changed}))

        attributes, target = headers.get(ATTRIBUTES, ""), headers.get(_TARGET_MODEL, "")
        return self._one_version.exchange(attributes, target, send)

    def _post(self, body: bytes, headers: Mapping[str, str]) -> Response:
        try:
            reply = self._session.post(self._url, body, headers=headers, timeout=_TIMEOUT_SECONDS)
        except requests.ConnectionError:
            raise SetupError(f"cannot reach {self.name}; is it running?") from None
        except (requests.RequestException, UnicodeError) as error:
            cause = str(error).replace(self._url, self.name)
            raise SetupError(f"the call to {self.name} failed: {cause}") from None
        if reply.request.method != "POST":  # A redirect has dropped the body.
            final = shown_url(reply.url)
            raise SetupError(f"{self.name} redirects to {final}; name the final address")
        content_type = reply.headers.get("Content-Type", "")
        attributes = reply.headers.get(ATTRIBUTES, "")
        return Response(reply.status_code, reply.content, content_type, attributes)
