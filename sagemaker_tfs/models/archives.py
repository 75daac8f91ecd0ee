"""Unpack a model.tar.gz without letting it write or point outside its folder."""

import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.settings import MEGABYTE

_SMALLEST_ENTRY = 4096  # so that the size limit also bounds the number of entries


def open_model_dir(path: Path, scratch: Path, max_bytes: int) -> Path:
    """Return a folder as it is, or unpack an archive under `scratch`."""
    if not path.is_file():
        return path
    target = scratch / "model"  # as on SageMaker, where this name can become the model's
    try:
        target.mkdir(parents=True)
        _extract(path, target.resolve(), max_bytes)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise SetupError(f"expected {path} to be a folder or a whole .tar.gz: {reason}") from None
    except OSError as error:
        raise SetupError(f"cannot unpack {path}: {error}") from None
    return target


def names_in(path: Path, max_bytes: int) -> Iterator[PurePosixPath]:
    """Listing inflates the whole archive, so it has the same limit as unpacking."""
    try:
        with tarfile.open(path) as archive:
            for member in _members(archive, path, max_bytes):
                yield PurePosixPath(member.name)
    except (tarfile.TarError, EOFError, zlib.error):
        raise SetupError(f"expected {path} to be a whole .tar.gz") from None


def _members(archive: tarfile.TarFile, path: Path, max_bytes: int) -> Iterator[tarfile.TarInfo]:
    size = 0
    for member in archive:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise _refusal(path, member, "leads outside it")
        if (size := size + max(member.size, _SMALLEST_ENTRY)) > max_bytes:
            limit = f"{max_bytes / MEGABYTE:g} MB (SAGEMAKER_TFS_MAX_ARCHIVE_MB)"
            raise _refusal(path, member, f"takes it over the limit of {limit}")
        yield member


def _refusal(path: Path, member: tarfile.TarInfo, reason: str) -> SetupError:
    return SetupError(f"refusing the archive {path}: entry {member.name!r} {reason}")


def _extract(path: Path, target: Path, max_bytes: int) -> None:
    links = []
    with tarfile.open(path) as archive:
        for member in _members(archive, path, max_bytes):
            destination = target / member.name
            (destination if member.isdir() else destination.parent).mkdir(
                parents=True, exist_ok=True
            )
            if member.issym() or member.islnk():
                links.append((member, destination))
            elif member.isfile() and (source := archive.extractfile(member)):
                with destination.open("wb") as file:
                    shutil.copyfileobj(source, file, MEGABYTE)
                destination.chmod(0o755 if member.mode & 0o100 else 0o644)
            elif not member.isdir():
                raise _refusal(path, member, "is not a file, a folder or a link")
    # Links come last, and every parent is by now a real folder, so nothing is written through one.
    for member, destination in links:
        destination.symlink_to(member.linkname if member.issym() else target / member.linkname)
    for member, destination in links:
        if not Path(os.path.realpath(destination)).is_relative_to(target):
            raise _refusal(path, member, "is a link that leads outside it")
