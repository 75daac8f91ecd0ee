"""Write invocations to a folder in SageMaker Data Capture's format, from a thread."""

import base64
import fcntl
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from sagemaker_tfs.settings import MEGABYTE, Capturing

log = logging.getLogger(__name__)
_MOST_WAITING_BYTES = 32 * MEGABYTE
_RECORD_BYTES = 1024  # beside its bodies
_GATHER_SECONDS = 0.2
_TEXT_ENCODINGS = {"text/csv": "CSV", "application/json": "JSON"}


class Exchange(NamedTuple):
    request_id: str
    attributes: str
    request: bytes
    request_type: str
    reply: bytes
    reply_type: str
    time: float

    @property
    def size(self) -> int:
        return len(self.request) + len(self.reply) + len(self.attributes) + _RECORD_BYTES


class Capture:
    def __init__(self, settings: Capturing, count: Callable[[str, int], None]) -> None:
        self._settings = settings
        self._count = count  # of records, as "written" or "dropped"
        self._name = f"{secrets.token_hex(8)}.jsonl"
        self._changed = threading.Condition()
        self._waiting: list[Exchange] = []
        self._waiting_bytes = 0  # with those that are being written
        self._causes: set[object] = set()
        threading.Thread(target=self._run, daemon=True).start()

    def is_chosen(self) -> bool:
        return random.random() * 100 < self._settings.percent

    def add(self, exchange: Exchange) -> None:
        with self._changed:
            if self._waiting_bytes + exchange.size > _MOST_WAITING_BYTES:
                self._count("dropped", 1)
                return
            self._waiting.append(exchange)
            self._waiting_bytes += exchange.size
            self._changed.notify_all()

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting_bytes, 1)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                exchanges, self._waiting = self._waiting, []
            written = 0
            try:
                written = self._write([_line(exchange) for exchange in exchanges])
            except OSError as error:
                self._warn(error.strerror)
            with self._changed:
                self._count("written", written)
                self._count("dropped", len(exchanges) - written)
                self._waiting_bytes -= sum(exchange.size for exchange in exchanges)
                self._changed.notify_all()
            del exchanges

    def _write(self, lines: list[bytes]) -> int:
        """Return how many of the lines had room."""
        (folder := self._settings.folder).mkdir(0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            # The workers share the limit, and the user may take files away at any time.
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            room = self._settings.max_bytes - _size(folder)
            fitting = [line for line in lines if (room := room - len(line)) >= 0]
            if len(fitting) < len(lines):
                self._warn("it has reached SAGEMAKER_TFS_CAPTURE_MAX_MB")
            if fitting:
                for part in datetime.now(UTC).strftime("%Y %m %d %H").split():
                    (folder := folder / part).mkdir(0o700, exist_ok=True)
                _append(folder / self._name, b"".join(fitting))
        return len(fitting)

    def _warn(self, cause: object) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            log.warning("captures for %s are being dropped: %s", self._settings.folder, cause)


def _size(folder: Path) -> int:
    total = 0
    for path in folder.glob("*/*/*/*/*.jsonl"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def _append(path: Path, data: bytes) -> None:
    """A full disk must not leave half a record, which `replay` would refuse."""
    with open(path, "ab", buffering=0, opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size) if size else path.unlink()
            raise


def _line(exchange: Exchange) -> bytes:
    when = datetime.fromtimestamp(exchange.time, UTC)
    metadata: dict[str, object] = {
        "eventId": secrets.token_hex(16),
        "inferenceId": exchange.request_id,
        "inferenceTime": when.strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    if exchange.attributes:
        metadata["customAttributes"] = [exchange.attributes]
    data = {
        "endpointInput": _payload("INPUT", exchange.request, exchange.request_type),
        "endpointOutput": _payload("OUTPUT", exchange.reply, exchange.reply_type),
    }
    record = {"captureData": data, "eventMetadata": metadata, "eventVersion": "0"}
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


def _payload(mode: str, body: bytes, content_type: str) -> dict[str, str]:
    head = {"observedContentType": content_type, "mode": mode}
    if encoding := _TEXT_ENCODINGS.get(content_type.partition(";")[0].strip().lower()):
        with suppress(UnicodeDecodeError):
            return head | {"data": body.decode(), "encoding": encoding}
    return head | {"data": base64.b64encode(body).decode(), "encoding": "BASE64"}
