"""Unpack a model.tar.gz without letting it write or point outside its folder."""

import gzip
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Self

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.settings import MEGABYTE

_SMALLEST_ENTRY = 4096  # so that the size limit also bounds the number of entries
_MOST_HEADER_MB = 64
_EXTENDED_HEADERS = (b"x", b"X", b"g", b"L", b"K")  # pax's records and GNU's long names
_BLANK = b"\0 \t\r\n"
_XZ_START = b"\xfd7zXZ\0"
_XZ_FOOTER = re.compile(rb"\0.YZ", re.DOTALL)
_BAD_HEADER = (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError)  # type: ignore[attr-defined]


def open_model_dir(path: Path, scratch: Path, max_bytes: int) -> Path:
    """Return a folder as it is, or unpack an archive under `scratch`."""
    if not path.is_file():
        return path
    target = scratch / "model"  # as on SageMaker, where this name can become the model's
    try:
        target.mkdir(parents=True)
        _extract(path, target.resolve(), max_bytes)
    except OSError as error:
        raise SetupError(f"cannot unpack {path}: {error}") from None
    return target


def names_in(path: Path, max_bytes: int) -> Iterator[PurePosixPath]:
    """Listing inflates the whole archive, so it has the same limit as unpacking."""
    with _opened(path) as archive:
        for member in _members(archive, path, max_bytes):
            yield PurePosixPath(member.name)


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, tarinfo=_strict_entries(path)) as archive:
            yield archive
    except (SetupError, MemoryError):
        raise
    except Exception as error:  # damage is parsed before the checksum, so it can raise anything
        if getattr(error, "errno", None):  # the system's error; gzip's and bzip2's have no number
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise SetupError(f"expected {path} to be a folder or a whole .tar.gz: {reason}") from None


def _strict_entries(path: Path) -> type[tarfile.TarInfo]:
    room = _MOST_HEADER_MB * MEGABYTE

    class Entry(tarfile.TarInfo):
        __slots__ = ()

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            """tarfile would take a damaged header for the end, and drop the entries after it."""
            try:
                return super().fromtarfile(archive)
            except _BAD_HEADER as error:
                if archive.fileobj:
                    archive.fileobj.seek(archive.offset)
                    if _is_blank(archive.fileobj.read(tarfile.BLOCKSIZE)):  # a short end mark
                        raise
                raise tarfile.ReadError(str(error)) from None

        def _proc_member(self, archive: tarfile.TarFile) -> object:
            """tarfile's hook for subclasses. It is about to read an extended header into memory."""
            nonlocal room
            if self.type in _EXTENDED_HEADERS:
                if not 0 <= self.size <= room:
                    reason = f"its extended headers must fit in {_MOST_HEADER_MB} MB"
                    raise SetupError(f"refusing the archive {path}: {reason}")
                room -= self.size
            return super()._proc_member(archive)  # type: ignore[misc]

    return Entry


def _members(archive: tarfile.TarFile, path: Path, max_bytes: int) -> Iterator[tarfile.TarInfo]:
    over = f"takes it over the limit of {max_bytes / MEGABYTE:g} MB (SAGEMAKER_TFS_MAX_ARCHIVE_MB)"
    size = 0
    for member in archive:
        member.pax_headers = {}  # or each entry keeps a copy of all the global records
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise _refusal(path, member, "leads outside it")
        if (size := size + max(member.size, _SMALLEST_ENTRY)) > max_bytes:
            raise _refusal(path, member, over)
        yield member
    for index, piece in enumerate(_rest(archive, path)):
        if index == 0 and not _is_blank(piece):  # the end mark is two blank blocks, not one
            raise tarfile.ReadError("an entry's header is blank")
        # tar pads to a whole record, which must not tip an archive that is just at the limit.
        if (size := size + len(piece)) > max_bytes + MEGABYTE:
            raise SetupError(f"refusing the archive {path}: what follows its last entry {over}")


def _is_blank(data: bytes) -> bool:
    return not data.strip(_BLANK)


def _rest(archive: tarfile.TarFile, path: Path) -> Iterator[bytes]:
    """tarfile stops at the last entry, short of the checksum that shows damage in any of them."""
    size = tarfile.BLOCKSIZE  # the first block comes alone, since a read that raises loses its data
    try:
        while archive.fileobj and (piece := archive.fileobj.read(size)):
            yield piece
            size = MEGABYTE
    except gzip.BadGzipFile as error:
        if not str(error).startswith("Not a gzipped file"):  # other bytes after a sound checksum
            raise
    except EOFError:
        if not _is_whole_xz(path):
            raise


def _is_whole_xz(path: Path) -> bool:
    """Python takes the padding that xz allows after its footer for a stream that was cut."""
    with path.open("rb") as file:
        if file.read(len(_XZ_START)) != _XZ_START:
            return False
        file.seek(max(0, path.stat().st_size - MEGABYTE))
        return bool(_XZ_FOOTER.search(file.read().rstrip(_BLANK)[-32:]))


def _refusal(path: Path, member: tarfile.TarInfo, reason: str) -> SetupError:
    return SetupError(f"refusing the archive {path}: entry {member.name!r} {reason}")


def _extract(path: Path, target: Path, max_bytes: int) -> None:
    links = []
    with _opened(path) as archive:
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
