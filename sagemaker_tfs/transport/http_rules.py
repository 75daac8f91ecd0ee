"""What RFC 9112 asks of a request's head, beyond the syntax that llhttp checks."""

import re

from sagemaker_tfs.errors import InvalidInput, Unimplemented, from_status, quoted

# Without the comma that RFC 3986 allows, since repeated headers are joined with one.
_HOST = r"(?:\[[\w:.%~-]+\]|[\w.~%!$&'()*+;=-]+)(?::\d*)?"
_HOST_HEADER = re.compile(f"(?:{_HOST})?", re.ASCII)
_ABSOLUTE = re.compile(rf"https?://({_HOST})([/?].*)?", re.ASCII | re.IGNORECASE)


def check_version(version: str) -> None:
    if version not in ("1.1", "1.0"):
        raise from_status(505, f"expected HTTP/1.1 or HTTP/1.0, got HTTP/{version}")


def check_host(host: str | None, version: str) -> None:
    if host is None:
        if version != "1.0":
            raise InvalidInput("expected a Host header, which HTTP/1.1 requires, and got none")
    elif not _HOST_HEADER.fullmatch(host):
        raise InvalidInput(f"expected one Host header, as host or host:port, got {quoted(host)}")


def check_transfer_codings(header: str, version: str) -> None:
    if version == "1.0":
        raise InvalidInput("expected a Content-Length in HTTP/1.0, got a Transfer-Encoding")
    codings = [name for part in header.lower().split(",") if (name := part.strip(" \t"))]
    if codings[-1:] != ["chunked"] or "chunked" in codings[:-1]:
        raise InvalidInput(
            f"expected a Transfer-Encoding that ends with its only 'chunked', got {quoted(header)}"
        )
    if len(codings) > 1:
        raise Unimplemented(
            f"expected 'chunked' alone as the Transfer-Encoding, got {quoted(header)}; "
            "name a compression in Content-Encoding"
        )


def origin_form(method: str, target: str) -> tuple[str, str | None]:
    """For a target that is not a path, return its path with the query, and the host it names."""
    if method == "CONNECT":
        raise Unimplemented("CONNECT is not supported, since this server is not a proxy")
    if target == "*" and method == "OPTIONS":
        return target, None
    if not (match := _ABSOLUTE.fullmatch(target)):
        raise InvalidInput(f"expected a path or an http:// URL as the target, got {quoted(target)}")
    host, rest = match[1], match[2] or ""
    return rest if rest.startswith("/") else f"/{rest}", host
