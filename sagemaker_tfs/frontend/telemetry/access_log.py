"""One line per request on standard output. It never holds a payload or an error's text."""

import itertools
import re
import secrets
import time
from functools import lru_cache
from math import floor
from typing import Any

import gevent
import orjson

from sagemaker_tfs import logs
from sagemaker_tfs.inference.context import STAGES, RequestContext

_GATHER_SECONDS = 0.1
_PLAIN = re.compile(r"[\w./:@%+=~-]*", re.ASCII)
_TIMES = ("total_ms", *(f"{stage}_ms" for stage in STAGES))
_TEXT = "%s id=%s %s bytes=%d " + " ".join(f"{name}=%.2f" for name in _TIMES) + "\n"
_METRICS = [
    *({"Name": name, "Unit": "Milliseconds"} for name in _TIMES),
    *({"Name": name, "Unit": "Count"} for name in ("errors_4xx", "errors_5xx")),
]


class AccessLog:
    def __init__(self, form: str, endpoint: str | None = None, by_model: bool = True) -> None:
        """CloudWatch bills for each model's metrics, so `by_model` is off where there are many."""
        self._form = form
        self._endpoint = {"endpoint": endpoint} if endpoint else {}
        dimensions = [*self._endpoint, *(["model"] if by_model else []), "protocol"]
        self._directives = [
            {"Namespace": "SageMakerTFS", "Dimensions": [dimensions], "Metrics": _METRICS}
        ]
        self._pending: list[tuple[Any, ...]] = []
        self._timer = gevent.get_hub().loop.timer(_GATHER_SECONDS, _GATHER_SECONDS)
        self._prefix = secrets.token_hex(6)
        self._numbers = itertools.count(1)

    def request_id(self, given: str | None) -> str:
        if given:
            return re.sub(r"[^ -~]", lambda found: f"%{ord(found[0]):02X}", given[:128])
        return f"{self._prefix}-{next(self._numbers):x}"

    def write(
        self,
        context: RequestContext,
        method: str,
        path: str,
        protocol: str,
        status: int,
        seconds: float,
    ) -> None:
        """Lines are formatted and written together, a moment later."""
        if self._form != "off":
            if not self._pending:
                self._timer.again(self.flush)  # `start` would wait only the first time
            self._pending.append(
                (time.time(), context, method, path[:256], protocol, status, seconds)
            )

    def flush(self) -> None:
        self._timer.stop()
        entries, self._pending = self._pending, []
        if not entries:
            return
        if self._form == "text":
            text = "".join(itertools.starmap(_text_line, entries)).encode()
        else:
            text = b"".join(itertools.starmap(self._json_line, entries))
        logs.STDOUT.write(text)

    def _json_line(
        self,
        now: float,
        context: RequestContext,
        method: str,
        path: str,
        protocol: str,
        status: int,
        seconds: float,
    ) -> bytes:
        times = [value * 1000 for value in (seconds, *context.seconds)]
        record: dict[str, Any] = {
            "time": _stamp(floor(now * 1000)),
            "request_id": context.id,
            "method": method,
            "path": path,
            "status": status,
            "protocol": protocol,
            "model": context.model or "-",
            "version": context.version or "-",
            "bytes": context.body_bytes,
            **{name: round(value, 3) for name, value in zip(_TIMES, times, strict=True)},
        }
        if self._form == "emf" and protocol != "probe":
            record |= self._endpoint
            record["errors_4xx"] = int(400 <= status < 500)
            record["errors_5xx"] = int(status >= 500)
            record["_aws"] = {"Timestamp": int(now * 1000), "CloudWatchMetrics": self._directives}
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


def _text_line(
    now: float,
    context: RequestContext,
    method: str,
    path: str,
    protocol: str,
    status: int,
    seconds: float,
) -> str:
    queue, decode, model, encode = context.seconds
    return _TEXT % (
        _stamp(floor(now * 1000)),
        _word(context.id),
        _common_fields(method, path, status, protocol, context.model, context.version),
        context.body_bytes,
        seconds * 1000,
        queue * 1000,
        decode * 1000,
        model * 1000,
        encode * 1000,
    )


@lru_cache(maxsize=256)
def _common_fields(
    method: str, path: str, status: int, protocol: str, model: str, version: str
) -> str:
    return (
        f"{method} {_word(path)} status={status} protocol={protocol} "
        f"model={_word(model)} version={version or '-'}"
    )


def _word(text: str) -> str:
    """Quote a client's text if it could pass for more than one field."""
    return (text or "-") if _PLAIN.fullmatch(text) else orjson.dumps(text).decode()


@lru_cache(maxsize=1)
def _stamp(millisecond: int) -> str:
    return f"{_second(millisecond // 1000)}.{millisecond % 1000:03d}Z"


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
