"""The `requests.Response` that an output_handler gets.

Its constructor costs more than the rest of a request does here, mostly for the cookie jar. So
each one is a copy of the first, with new parts wherever a script could change them.
"""

import io

import requests
from requests.cookies import RequestsCookieJar
from requests.structures import CaseInsensitiveDict

_FIRST = requests.Response()
_FIRST.status_code, _FIRST.reason, _FIRST.encoding = 200, "OK", "utf-8"
_FIRST.headers["Content-Type"] = "application/json"
_FIELDS, _JAR, _HEADERS = vars(_FIRST), vars(_FIRST.cookies), vars(_FIRST.headers)["_store"]
_new = object.__new__


def build(content: bytes, url: str) -> requests.Response:
    response, cookies = _new(requests.Response), _new(RequestsCookieJar)
    headers, store = _new(CaseInsensitiveDict), _HEADERS.copy()
    store["content-length"] = "Content-Length", str(len(content))
    headers.__dict__ = {"_store": store}
    cookies.__dict__ = {**_JAR, "_cookies": {}}
    response.__dict__ = _FIELDS.copy()
    response.url, response.headers, response.cookies, response.history = url, headers, cookies, []
    response.raw, response._content = io.BytesIO(content), content
    return response
