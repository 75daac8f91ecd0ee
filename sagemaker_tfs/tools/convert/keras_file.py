"""Read a Keras file's description of itself, without building the model."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models.discovery import ONLY_WEIGHTS


class KerasFile(NamedTuple):
    suffix: str  # by its content: before Keras 2.13, a file named .keras was HDF5
    version: str
    config: Any

    @property
    def is_keras2(self) -> bool:
        return self.version.startswith(("1.", "2."))


def read(source: Path) -> KerasFile:
    try:
        if source.suffix.lower() == ".json":
            config = json.loads(source.read_bytes())  # Only Keras 3 leaves its version out.
            return KerasFile(".json", str(config.get("keras_version", "3")), config)
        if h5py.is_hdf5(source):
            with h5py.File(source, "r") as file:
                if "model_config" not in file.attrs:
                    raise SetupError(f"cannot import {source}: {ONLY_WEIGHTS}")
                version = file.attrs.get("keras_version", "")
                version = version.decode() if isinstance(version, bytes) else str(version)
                return KerasFile(".h5", version, json.loads(file.attrs["model_config"]))
        with zipfile.ZipFile(source) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            return KerasFile(".keras", str(version), json.loads(archive.read("config.json")))
    except (OSError, ValueError, KeyError, TypeError, RecursionError, zipfile.BadZipFile) as error:
        raise SetupError(
            f"expected {source} to be a model that Keras saved, as HDF5 or as a zip file: {error}"
        ) from None
