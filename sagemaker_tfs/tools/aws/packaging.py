"""Write a model.tar.gz that AWS's container also accepts. Equal inputs give equal bytes."""

import gzip
import logging
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, cast

from tqdm import tqdm

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import saved_model, script_files
from sagemaker_tfs.models.discovery import EXPORT_FOLDERS, MODEL_FILE, Layout
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, text_files
from sagemaker_tfs.scripts import requirements

log = logging.getLogger(__name__)
_LITTER = {"__pycache__", "__MACOSX", ".git", ".DS_Store", ".ipynb_checkpoints", ".venv"}
_EXPORT = {MODEL_FILE, "fingerprint.pb", "keras_metadata.pb", *EXPORT_FOLDERS}
# These are the weights of Keras, PyTorch, Flax, ONNX and others, which no engine reads.
_OTHER_WEIGHTS = re.compile(
    r"(?!.*(token|vocab|config))(.*\.(h5|hdf5|keras|safetensors|pt|pth|onnx|onnx_data)"
    r"|pytorch_model.*\.bin|flax_model.*\.msgpack|rust_model\.ot)",
    re.IGNORECASE,
)


def check(layout: Layout) -> None:
    layout.check()
    for model in layout.models:
        for folder in model.versions.values():
            signatures = saved_model.read(folder).signatures
            options_file.read(model.path, None, signatures)
            text_files.find(model, folder, None, signatures)
        options_file.read_traffic(model.path, None, model.versions, model.labels)


def package(
    layout: Layout, output: Path, code: Path | None = None, shares_script: bool = False
) -> None:
    """`shares_script` says that the model will run with a script from outside the archive."""
    check(layout)
    if code is not None and script_files.find(code, None) is None:
        raise SetupError(f"--code must be a folder with {script_files.SCRIPT_NAME}, got {code}")
    entries = {_archive_name(path, layout): path for path in _files(layout.root)}
    for model, folder in ((m, folder) for m in layout.models for folder in m.versions.values()):
        files = {path.name: path for path in hugging_face.files(folder, layout.root, folder)}
        if found := text_files.find(model, folder, None, saved_model.read(folder).signatures):
            files |= found.files
        for beside, path in files.items():
            if not path.is_relative_to(layout.root):
                entries[_archive_name(folder / MODEL_FILE, layout).parent / beside] = path
    if code is not None:
        entries = {name: path for name, path in entries.items() if name.parts[0] != "code"}
        entries |= {PurePosixPath("code", path.relative_to(code)): path for path in _files(code)}
    entries = {name: path for name, path in entries.items() if path.resolve() != output.resolve()}
    has_script = any(name.parts[0] == "code" and name.suffix == ".py" for name in entries)
    for name in sorted(filter(_is_other_weights, entries)):
        weights = f"{str(name)!r} ({entries[name].stat().st_size:,} bytes)"
        if has_script or shares_script:
            log.info("packed %s, which only a script would read; remove it if none does", weights)
        else:
            log.info("left out %s: the server does not read these weights", weights)
            del entries[name]
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        _write(entries, draft)
        draft.replace(output)
    except OSError as error:
        raise SetupError(f"cannot write {output}: {error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _is_other_weights(name: PurePosixPath) -> bool:
    is_owned = name.parts[0] == "code" or set(name.parts) & set(EXPORT_FOLDERS)
    return not is_owned and bool(_OTHER_WEIGHTS.fullmatch(name.name))


def online_requirements(code: Path) -> Path | None:
    """Return the place in `code` of the script's requirements, if pip would download any."""
    listing = requirements.find(code / script_files.SCRIPT_NAME)
    if listing is None or not any(code.glob("*.py")):
        return None
    lines = [
        (path.parent, line.partition(" #")[0].strip())
        for path in requirements.files(listing)
        if path.suffix in (".txt", ".in")
        for line in path.read_text("utf-8-sig", "replace").splitlines()
    ]
    if any("--no-index" in line.split() and line[0] != "#" for _, line in lines):
        return None
    for folder, line in lines:
        if line and line[0] not in "#-" and not os.path.exists(folder / line):
            return listing.relative_to(code)
    return None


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
    size = sum(path.stat().st_size for path in entries.values())
    with (
        output.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
        tqdm.wrapattr(compressed, "write", size, desc="packing", delay=5, mininterval=1) as counted,
        tarfile.open(fileobj=cast(IO[bytes], counted), mode="w") as archive,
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
