"""Find one model under a folder by its name, without looking at the others.

A name is a path from the top, with no suffix: `iris` is `iris/`, `iris.tar.gz` or `iris.keras`. The
folders that exporters add are left off its end, so it is also `iris/export/Servo/`. A model has
one name, which does not change when its neighbours come and go.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath

from sagemaker_tfs.errors import NotFound, SetupError, listed, quoted
from sagemaker_tfs.models import archives, discovery, misplaced
from sagemaker_tfs.models.discovery import MODEL_FILE, Layout, Model
from sagemaker_tfs.models.names import is_safe_name

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")
_SUFFIXES = (*ARCHIVE_SUFFIXES, *discovery.KERAS_SUFFIXES, ".pb")  # in order of preference
_WRAPPERS = ("model", "export", "Servo", "saved_model")  # in order of preference
_LONGEST_NAME = 1024


class ModelRepository:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))

    def check(self, name: str) -> None:
        """Raise NotFound for most unknown names, at the cost of a few system calls."""
        if not self._candidates(name):
            raise _unknown(name)

    def locate(self, name: str) -> Path:
        paths = self._candidates(name)
        folders = (self._root / parent for parent in PurePosixPath(name).parents[:-1])
        if not paths or any(map(_is_whole, folders)):  # A model's parts are not models.
            raise _unknown(name)
        for path in paths:
            if found := self._model_at(path, frozenset()):
                return found
        if inside := list(islice(self._names_in(paths[0]), 3)):
            raise NotFound(
                f"{quoted(name)} is a folder of models; call one by its path, "
                f"such as {listed(inside)}"
            )
        raise _unknown(name)

    def names(self) -> list[str]:
        """List the models. This is slow, since it reads every model's folder."""
        return sorted(set(self._names_in(self._root)))

    def _candidates(self, name: str) -> list[Path]:
        parts = name.split("/")
        if len(name) > _LONGEST_NAME or not all(map(_may_name, parts)) or parts[0] == "code":
            return []
        if len(parts) > 1 and parts[-1] in _WRAPPERS:
            return []
        folder = self._root
        for part in parts[:-1]:
            folder /= part
            if not os.path.isdir(folder) or not self._may_enter(folder):
                return []
        return self._spellings(folder, parts[-1])

    def _spellings(self, folder: Path, stem: str) -> list[Path]:
        base = os.path.join(folder, stem)
        paths = [base] if os.path.isdir(base) else []
        paths += [base + suffix for suffix in _SUFFIXES if os.path.isfile(base + suffix)]
        return [path for path in map(Path, paths) if self._may_enter(path)]

    def _may_enter(self, path: Path) -> bool:
        """Refuse a link that leads out of the root, or to one of its own ancestors."""
        if not os.path.islink(path):
            return True
        root, parent, real = (Path(os.path.realpath(p)) for p in (self._root, path.parent, path))
        return real.is_relative_to(root) and not parent.is_relative_to(real)

    def _model_at(self, path: Path, seen: frozenset[str]) -> Path | None:
        if not os.path.isdir(path):
            return path if _is_archive(path) or discovery.importable_kind(path) else None
        if _is_whole(path):
            return path
        if (real := os.path.realpath(path)) in seen:
            return None
        wrapped = (inner for wrapper in _WRAPPERS for inner in self._spellings(path, wrapper))
        return next(filter(None, (self._model_at(inner, seen | {real}) for inner in wrapped)), None)

    def _names_in(self, top: Path) -> Iterator[str]:
        for folder, subfolders, files in discovery.walk(top):
            prefix = "".join(f"{part}/" for part in folder.relative_to(self._root).parts)
            stems = {path: path.name for path in subfolders}
            for path in files:
                if suffix := next(filter(path.name.endswith, _SUFFIXES), None):
                    stems[path] = path.name.removesuffix(suffix)
            subfolders.clear()
            for path, stem in stems.items():
                if not _may_name(stem) or stem == "code" or not self._may_enter(path):
                    continue
                found = self._model_at(path, frozenset())
                if found and not (prefix and stem in _WRAPPERS):
                    yield prefix + stem
                if found != path:
                    subfolders.append(path)


def main_model(folders: Collection[PurePath]) -> PurePath:
    """Choose among the models in one folder or archive, given their paths from its top."""
    unwrapped = [folder for folder in folders if set(folder.parts) <= set(_WRAPPERS)]
    if unwrapped or len(folders) == 1:
        return min(unwrapped or folders, key=lambda folder: (len(folder.parts), folder))
    raise SetupError(
        f"expected one model, or one at the top or in model/, got {listed(map(str, folders))}"
    )


def main_model_of(layout: Layout) -> Model:
    by_folder: dict[PurePath, Model] = {
        PurePath(model.name) if model.imported_from else model.path.relative_to(layout.root): model
        for model in layout.models
    }
    return by_folder[main_model(by_folder)]


def check_no_options_in(folders: Iterable[Path], model_folders: Collection[Path] = ()) -> None:
    """Refuse a serving.toml in the folders above a model, unless another model reads it there."""
    for path in misplaced.options_files(folders, model_folders):
        if not discovery.is_model(path.parent) and not any(
            map(discovery.importable_kind, path.parent.iterdir())
        ):
            raise SetupError(misplaced.options_problem(path))


def versions_at(path: Path, max_archive_bytes: int) -> list[int]:
    """Say which versions a load would find, without unpacking or importing anything."""
    if _is_archive(path):
        status = path.stat()
        found = _list_once(path, max_archive_bytes, (status.st_size, status.st_mtime_ns))
        if isinstance(found, str):
            raise SetupError(found)
        return found
    if path.is_file() or not (layout := discovery.scan(path)).models:
        return [1]
    layout.check()
    return sorted(main_model_of(layout).versions)


@lru_cache(maxsize=16_384)
def _list_once(path: Path, max_bytes: int, _stamp: object) -> list[int] | str:
    """A refusal is returned as its text, so that it is remembered too."""
    try:
        return _versions_in_archive(path, max_bytes)
    except SetupError as error:
        return str(error)


def _versions_in_archive(path: Path, max_bytes: int) -> list[int]:
    models: dict[PurePath, list[int]] = defaultdict(list)
    for file in archives.names_in(path, max_bytes):
        number = discovery.version_number(file.parent.name)
        if file.name == MODEL_FILE and number is not None:
            models[file.parents[1]].append(number)
        elif file.name == MODEL_FILE:
            models.setdefault(file.parent, [])
    return (sorted(models[main_model(models)]) if models else []) or [1]


def _may_name(part: str) -> bool:
    return is_safe_name(part) and discovery.is_searched(part)


def _is_archive(path: Path) -> bool:
    return path.name.endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)


def _is_whole(folder: Path) -> bool:
    return os.path.isdir(folder / "code") or discovery.is_model(folder)


def _unknown(name: str) -> NotFound:
    return NotFound(
        f"model {quoted(name)} not found: expected a folder, a .tar.gz or a file to import "
        "of that name in the model directory, and not a link that leads out of it"
    )
