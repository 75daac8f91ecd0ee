"""Unpack a model.tar.gz without letting it write or point outside its folder."""

import gzip
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.settings import MEGABYTE

if TYPE_CHECKING or sys.version_info >= (3, 11, 5):
    import tarfile
else:  # Debian 12's Python has no data filter
    from backports import tarfile

_SMALLEST_ENTRY = 4096  # so that the size limit also bounds the number of entries
_MOST_HEADER_MB = 64
_EXTENDED_HEADERS = (b"x", b"X", b"g", b"L", b"K")  # pax's records and GNU's long names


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


def _extract(path: Path, target: Path, max_bytes: int) -> None:
    """Links are made last, in real folders, so that nothing is ever written through one.

    The data filter alone does not promise that before Python 3.11.13 and 3.12.11 (CVE-2025-4517).
    """
    links = []
    with _opened(path) as archive:
        for member in _members(archive, path, max_bytes):
            if member.issym() or member.islnk():
                (target / member.name).parent.mkdir(parents=True, exist_ok=True)
                links.append(member)
            else:
                member.mtime = time.time()  # caches tell a changed file by its time and size
                archive.extract(member, target, filter="data")
        for member in links:
            source = member.linkname if member.issym() else target / member.linkname
            (target / member.name).symlink_to(source)
    for member in links:
        if not Path(os.path.realpath(target / member.name)).is_relative_to(target):
            raise _refusal(path, f"entry {member.name!r} is a link that leads outside it")


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, tarinfo=_with_bounded_headers(path)) as archive:
            yield archive
    except (SetupError, MemoryError):
        raise
    except tarfile.FilterError as error:
        raise _refusal(path, str(error)) from None
    except Exception as error:  # damage is parsed before the checksum, so it can raise anything
        if getattr(error, "errno", None):  # only the system's errors have a number
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise SetupError(f"expected {path} to be a folder or a whole .tar.gz: {reason}") from None


def _with_bounded_headers(path: Path) -> type[tarfile.TarInfo]:
    """tarfile reads an extended header into memory, whatever size that header claims."""
    room = _MOST_HEADER_MB * MEGABYTE

    class Entry(tarfile.TarInfo):
        __slots__ = ()

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            """tarfile would take a damaged header for the end, and drop the entries after it."""
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                assert archive.fileobj
                archive.fileobj.seek(archive.offset)
                if archive.fileobj.read(tarfile.BLOCKSIZE).strip(b"\0\r\n"):
                    raise tarfile.ReadError(str(error)) from None
                raise

        def _proc_member(self, archive: tarfile.TarFile) -> object:  # tarfile's hook for subclasses
            nonlocal room
            if self.type in _EXTENDED_HEADERS:
                if not 0 <= self.size <= room:
                    raise _refusal(path, f"its extended headers must fit in {_MOST_HEADER_MB} MB")
                room -= self.size
            return super()._proc_member(archive)  # type: ignore[misc]

    return Entry


def _members(archive: tarfile.TarFile, path: Path, max_bytes: int) -> Iterator[tarfile.TarInfo]:
    over = f"takes it over the limit of {max_bytes / MEGABYTE:g} MB (SAGEMAKER_TFS_MAX_ARCHIVE_MB)"
    size = 0
    for member in archive:
        member.pax_headers = {}  # each entry would otherwise keep a copy of the global records
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:  # listings and links do not meet the filter
            raise _refusal(path, f"entry {member.name!r} leads outside it")
        if (size := size + max(member.size, _SMALLEST_ENTRY)) > max_bytes:
            raise _refusal(path, f"entry {member.name!r} {over}")
        yield member
    for index, piece in enumerate(_rest(archive.fileobj)):
        # tarfile takes a zeroed header for the end, but the real end is followed by zeros.
        if index == 0 and any(piece):
            raise tarfile.ReadError("an entry's header is damaged")
        # tar pads to a whole record, which must not tip an archive that is just at the limit.
        if (size := size + len(piece)) > max_bytes + MEGABYTE:
            raise _refusal(path, f"what follows its last entry {over}")


def _rest(stream: Any) -> Iterator[bytes]:
    """Read on from the last entry, since the compression's checksum comes at the very end."""
    try:
        yield stream.read(tarfile.BLOCKSIZE)
        while piece := stream.read(MEGABYTE):
            yield piece
    except gzip.BadGzipFile as error:
        # gzip has one error type for a bad checksum and for harmless bytes after a good one.
        if not str(error).startswith("Not a gzipped file"):
            raise


def _refusal(path: Path, reason: str) -> SetupError:
    return SetupError(f"refusing the archive {path}: {reason}")
