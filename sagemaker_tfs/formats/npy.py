"""NumPy's .npy and .npz files. Headers are checked first, and nothing is ever unpickled."""

import io
import tokenize
import zipfile
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from sagemaker_tfs.budget import COPIES, UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, from_status, listed, quoted
from sagemaker_tfs.formats import named
from sagemaker_tfs.formats.interface import Answer, Body, Inputs, Joining
from sagemaker_tfs.tensors import dtypes, footprint
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.columns import flattened
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.transport.compression import body_too_large

NPY, NPZ = "application/x-npy", "application/x-npz"
_BAD_HEADER = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
_USUAL_HEADER_BYTES = 128
_USUAL_START = npy_format.magic(1, 0) + (_USUAL_HEADER_BYTES - 10).to_bytes(2, "little")
_ZIP_ENTRY, _ZIP_ENTRY_BYTES = b"PK\1\2", 1024  # what starts one, and what zipfile makes of it
_PADDED_BYTES = 12  # NumPy takes four for each character, and the reply copies them twice.

_Header = tuple[tuple[int, ...], bool, np.dtype[Any], int]  # shape, column-major, type, own size


def cost(body: Body) -> int:
    return len(body.data) // 16  # mostly the array only points at the body


def decode_npy(body: Body, signature: Signature) -> Inputs:
    spec = signature.nested.only_input("a .npy body")
    array = _read(body.data, "the .npy body", body)
    if array.dtype.kind in "fiub" and (feature := named.only_feature(signature)):
        return named.from_arrays({feature.name: array}, signature, body)
    array = cast(array, spec, body.meter)
    is_instance = spec.shape is not None and spec.fits((1, *array.shape))
    as_one = Inputs({spec.name: array[np.newaxis]}) if is_instance else None
    return Inputs({spec.name: array}, otherwise=as_one)


def decode_npz(body: Body, signature: Signature) -> Inputs:
    limits = body.limits
    body.meter.charge(body.data.count(_ZIP_ENTRY) * _ZIP_ENTRY_BYTES, "the .npz file's directory")
    try:
        with zipfile.ZipFile(io.BytesIO(body.data)) as archive:
            members = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            if list(members) == ["arr_0"]:  # numpy.savez(file, array)
                members = {signature.nested.only_input("an unnamed array").name: members["arr_0"]}
            sizes = [entry.file_size for entry in members.values()]
            if sum(sizes) > limits.body_bytes:
                raise body_too_large("the decompressed .npz body", limits.body_bytes)
            body.meter.charge(COPIES * sum(sizes), "the decompressed .npz body")
            arrays = {}
            for name, entry in members.items():
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("a member is neither stored nor deflated")
                body.meter.check()
                with archive.open(entry) as member:
                    arrays[name] = _read(member.read(entry.file_size), f"array {name!r}", body)
    except _BAD_ZIP as error:
        raise InvalidInput(f"expected a .npz file, got {quoted(body.data)}: {error}") from None
    return named.from_arrays(arrays, signature, body)


def encode_one(answer: Answer, _: Joining | None) -> bytes:
    if len(arrays := flattened(answer.arrays)) != 1:
        message = f"{NPY} holds one array, but the outputs are {listed(arrays)}"
        raise from_status(406, f"{message}; accept {NPZ}")
    return encode_npy(next(iter(arrays.values())), answer.meter)


def encode_all(answer: Answer, _: Joining | None) -> bytes:
    return encode_npz(flattened(answer.arrays), answer.meter)


def encode_npy(array: Array, meter: Meter = UNMETERED) -> bytes:
    array = _portable(array, meter)
    return b"".join((_written_header(array.dtype, array.shape), dtypes.raw_bytes(array)))


def encode_npz(arrays: Arrays, meter: Meter = UNMETERED) -> bytes:
    stream = io.BytesIO()
    # numpy.savez takes names as keywords, so an output called `file` would break it.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", encode_npy(array, meter))
    return stream.getvalue()


@lru_cache(maxsize=256)
def _written_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


def _parse_header(data: bytes) -> _Header:
    stream = io.BytesIO(data)
    if npy_format.read_magic(stream) == (1, 0):
        shape, column_major, dtype = npy_format.read_array_header_1_0(stream)
    else:
        shape, column_major, dtype = npy_format.read_array_header_2_0(stream)
    return tuple(map(int, shape)), column_major, dtype, stream.tell()


# A header is Python source, which takes longer to parse than all the rest of a small request.
_usual_header = lru_cache(maxsize=256)(_parse_header)


def _read(data: bytes, what: str, body: Body) -> Array:
    try:
        if data.startswith(_USUAL_START):
            shape, column_major, dtype, start = _usual_header(data[:_USUAL_HEADER_BYTES])
        else:
            shape, column_major, dtype, start = _parse_header(data)
    except _BAD_HEADER:
        raise InvalidInput(f"{what}: expected what numpy.save writes, got {quoted(data)}") from None
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise InvalidInput(
            f"{what}: expected numbers or fixed-width strings, got type {dtype}; "
            "pickled objects are never loaded"
        )
    count = dtypes.element_count(what, shape, body.limits.tensor_elements)
    if (size := len(data) - start) != count * dtype.itemsize:
        raise InvalidInput(
            f"{what}: {dtype} {list(shape)} takes {count * dtype.itemsize} bytes, got {size}"
        )
    if not count:
        body.meter.charge(footprint.of_empty(shape), f"the empty rows of {what}")
    array = np.frombuffer(data, dtype, count, start)
    if dtype.kind == "U" and array.view(dtype.byteorder + "u4").max(initial=0) > 0x10FFFF:
        raise InvalidInput(f"{what}: expected Unicode text, got a code point beyond its range")
    return array.reshape(shape, order="F" if column_major else "C")


def _portable(array: Array, meter: Meter) -> Array:
    if array.dtype == object:
        longest = max(map(len, array.flat), default=0)
        meter.charge(_PADDED_BYTES * longest * array.size, "strings padded to the longest")
        try:
            return np.array([value.decode() for value in array.flat], str).reshape(array.shape)
        except UnicodeDecodeError:
            return array.astype(bytes)
    return array.astype(np.float32) if dtypes.of(array).name == "bfloat16" else array
