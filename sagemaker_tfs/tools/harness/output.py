"""Read a private server's output, and show only what helps: warnings, and a script's traceback."""

import logging
import re
import sys
import threading
from collections import deque
from typing import IO

log = logging.getLogger(__name__)
_LOGGED = re.compile(r"[\d-]+ [\d:,]+ (?P<level>[A-Z]+) (?P<text>.*)")
_TRACEBACK = "Traceback (most recent call last)"
_GROUP = "+ Exception Group Traceback"
_EDGES = ("|", "+")  # of the tree that a group is drawn as
_MOST_LINES = 1000


class Output:
    def __init__(self, stream: IO[bytes], echo: bool, warns: bool) -> None:
        self.tail: deque[str] = deque(maxlen=_MOST_LINES)
        self.shows_warnings = warns  # Warnings are shown only during the start.
        self._echo = echo
        self._tracebacks = _Tracebacks()
        self.reader = threading.Thread(target=self._pump, args=(stream,), daemon=True)
        self.reader.start()

    def _pump(self, stream: IO[bytes]) -> None:
        while data := stream.readline(65_536):
            self.tail.append(line := data.decode(errors="replace").rstrip())
            self._tracebacks.add(line)
            if self._echo:
                print(line, file=sys.stderr)
            elif self.shows_warnings and (got := _LOGGED.match(line)) and got["level"] == "WARNING":
                log.warning("%s", got["text"])

    def show_traceback(self, cause: str) -> None:
        if not self._echo and (lines := self._tracebacks.of(cause)):
            print(*lines, sep="\n", file=sys.stderr)


class _Tracebacks:
    """Keeps the latest whole ones, without the lines that other processes log in their midst."""

    def __init__(self) -> None:
        self._found: deque[list[str]] = deque(maxlen=100)
        self._open: list[str] = []

    def add(self, line: str) -> None:
        margin = line.lstrip()[:1]
        if _TRACEBACK in line and margin != "|":
            self._open = [line]
            if _GROUP in line:  # No line marks the end of a group's traceback.
                self._found.append(self._open)
        elif not self._open or _LOGGED.match(line):
            return
        elif len(self._open) > _MOST_LINES or (_GROUP in self._open[0] and margin not in _EDGES):
            self._open = []
        else:
            self._open.append(line)
            if line[:1].strip():
                self._found.append(self._open)
                self._open = []

    def of(self, cause: str) -> list[str]:
        """Other requests may have failed too, so prefer one whose whole message is the cause."""
        found = self._found.copy()
        for lines in reversed(found):
            message = re.escape(lines[-1].split(": ", 1)[-1])
            if re.search(rf"(^|: ){message}($| \(status )", cause):
                return lines
        return found[-1] if found else []
