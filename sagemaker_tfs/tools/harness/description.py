"""Ask a running server for the report that `inspect` makes of a folder."""

from typing import Any
from urllib.parse import quote, urlsplit

import requests

from sagemaker_tfs.errors import SetupError, quoted, shown_url
from sagemaker_tfs.models import report


def fetch(url: str, trusts_proxies: bool = True) -> report.Report:
    """Models that are not loaded are only named, so that asking loads none."""
    url = url.rstrip("/").removesuffix("/invocations")
    parts = urlsplit(url)
    origin = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()  # with no password
    with requests.Session() as session:
        session.trust_env = trusts_proxies
        pages = [_get(session, f"{url}/inspect", after="")]
        while pages[-1]["has_more"]:
            pages.append(_get(session, f"{url}/inspect", after=pages[-1]["models"][-1]["name"]))
        listed = [model for page in pages for model in page["models"]]
        models = [
            _get(session, f"{url}/inspect/{quote(model['name'], safe='')}", origin=origin)
            for model in listed
            if model["state"] == "ready"
        ]
    for model in models:
        model["traffic"] = {int(version): weight for version, weight in model["traffic"].items()}
    return {
        "path": shown_url(url),
        "default_model": pages[0]["default_model"],
        "script": next((model["script"] for model in models if model["script"]), None),
        "models": models,
        "other_models": {m["name"]: m["state"] for m in listed if m["state"] != "ready"},
        "warnings": [warning for model in models for warning in report.refusals(model)],
        "errors": [f"the server is not ready: {pages[0]['problem']}"]
        if pages[0]["problem"]
        else [],
    }


def _get(session: requests.Session, url: str, **query: str) -> Any:
    try:
        reply = session.get(url, params=query, timeout=60)
    except requests.RequestException as error:
        raise SetupError(f"cannot reach {shown_url(url)} ({type(error).__name__})") from None
    found = reply.json() if reply.headers.get("Content-Type") == "application/json" else None
    if not (reply.ok and isinstance(found, dict) and found.keys() & {"models", "versions"}):
        raise SetupError(
            f"expected a sagemaker-tfs server's description from {shown_url(url)}, "
            f"got {reply.status_code} {quoted(reply.text)}"
        )
    return found
