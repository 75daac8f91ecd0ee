"""The log format shared by every process, and output that a stalled reader cannot hold up."""

import atexit
import io
import logging
import os
import select
import sys
import threading
from collections import deque
from contextlib import suppress

log = logging.getLogger(__name__)
_MOST_WAITING_BYTES = 4 * 1024 * 1024
_DRAIN_SECONDS = 0.25


class Outlet:
    """Writes lines from a thread, and drops those that find its buffer full.

    The descriptor cannot be made non-blocking, since every process that shares it would be too.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.dropped_lines = self._reported_lines = self._waiting_bytes = 0
        self._waiting: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._has_thread = self._is_writing = False

    def write(self, lines: bytes) -> None:
        with self._changed:
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                self.dropped_lines += lines.count(b"\n")
                return
            self._waiting.append(lines)
            self._waiting_bytes += len(lines)
            self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._run, daemon=True).start()

    def drain(self, seconds: float = _DRAIN_SECONDS) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting and not self._is_writing, seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                text, self._is_writing = b"".join(self._waiting), True
                self._waiting.clear()
            with suppress(OSError):  # a closed log must not fail anything
                self._write_out(text)
            with self._changed:
                self._waiting_bytes -= len(text)
            dropped = self.dropped_lines - self._reported_lines
            if dropped and self._waiting_bytes < _MOST_WAITING_BYTES / 2:  # the warning needs room
                self._reported_lines += dropped
                log.warning("%d lines were dropped, since %s was not read", dropped, self._name)

    def _write_out(self, text: bytes) -> None:
        # A pipe keeps only small writes whole when several processes share it. Each write waits
        # for the GIL afterwards, so a file gets everything at once.
        piece = len(text) if os.path.isfile(self._descriptor) else select.PIPE_BUF
        start = 0
        while start < len(text):
            end = text.rfind(b"\n", start, start + piece) + 1
            end = end or text.find(b"\n", start) + 1 or len(text)
            try:
                start += os.write(self._descriptor, text[start:end])
            except BlockingIOError:  # whoever started us made it non-blocking
                select.select([], [self._descriptor], [])


STDOUT = Outlet(1, "standard output")
STDERR = Outlet(2, "standard error")


class _StandardError(io.TextIOBase):
    def write(self, text: str) -> int:
        STDERR.write(text.encode(errors="backslashreplace"))
        return len(text)

    def fileno(self) -> int:
        return 2


def configure(level: int, never_block: bool = False) -> None:
    """A server sets `never_block`, since losing lines is better than not serving."""
    if never_block:
        sys.stderr = _StandardError()
        atexit.register(drain)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("sagemaker_tfs")
    logger.handlers = [handler]
    logger.setLevel(level)
    logger.propagate = False


def drain() -> None:
    """Give the lines that still wait a moment to leave. Call it before `os._exit`."""
    STDOUT.drain()
    STDERR.drain()


def one_line(text: object) -> str:
    """Flatten a cause, so that it is the whole of the last line."""
    return " ".join(str(text).split())
