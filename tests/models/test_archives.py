import bz2
import gzip
import io
import lzma
import random
import tarfile

import pytest

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import archives


def unpack(tmp_path, *entries, limit=1 << 20):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        for name, kind, value in entries:
            info = tarfile.TarInfo(name)
            info.type, content = kind, value.encode() if kind == tarfile.REGTYPE else b""
            info.size, info.linkname = len(content), "" if content else value
            archive.addfile(info, io.BytesIO(content))
    return archives.open_model_dir(tmp_path / "model.tar.gz", tmp_path / "out", limit)


# realpath gives up on a path of over 4096 bytes, though the system follows the short links to it.
LONG = "d" * 247
TOO_LONG_TO_RESOLVE = [
    *(("s/" * depth + LONG, tarfile.DIRTYPE, "") for depth in range(17)),
    *(("s/" * depth + "s", tarfile.SYMTYPE, LONG) for depth in range(17)),
    ("s/" * 17 + "up", tarfile.SYMTYPE, "../" * 17),
    ("link", tarfile.SYMTYPE, "s/" * 17 + "up/.."),
]


@pytest.mark.parametrize(
    "entries",
    [
        [("../../escaped", tarfile.REGTYPE, "x")],
        [("link", tarfile.SYMTYPE, "../..")],
        [("link", tarfile.SYMTYPE, "../.."), ("link/escaped", tarfile.REGTYPE, "x")],
        [("link", tarfile.SYMTYPE, "../.."), ("link/escaped", tarfile.SYMTYPE, ".")],
        [("link", tarfile.LNKTYPE, "../../model.tar.gz")],
        [("../made/../model/file", tarfile.REGTYPE, "x")],
        [("link", tarfile.SYMTYPE, "later/.."), ("later", tarfile.SYMTYPE, ".")],
        [("link", tarfile.SYMTYPE, "../missing")],
        TOO_LONG_TO_RESOLVE,
        [("pipe", tarfile.FIFOTYPE, "")],
        [("big", tarfile.REGTYPE, "x" * (2 << 20))],
    ],
)
def test_unsafe_archives(tmp_path, entries):
    with pytest.raises(SetupError):
        unpack(tmp_path, *entries)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.tar.gz", "out"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model"]


def test_files_are_readable_and_never_run_as_their_owner(tmp_path):
    with tarfile.open(path := tmp_path / "model.tar.gz", "w:gz") as archive:
        for name, mode in (("locked", 0), ("program", 0o6777)):
            info = tarfile.TarInfo(name)
            info.mode = mode
            archive.addfile(info)
    folder = archives.open_model_dir(path, tmp_path / "out", 1 << 20)
    modes = {file.name: file.stat().st_mode & 0o7777 for file in folder.iterdir()}
    assert modes == {"locked": 0o600, "program": 0o755}


def test_links_inside_an_archive_work(tmp_path):
    links = ("b", tarfile.SYMTYPE, "a"), ("c", tarfile.LNKTYPE, "./a/f")
    folder = unpack(tmp_path, ("./a/f", tarfile.REGTYPE, "x"), *links)
    assert (folder / "b/f").read_text() == (folder / "c").read_text() == "x"


# Random bytes are stored rather than compressed, so that only the checksum shows a change.
WEIGHTS = random.Random(0).randbytes(50_000)
ENTRY = tarfile.TarInfo("weights")
ENTRY.size = len(WEIGHTS)
TAR = ENTRY.tobuf() + WEIGHTS.ljust(61_440, b"\0")
UNENDED = TAR[: 512 * 99]


@pytest.fixture(params=["unpacked", "listed"])
def read(request, tmp_path):
    def read(content):
        (path := tmp_path / "model.tar.gz").write_bytes(content)
        if request.param == "listed":
            return [str(name) for name in archives.names_in(path, 1 << 20)]
        folder = archives.open_model_dir(path, tmp_path / "out", 1 << 20)
        return [file.name for file in folder.iterdir() if file.read_bytes() == WEIGHTS]

    return read


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def extended_header(kind, size):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, size
    return header.tobuf(tarfile.GNU_FORMAT)


def with_records(records, size=0):
    entry = tarfile.TarInfo("entry")
    entry.pax_headers, entry.size = records, size
    return entry.tobuf(tarfile.PAX_FORMAT)


SPARSE = with_records({"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}, 512)
WHOLE = {
    "gzip": gzip.compress(TAR),
    "bzip2": bz2.compress(TAR),
    "xz": lzma.compress(TAR),
    "not compressed": TAR,
    "in several gzip streams": gzip.compress(TAR[:999]) + gzip.compress(TAR[999:]),
    "padded": gzip.compress(TAR) + bytes(10_240),
    "with bytes after it": gzip.compress(TAR) + b"\r\nsignature",
    "without tar's end mark": gzip.compress(UNENDED),
    "with half of tar's end mark": gzip.compress(UNENDED + bytes(512)),
    "with a little of tar's end mark": gzip.compress(UNENDED + bytes(100)),
    "with a newline for tar's end mark": UNENDED + b"\n",
    "not compressed, with bytes after it": TAR + b"signature",
    "xz, with bytes after it": lzma.compress(TAR) + b"signature",
}
BLANKED = UNENDED + bytes(512) + TAR[512:]
DAMAGED = {
    "a bit of a file": flipped(WHOLE["gzip"], 25_000),
    "a bit of the checksum": flipped(WHOLE["gzip"], -6),
    "cut in a file": WHOLE["gzip"][:25_000],
    "cut before the checksum": WHOLE["gzip"][:-8],
    "a later header, before compression": gzip.compress(UNENDED + flipped(TAR, 5)),
    "cut in a later header, before compression": gzip.compress(UNENDED + TAR[:200]),
    "a blank header, before compression": gzip.compress(BLANKED),
    "a blank header, with bytes after the gzip": gzip.compress(BLANKED) + b"signature",
    "xz, cut before the checksum": WHOLE["xz"][:-30],
    "bzip2, cut before the checksum": WHOLE["bzip2"][:-5],
    "the map of a sparse file": gzip.compress(SPARSE + b"x\n".ljust(2048, b"\0")),
    "a bit of bzip2": flipped(WHOLE["bzip2"], 25_000),
    "a bit of xz": flipped(WHOLE["xz"], 25_000),
}


@pytest.mark.parametrize("case", WHOLE)
def test_a_whole_archive_opens(read, case):
    assert read(WHOLE[case]) == ["weights"]


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_archive_is_refused(read, case):
    with pytest.raises(SetupError, match=r"a whole \.tar\.gz: ."):
        read(DAMAGED[case])


def test_the_limit_covers_what_follows_the_last_entry(read):
    with pytest.raises(SetupError, match="SAGEMAKER_TFS_MAX_ARCHIVE_MB"):
        read(gzip.compress(TAR + bytes(3 << 20)))


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME])
@pytest.mark.parametrize("size", [1 << 30, -512])
def test_a_huge_header_is_refused_before_it_is_read(read, kind, size):
    with pytest.raises(SetupError, match="extended headers"):
        read(gzip.compress(UNENDED + extended_header(kind, size)))


def test_headers_count_together(read):
    name = extended_header(tarfile.GNUTYPE_LONGNAME, 24 << 20) + b"empty".ljust(24 << 20, b"\0")
    with pytest.raises(SetupError, match="extended headers"):
        read(gzip.compress(name + tarfile.TarInfo("empty").tobuf(), 1) * 3)


def test_an_endless_chain_of_headers_is_refused(read):
    with pytest.raises(SetupError, match="a whole"):
        read(gzip.compress(extended_header(tarfile.XHDTYPE, 0) * 5000 + TAR))


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_work(read, form):
    entry = tarfile.TarInfo("é" * 120)
    entry.size = ENTRY.size
    assert read(gzip.compress(entry.tobuf(form) + TAR[512:])) == [entry.name]
