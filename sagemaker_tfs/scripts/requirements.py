"""A private environment for a script's requirements.txt.

It sees the server's packages, so pip skips what is already there and needs no network for it.
What pip does install shadows them for the script alone.
"""

import site
import sys
import sysconfig
import venv
from pathlib import Path


def find(script: Path) -> Path | None:
    code = script.parent
    library = code / "lib"
    if (library / "requirements.txt").is_file():
        return library / "requirements.txt"
    # As on AWS: code/lib holds the dependencies where there is no network.
    if library.is_dir() or not (code / "requirements.txt").is_file():
        return None
    return code / "requirements.txt"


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
