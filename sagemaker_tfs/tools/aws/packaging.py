"""Write a model.tar.gz that AWS's container also accepts. Equal inputs give equal bytes."""

import gzip
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import saved_model, script_files
from sagemaker_tfs.models.discovery import EXPORT_FOLDERS, MODEL_FILE, Layout
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face

_LITTER = {"__pycache__", "__MACOSX", ".git", ".DS_Store", ".ipynb_checkpoints", ".venv"}
_EXPORT = {MODEL_FILE, "fingerprint.pb", "keras_metadata.pb", *EXPORT_FOLDERS}


def check(layout: Layout) -> None:
    layout.check()
    for model in layout.models:
        for folder in model.versions.values():
            options_file.read(model.path, None, saved_model.read(folder).signatures)
        options_file.read_traffic(model.path, None, model.versions, model.labels)


def package(layout: Layout, output: Path, code: Path | None = None) -> None:
    check(layout)
    if code is not None and script_files.find(code, None) is None:
        raise SetupError(f"--code must be a folder with {script_files.SCRIPT_NAME}, got {code}")
    entries = {_archive_name(path, layout): path for path in _files(layout.root)}
    for folder in (folder for model in layout.models for folder in model.versions.values()):
        for path in hugging_face.files(folder, layout.root, folder):
            if not path.is_relative_to(layout.root):
                entries[_archive_name(folder / MODEL_FILE, layout).with_name(path.name)] = path
    if code is not None:
        entries = {name: path for name, path in entries.items() if name.parts[0] != "code"}
        entries |= {PurePosixPath("code", path.relative_to(code)): path for path in _files(code)}
    entries = {name: path for name, path in entries.items() if path.resolve() != output.resolve()}
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        _write(entries, draft)
        draft.replace(output)
    except OSError as error:
        raise SetupError(f"cannot write {output}: {error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _files(folder: Path, seen: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follow links, since their targets will not exist on the endpoint."""
    for path in folder.iterdir():
        if path.name in _LITTER or path.name.startswith("._"):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _files(path, seen | {folder.resolve()})


def _archive_name(path: Path, layout: Layout) -> PurePosixPath:
    """Move an unversioned export into a folder named 1, without which AWS would not find it."""
    for model in layout.models:
        if not model.is_versioned and path.is_relative_to(model.path):
            inside = path.relative_to(model.path)
            if inside.parts[0] in _EXPORT:
                return PurePosixPath(model.path.relative_to(layout.root), "1", inside)
    return PurePosixPath(path.relative_to(layout.root))


def _write(entries: dict[PurePosixPath, Path], output: Path) -> None:
    folders = {parent for name in entries for parent in name.parents if parent.name}
    with (
        output.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name in sorted({*entries, *folders}):
            info = tarfile.TarInfo(str(name))  # its time and owner are 0
            if name in folders:
                info.type, info.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(info)
                continue
            stat = entries[name].stat()
            info.size, info.mode = stat.st_size, 0o755 if stat.st_mode & 0o100 else 0o644
            with entries[name].open("rb") as source:
                archive.addfile(info, source)
