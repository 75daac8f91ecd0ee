"""Under --watch, a journal of the files in code/ that a script reads, and of those it writes.

A change to the first kind must reload the script. A change to the second must not.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_READ, _WRITTEN = b"r", b"w"


def record(code: Path, journal: Path) -> None:
    """Call this in the script's process. It sees only what is opened through Python."""
    inside = os.fsencode(code) + b"/"
    spellings = inside, os.fsencode(code.resolve()) + b"/"
    descriptor = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    seen: set[bytes] = set()

    def note(kind: bytes, file: Any) -> None:
        with suppress(TypeError, ValueError, OSError):  # such as a descriptor in place of a path
            path = os.path.abspath(os.fsencode(file))
            for prefix in spellings:
                if path.startswith(prefix) and (entry := kind + path[len(prefix) :]) not in seen:
                    seen.add(entry)
                    os.write(descriptor, entry + b"\0")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            note(_WRITTEN if arguments[2] & (os.O_WRONLY | os.O_RDWR) else _READ, arguments[0])
        elif event == "os.rename":
            note(_WRITTEN, arguments[1])
        elif event == "os.remove":
            note(_WRITTEN, arguments[0])

    sys.addaudithook(hook)


class Journal:
    """The supervisor's side. Its paths are relative to code/."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.read: set[str] = set()
        self.written: set[str] = set()
        self._position = 0

    def catch_up(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._position)
            for entry in file.read().split(b"\0")[:-1]:
                self._position += len(entry) + 1
                (self.read if entry[:1] == _READ else self.written).add(os.fsdecode(entry[1:]))
