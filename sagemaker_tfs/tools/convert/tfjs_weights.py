"""Read the weights of a TF.js model from its shards."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array, Arrays

_STORED = ("float32", "int32", "bool", "complex64")
_QUANTISED = ("uint8", "uint16", "float16")


def read(folder: Path, manifest: list[dict[str, Any]]) -> Arrays:
    weights = {}
    for group in manifest:
        # A tensor may straddle two shards.
        data = b"".join(_read_shard(folder, name) for name in group["paths"])
        position = 0
        for entry in group["weights"]:
            weights[entry["name"]], position = _read_weight(entry, data, position)
        if position != len(data):
            raise SetupError(
                f"the manifest lists {position} bytes of weights in {group['paths']}, "
                f"but the files hold {len(data)}"
            )
    return weights


def _read_shard(folder: Path, name: str) -> bytes:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder.resolve()):
        raise SetupError(f"the weight shard {name!r} lies outside the model's folder {folder}")
    if not path.is_file():
        raise SetupError(f"the weight shard {name!r} is missing from {folder}")
    return path.read_bytes()


def _read_weight(entry: dict[str, Any], data: bytes, position: int) -> tuple[Array, int]:
    name, shape, kind = entry["name"], entry["shape"], entry["dtype"]

    def take(size: int) -> bytes:
        nonlocal position
        if not 0 <= size <= len(data) - position:
            raise SetupError(
                f"the weight {name!r} needs {size} more bytes, but its shards have only "
                f"{len(data) - position} left; a shard is truncated"
            )
        return data[position : (position := position + size)]

    if kind == "string":
        items = [take(int.from_bytes(take(4), "little")) for _ in range(math.prod(shape))]
        return dtypes.strings(items).reshape(shape), position
    quantisation = entry.get("quantization") or {}
    stored = quantisation.get("dtype", kind)
    if kind not in _STORED or stored not in (kind, *_QUANTISED):
        raise SetupError(f"the weight {name!r} has the unknown type {stored!r}")
    values: Array = np.frombuffer(take(math.prod(shape) * np.dtype(stored).itemsize), stored)
    if stored in ("uint8", "uint16"):
        values = values * float(quantisation["scale"]) + float(quantisation["min"])
        if kind == "int32":
            values = np.floor(values + 0.5)  # as JavaScript rounds
    return values.astype(kind).reshape(shape), position
