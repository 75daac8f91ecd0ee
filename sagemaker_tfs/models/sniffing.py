"""Tell what a .h5, .json or .pb file holds, without TensorFlow."""

import re
from pathlib import Path

# A GraphDef starts with its first node, and a node starts with its name and its op.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_GRAPH = re.compile(rb"\n%b\n%b[\w./>-]+\x12[\x01-\x7f][A-Z_]\w" % (_LENGTH, _LENGTH))
# Keras's to_json names the model's class before any inner object, unlike a TF.js model.
_ARCHITECTURE = re.compile(rb'\s*\{[^{]*"class_name":\s*"\w+"[^{]*"config":')
# An HDF5 file of weights from Keras 2 has one of these attributes.
LAYER_NAMES = frozenset({"layer_names", "layer_names0"})


def is_graph(path: Path) -> bool:
    return _starts_with(path, _GRAPH)


def is_keras_architecture(path: Path) -> bool:
    return path.suffix.lower() == ".json" and _starts_with(path, _ARCHITECTURE)


def _starts_with(path: Path, pattern: re.Pattern[bytes]) -> bool:
    try:
        if not path.is_file():  # opening a pipe would block
            return False
        with path.open("rb") as file:
            return bool(pattern.match(file.read(4096)))
    except OSError:
        return False


def hdf5_attributes(path: Path) -> set[str] | None:
    """Name the attributes at the root of an HDF5 file. Return None if it cannot be read as one."""
    import h5py  # imported here, so that only a process that meets such a file loads it

    try:
        if not path.is_file():  # opening a pipe would block
            return None
        # A lock would fail on some network file systems, and get in the way of a writer.
        with h5py.File(path, "r", locking=False) as file:
            return set(file.attrs)
    except (OSError, RuntimeError, KeyError, ValueError):  # h5py raises each of these for damage
        return None
