"""One line per request on standard output. It never holds a payload or an error's text."""

import itertools
import os
import re
import secrets
import select
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

import gevent
import orjson

from sagemaker_tfs.backend.interface import STAGES, Trace

_FLUSH_SECONDS = 0.02
_PLAIN = re.compile(r"[\w./:@%+=~-]*", re.ASCII)
_TIMES = ("total_ms", *(f"{stage}_ms" for stage in STAGES))
_TEXT = "%s id=%s %s %s status=%d protocol=%s model=%s version=%s bytes=%d " + " ".join(
    f"{name}=%.2f" for name in _TIMES
)
_EMBEDDED_METRICS = [
    {
        "Namespace": "SageMakerTFS",
        "Dimensions": [["model", "protocol"]],
        "Metrics": [
            *({"Name": name, "Unit": "Milliseconds"} for name in _TIMES),
            *({"Name": name, "Unit": "Count"} for name in ("errors_4xx", "errors_5xx")),
        ],
    }
]


class AccessLog:
    def __init__(self, form: str) -> None:
        self._form = form
        self._pending = bytearray()
        self._timer = gevent.get_hub().loop.timer(_FLUSH_SECONDS)
        self._prefix = secrets.token_hex(6)
        self._numbers = itertools.count(1)

    def request_id(self, given: str | None) -> str:
        if given:
            return re.sub(r"[^ -~]", "?", given[:128])
        return f"{self._prefix}-{next(self._numbers):x}"

    def write(
        self,
        trace: Trace,
        request_id: str,
        method: str,
        path: str,
        protocol: str,
        status: int,
        seconds: float,
    ) -> None:
        if self._form == "off":
            return
        now, path = time.time(), path[:256]
        stamp = f"{_second(int(now))}.{int(now % 1 * 1000):03d}Z"
        times = [value * 1000 for value in (seconds, *trace.seconds)]
        if self._form == "text":
            who = stamp, _word(request_id), method, _common_word(path), status, protocol
            what = _common_word(trace.model), trace.version or "-", trace.body_bytes
            line = (_TEXT % (*who, *what, *times)).encode()
        else:
            record: dict[str, Any] = {
                "time": stamp,
                "request_id": request_id,
                "method": method,
                "path": path,
                "status": status,
                "protocol": protocol,
                "model": trace.model or "-",
                "version": trace.version or "-",
                "bytes": trace.body_bytes,
                **{name: round(value, 3) for name, value in zip(_TIMES, times, strict=True)},
            }
            if self._form == "emf" and protocol != "probe":
                record["errors_4xx"], record["errors_5xx"] = (
                    int(400 <= status < 500),
                    int(status >= 500),
                )
                record["_aws"] = {
                    "Timestamp": int(now * 1000),
                    "CloudWatchMetrics": _EMBEDDED_METRICS,
                }
            line = orjson.dumps(record)
        # A pipe keeps only writes up to this size whole when several workers share it.
        if len(self._pending) + len(line) >= select.PIPE_BUF:
            self.flush()
        self._pending += line + b"\n"
        if not self._timer.active:
            self._timer.start(self.flush)

    def flush(self) -> None:
        self._timer.stop()
        with suppress(OSError):  # a closed log must not fail requests
            os.write(1, self._pending)
        self._pending.clear()


def _word(text: str) -> str:
    """Quote a client's text if it could pass for more than one field."""
    return (text or "-") if _PLAIN.fullmatch(text) else orjson.dumps(text).decode()


_common_word = lru_cache(maxsize=256)(_word)


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
