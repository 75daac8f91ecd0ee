"""The `requests.Response` that an output_handler gets."""

import io

import requests


def build(content: bytes, url: str) -> requests.Response:
    response = requests.Response()
    response.status_code, response.reason, response.encoding = 200, "OK", "utf-8"
    response.url = url
    response.headers["Content-Type"] = "application/json"
    response.headers["Content-Length"] = str(len(content))
    # Setting the content too saves a copy, and lets a script read both `content` and `raw`.
    response.raw, response._content = io.BytesIO(content), content
    return response
