"""Find a serving.toml or a labels.json that nothing reads.

A model that is served without such a file gives other answers than its author meant, so each one
is an error.
"""

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import labels

OPTIONS_FILE = "serving.toml"
# Editors and file managers produce the other spellings.
_SPELLINGS = (OPTIONS_FILE, "Serving.toml", "serving.TOML", "SERVING.TOML", "serving.toml.txt")


def options_files(folders: Iterable[Path], model_folders: Collection[Path]) -> Iterator[Path]:
    """A model's own file is not misplaced, and nor is a copy of it or the target of its link."""
    read = [folder / OPTIONS_FILE for folder in model_folders]
    for path in (folder / name for folder in folders for name in _SPELLINGS):
        if os.path.isfile(path) and path not in read and not any(_is_copy(path, p) for p in read):
            yield path


def options_problem(shown_path: object) -> str:
    return (
        f"{shown_path} is not read: it must be named {OPTIONS_FILE} and lie in a model's own "
        "folder, beside its numbered versions. Move it there and serve that folder, or remove it"
    )


def label_files(folders: Iterable[Path], versions: Collection[int]) -> Iterator[Path]:
    """Yield the files that would have chosen a stable version. The others may hold class names."""
    for folder in folders:
        with suppress(labels.NotVersionLabels, SetupError):
            if labels.STABLE in labels.read(folder, versions):
                yield folder / labels.FILE_NAME


def _is_copy(path: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(path, other, shallow=False)
    except OSError:
        return False
