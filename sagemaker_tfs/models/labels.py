"""labels.json, such as {"stable": 1}, beside a model's version folders."""

import json
from collections.abc import Collection
from pathlib import Path

from sagemaker_tfs.errors import SetupError, listed, quoted
from sagemaker_tfs.models.names import is_safe_name

FILE_NAME = "labels.json"
STABLE = "stable"  # The version with this label is the default.


class NotVersionLabels(Exception):
    """The file is something else: many archives keep their class names under this name."""


def read(folder: Path, versions: Collection[int]) -> dict[str, int]:
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        if path.is_symlink():
            raise SetupError(f"{path} is a link to a file that does not exist") from None
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f'{path} must be JSON such as {{"stable": 1}}: {error}') from None
    items = content.items() if isinstance(content, dict) else ()
    found = {label: int(value) for label, value in items if _is_version(value)}
    numbers = sorted(found.values())
    is_class_index = len(numbers) > 1 and numbers == list(range(len(numbers)))
    # Ignoring a mistake such as {"stable": "v1"} would send every request to the highest version.
    has_bad_default = len(versions) > 1 and STABLE in dict(items).keys() - found.keys()
    has_no_labels = content != {} and not found and not has_bad_default
    if has_no_labels or (is_class_index and not set(numbers) <= set(versions)):
        raise NotVersionLabels(f'ignored {path}: version labels look like {{"stable": 1}}')
    for label, value in items:
        if "/" in label or not is_safe_name(label):
            raise SetupError(f"{path}: a label must be a name and not a path, got {quoted(label)}")
        if found.get(label) not in versions:
            raise SetupError(
                f"{path}: label {quoted(label)} must name one of the versions "
                f"{listed(versions)}, got {quoted(value)}"
            )
    return found


def _is_version(value: object) -> bool:
    text = str(value)
    return isinstance(value, int | str) and text.isascii() and text.isdigit() and len(text) < 40
