"""Call /invocations."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import orjson
import requests
from requests.adapters import HTTPAdapter

from sagemaker_tfs.errors import SetupError, shown_url
from sagemaker_tfs.formats import table as formats

_TIMEOUT_SECONDS = 3600  # the longest that a job allows
_BUSY = (429, 503)
_PAUSES = (0.5, 2.0, 8.0)  # a job also tries three more times
_ABOUT_NO_RECORD = (401, 403, 404, 405, 406, 415)


class Refused(Exception):
    """A piece got no good answer, and one of its records may be why."""


class Reply(NamedTuple):
    body: bytes
    media_type: str


class Response(NamedTuple):
    """A reply of any status."""

    status: int
    body: bytes
    content_type: str
    seconds: float | None = None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        try:
            return str(orjson.loads(self.body)["error"])
        except (ValueError, LookupError, TypeError):
            return self.body[:2048].decode(errors="replace")


def patiently(name: str, call: Callable[[], tuple[int, bytes, str]]) -> Response:
    """Time a call, and repeat it while the server is busy."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        start = time.perf_counter()
        response = Response(*call(), time.perf_counter() - start)
        if response.status not in _BUSY:
            return response
    raise SetupError(f"{name} answered {response.status}: {response.message}")


def media_type(content_type: str) -> str:
    """Drop the parameters, and give one of our formats its usual name."""
    row = formats.for_request(content_type)[0]
    return row.media_type if row else content_type.partition(";")[0].strip().lower()


class Client:
    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        connections: int,
        is_ours: bool,
        is_direct: bool = False,
    ):
        self._url = url
        self.name = "the server" if is_ours else shown_url(url)
        self._session = requests.Session()
        self._session.trust_env = not (is_ours or is_direct)  # a proxy cannot reach our loopback
        del self._session.headers["Accept"]  # SageMaker sends none unless the client does
        self._session.headers.update({**headers, "Accept-Encoding": "identity"})
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=connections + 1))

    def send(self, body: bytes, content_type: str, accept: str) -> Reply:
        """Return a good answer, or raise."""
        response = self.exchange(body, {"Content-Type": content_type, "Accept": accept})
        status = response.status
        if status in _ABOUT_NO_RECORD:
            raise SetupError(f"{self.name} answered {status}: {response.message}")
        if not response.ok:
            raise Refused(response.message + f" (status {status})" * (status != 400))
        return Reply(response.body, media_type(response.content_type))

    def exchange(self, body: bytes, headers: Mapping[str, str]) -> Response:
        return patiently(self.name, lambda: self._post(body, headers))

    def _post(self, body: bytes, headers: Mapping[str, str]) -> tuple[int, bytes, str]:
        try:
            reply = self._session.post(self._url, body, headers=headers, timeout=_TIMEOUT_SECONDS)
        except requests.ConnectionError:
            raise SetupError(f"cannot reach {self.name}; is it running?") from None
        except (requests.RequestException, UnicodeError) as error:
            cause = str(error).replace(self._url, self.name)
            raise SetupError(f"the call to {self.name} failed: {cause}") from None
        if reply.request.method != "POST":  # the body was dropped, so this answers something else
            final = shown_url(reply.url)
            raise SetupError(f"{self.name} redirects to {final}; name the final address")
        return reply.status_code, reply.content, reply.headers.get("Content-Type", "")
