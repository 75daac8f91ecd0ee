"""A private environment for a script's requirements.txt.

It sees the server's packages, so pip skips what is already there and needs no network for it.
What pip does install shadows them for the script alone.
"""

import hashlib
import os
import re
import site
import sys
import sysconfig
import venv
from pathlib import Path

_COMMENT = re.compile(rb"(^|\s)#.*", re.MULTILINE)
_OPTION = re.compile(rb"^(--[a-z-]+=|-[rc])")


def find(script: Path) -> Path | None:
    code = script.parent
    library = code / "lib"
    if (library / "requirements.txt").is_file():
        return library / "requirements.txt"
    # As on AWS: code/lib holds the dependencies where there is no network.
    if library.is_dir() or not (code / "requirements.txt").is_file():
        return None
    return code / "requirements.txt"


def files(listing: Path) -> list[Path]:
    """Return the listing, with the files that it names: other listings, wheels and archives."""
    found = [listing]
    for path in found:  # which grows
        for word in _words(path) if _is_listing(path) else ():
            named = os.path.normpath(path.parent / os.fsdecode(_OPTION.sub(b"", word)))
            if os.path.isfile(named) and Path(named) not in found:
                found.append(Path(named))
    return found


def digest(listing: Path) -> bytes:
    """It differs if there is something else to install. Comments and blank lines do not count."""
    whole = hashlib.sha256()
    for path in files(listing):
        if _is_listing(path):
            whole.update(repr(_words(path)).encode())
        else:
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.digest()


def _is_listing(path: Path) -> bool:
    return path.suffix not in (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")


def _words(listing: Path) -> list[bytes]:
    try:
        return _COMMENT.sub(b"", listing.read_bytes()).split()
    except OSError:  # it is being saved, or pip will say what is wrong
        return []


def create_environment(folder: Path) -> Path:
    """Return the new environment's interpreter."""
    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    inherited = [*site.getsitepackages(), site.getusersitepackages()]
    lines = [f"import site; site.addsitedir({path!r})\n" for path in inherited if path in sys.path]
    Path(packages, "server.pth").write_text("".join(lines))
    return folder / "bin/python"


def install_command(python: Path, requirements: Path) -> list[str]:
    options = ["--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-warn-conflicts"]
    return [str(python), "-P", "-m", "pip", "install", *options, "-r", str(requirements)]
