"""Find one model under a folder by its name, without looking at the others.

A name is a path from the top, with no suffix: `iris` is `iris/`, `iris.tar.gz` or `iris.keras`.
"""

import os
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path, PurePosixPath

from sagemaker_tfs.errors import NotFound, SetupError, listed, quoted
from sagemaker_tfs.models import discovery
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.models.names import is_safe_name

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")
_SUFFIXES = (*ARCHIVE_SUFFIXES, *discovery.KERAS_SUFFIXES, ".pb")  # the first that is there wins
_LONGEST_NAME = 1024
_Found = tuple[str, Path]


class Shelf:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))

    def check(self, name: str) -> None:
        """Raise NotFound for most unknown names, at the cost of a few system calls."""
        if not self._candidates(name):
            raise _unknown(name)

    def locate(self, name: str) -> Path:
        """A folder that holds just one model, at any depth, stands for it."""
        inside: list[_Found] = []
        for path in self._candidates(name):
            if found := list(islice(self._models_at(name, path, frozenset()), 3)):
                if found[0][0] == name:
                    return found[0][1]
                inside = found
        if inside:
            raise NotFound(
                f"{quoted(name)} is a folder of models; call one by its path, "
                f"such as {listed(name for name, _ in inside)}"
            )
        raise _unknown(name)

    def names(self) -> list[str]:
        """This reads every model's folder."""
        return sorted({name for name, _ in self._models_in(self._root, "", frozenset())})

    def _candidates(self, name: str) -> list[Path]:
        parts = name.split("/")
        if len(name) > _LONGEST_NAME or not all(map(_may_name, parts)) or parts[0] == "code":
            return []
        folder = self._root
        for part in parts[:-1]:  # a model's own parts are not models
            folder /= part
            if not os.path.isdir(folder) or not self._may_enter(folder) or _is_whole(folder):
                return []
        stem = os.path.join(folder, parts[-1])
        paths = [stem] * os.path.isdir(stem)
        paths += [stem + suffix for suffix in _SUFFIXES if os.path.isfile(stem + suffix)]
        return [path for path in map(Path, paths) if self._may_enter(path)]

    def _may_enter(self, path: Path) -> bool:
        """A link may lead neither out nor back up."""
        if not os.path.islink(path):
            return True
        root, parent, real = (Path(os.path.realpath(p)) for p in (self._root, path.parent, path))
        return real.is_relative_to(root) and not parent.is_relative_to(real)

    def _models_at(self, name: str, path: Path, seen: frozenset[str]) -> Iterator[_Found]:
        if not os.path.isdir(path):
            if _is_archive(path) or discovery.importable_kind(path):
                yield name, path
        elif _is_model(path):
            yield name, path
        elif (real := os.path.realpath(path)) not in seen:
            inside = self._models_in(path, f"{name}/", seen | {real})
            first = list(islice(inside, 2))
            if first and _has_script(path):
                yield name, path
            elif len(first) == 1 and not _is_archive(first[0][1]):
                yield name, first[0][1]
            else:
                yield from chain(first, inside)

    def _models_in(self, folder: Path, prefix: str, seen: frozenset[str]) -> Iterator[_Found]:
        children: list[tuple[str, int, str]] = []
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if os.path.isdir(entry):
                    children.append((entry.name, -1, entry.name))
                elif suffix := next(filter(entry.name.endswith, _SUFFIXES), None):
                    stem = entry.name.removesuffix(suffix)
                    children.append((stem, _SUFFIXES.index(suffix), entry.name))
        last = None
        for stem, _, child in sorted(children):
            if _may_name(stem) and stem != "code" and self._may_enter(path := folder / child):
                for found in self._models_at(prefix + stem, path, seen):
                    if found[0] != last:
                        yield found
                    last = found[0]


def versions_at(path: Path, preferred: str | None) -> list[int]:
    """Say which versions a load would find, without unpacking or importing anything."""
    if _is_archive(path):
        status = path.stat()
        return _versions_in_archive(path, preferred, (status.st_size, status.st_mtime_ns))
    if path.is_file() or not (layout := discovery.scan(path)).models:
        return [1]
    layout.check()
    models = {model.name: model for model in layout.models}
    return sorted(models[layout.default_model(preferred if preferred in models else None)].versions)


@lru_cache(maxsize=16_384)
def _versions_in_archive(path: Path, preferred: str | None, _stamp: object) -> list[int]:
    models: dict[str, list[int]] = defaultdict(list)
    try:
        with tarfile.open(path) as archive:
            for file in (PurePosixPath(member.name) for member in archive):
                if file.name == MODEL_FILE and re.fullmatch(r"[0-9]{1,18}", file.parent.name):
                    models[file.parents[1].name or "model"].append(int(file.parent.name))
    except (tarfile.TarError, EOFError, zlib.error):
        raise SetupError(f"expected {path} to be a whole .tar.gz") from None
    return sorted(models.get(preferred or "") or models[min(models)]) if models else [1]


def _may_name(part: str) -> bool:
    return is_safe_name(part) and not part.startswith(".") and part not in discovery.NEVER_SEARCHED


def _is_archive(path: Path) -> bool:
    return path.name.endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)


def _is_model(folder: Path) -> bool:
    if any(os.path.isfile(folder / name) for name in (MODEL_FILE, "model.json")):
        return True
    with suppress(OSError), os.scandir(folder) as entries:
        numbered = (
            entry.path for entry in entries if entry.name.isascii() and entry.name.isdigit()
        )
        return any(os.path.isfile(os.path.join(path, MODEL_FILE)) for path in numbered)
    return False


def _has_script(folder: Path) -> bool:
    return os.path.isdir(folder / "code")


def _is_whole(folder: Path) -> bool:
    return _has_script(folder) or _is_model(folder)


def _unknown(name: str) -> NotFound:
    return NotFound(
        f"model {quoted(name)} not found: expected a folder, a .tar.gz or a file to import "
        "of that name in the model directory"
    )
