"""The page's static files."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath

from sagemaker_tfs.errors import NotFound, quoted
from sagemaker_tfs.transport.replies import Reply

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": "Accept",
}


def reply(name: str) -> Reply:
    if (content := _contents().get(name)) is None:
        raise NotFound(f"the page has no file {quoted(name)}")
    return Reply(content, _TYPES[PurePath(name).suffix], headers=dict(_HEADERS))


@cache
def _contents() -> dict[str, bytes]:
    found = (files(__package__) / "static").iterdir()
    return {file.name: file.read_bytes() for file in found if PurePath(file.name).suffix in _TYPES}
