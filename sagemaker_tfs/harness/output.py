"""Read a private server's output, and show only what helps: warnings, and a script's traceback."""

import logging
import re
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO

log = logging.getLogger(__name__)
_LOGGED = re.compile(r"[\d-]+ [\d:,]+ (?P<level>[A-Z]+) (?P<text>.*)")
_TRACEBACK = "Traceback (most recent call last)"


class Output:
    def __init__(self, stream: IO[bytes], echo: bool, warns: bool) -> None:
        self.tail: deque[str] = deque(maxlen=1000)
        self.shows_warnings = warns  # until it has started
        self._echo = echo
        self.reader = threading.Thread(target=self._pump, args=(stream,), daemon=True)
        self.reader.start()

    def _pump(self, stream: IO[bytes]) -> None:
        while data := stream.readline(65_536):
            self.tail.append(line := data.decode(errors="replace").rstrip())
            if self._echo:
                print(line, file=sys.stderr)
            elif self.shows_warnings and (got := _LOGGED.match(line)) and got["level"] == "WARNING":
                log.warning("%s", got["text"])

    def show_traceback(self, cause: str) -> None:
        """Other requests may have failed too, so prefer the one whose message `cause` quotes."""
        found = list(_tracebacks(self.tail.copy()))
        quoted = [lines for lines in found if lines[-1].split(": ", 1)[-1] in cause]
        if found and not self._echo:
            print(*(quoted or found)[-1], sep="\n", file=sys.stderr)


def _tracebacks(output: Iterable[str]) -> Iterator[list[str]]:
    """Yield the whole ones, without the lines that other processes logged in their midst."""
    lines: list[str] = []
    for line in output:
        if _TRACEBACK in line:
            lines = [line]
        elif lines and not _LOGGED.match(line):
            lines.append(line)
            if line[:1].strip():
                yield lines
                lines = []
