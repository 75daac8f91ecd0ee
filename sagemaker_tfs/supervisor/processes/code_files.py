"""Under --watch, tell whether a script's folder has changed in a way that concerns the script."""

import hashlib
import logging
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.models import script_files
from sagemaker_tfs.scripts import requirements
from sagemaker_tfs.scripts.file_usage import Journal

log = logging.getLogger(__name__)
State = dict[str, object]  # by path within the folder; None for a file that is not there
_MOST_HASHED_BYTES = 16 * 1024 * 1024
_UNTRIED = object()


class CodeFiles:
    def __init__(self, code: Path, program: str | None, journal: Path) -> None:
        self._code, self._program = code, program
        self.journal = Journal(journal)
        self._digests: dict[str, tuple[object, bytes]] = {}
        self._data: set[str] = set()
        self._tried: State = {}
        self._rewritten: set[str] = set()  # Each load rewrites these, unseen by the journal.
        self._changed_during_load: set[str] = set()
        self.mark_tried()

    def find_script(self) -> Path | None:
        with suppress(OSError):  # a folder that cannot be read must not end the server
            return script_files.find(self._code, self._program)
        return None

    def mark_tried(self) -> None:
        """Call this before a load, so that an edit during the load is not missed."""
        self._tried = self._scan()

    def mark_untried(self, names: Iterable[str]) -> None:
        """Count these files as changed, even if a later edit is undone. Their load was dropped."""
        self._tried |= dict.fromkeys(names, _UNTRIED)

    def held_during_load(self) -> bool:
        """Say whether the files stayed the same during the load that has just ended.

        A file that changes during two loads in a row is written by the load itself, through another
        program or a C library. Reloading for it would never end, so it is ignored from then on.
        Source files are exempt, since a person may save them that often.
        """
        changed = set(self.changes())
        if again := changed & self._changed_during_load:
            again -= {name for name in self._sources() if not name.endswith(".so")}
            for name in sorted(name for name in again if not name.endswith(".py")):
                log.warning("ignoring %s from now on: it changes whenever the script loads", name)
                self._rewritten.add(name)
        self._changed_during_load = changed
        return not changed - self._rewritten

    def changes(self) -> State:
        """Return what differs from when a load was last tried."""
        now, tried = self._scan(), self._tried
        names = (now.keys() | tried.keys()) - self._own_files()
        return {name: now.get(name) for name in names if now.get(name) != tried.get(name)}

    def _own_files(self) -> set[str]:
        return (self.journal.written | self._rewritten) - {script_files.SCRIPT_NAME, self._program}

    def _scan(self) -> State:
        self.journal.catch_up()
        own, sources = self._own_files(), set(self._sources())
        data = {name for name in self.journal.read - own if "__pycache__" not in name}
        state = {name: self._stamp(name) for name in (sources - own) | data}
        # A data file that the script has just read for the first time is not a change.
        first_read = data - self._data - sources - self._tried.keys()
        self._data = data
        self._tried = self._tried | {name: state[name] for name in first_read}
        return state

    def _sources(self) -> Iterator[str]:
        """Editors' swap, lock and backup files are hidden, or have another suffix."""
        for folder, folders, files in os.walk(self._code):
            folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
            within = os.path.relpath(folder, self._code) + "/"
            for name in files:
                if name[0] != "." and name.endswith((".py", ".so")):
                    yield within.removeprefix("./") + name
        with suppress(OSError):
            if listing := requirements.find(self._code / script_files.SCRIPT_NAME):
                yield from (os.path.relpath(p, self._code) for p in requirements.files(listing))

    def _stamp(self, name: str) -> object:
        """Go by content, since a program that the script runs may rewrite a file at each load."""
        path = os.path.join(self._code, name)
        with suppress(OSError):
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                return None
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            is_script = name in (script_files.SCRIPT_NAME, self._program)  # `touch` must reload it.
            if is_script or status.st_size > _MOST_HASHED_BYTES:
                return stamp
            if (known := self._digests.get(name)) is None or known[0] != stamp:
                digest = hashlib.sha256(Path(path).read_bytes()).digest()
                known = self._digests[name] = stamp, digest
            return known[1]
        return None
