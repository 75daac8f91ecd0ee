"""Parquet and Arrow IPC. The other modules here import pyarrow, so they load on first use.

`thrift`, `pages` and `ipc` read the sizes that a file declares before pyarrow sees its data.
pyarrow alone cannot bound what a small file inflates to. It allocates whatever a page's header or
a buffer's prefix declares, even for one row and whatever the footer says. It shows neither number,
and its Python memory pools take no limit. `make fuzz` covers these readers.
"""

from importlib.util import find_spec

from sagemaker_tfs.errors import from_status, install_hint
from sagemaker_tfs.formats.interface import Answer, Body, Inputs, Joining
from sagemaker_tfs.tensors.signatures import Signature

PARQUET = "application/x-parquet"
STREAM = "application/vnd.apache.arrow.stream"
FILE = "application/vnd.apache.arrow.file"
NEEDS_PYARROW = f"needs pyarrow, {install_hint('arrow')}"


def decode_parquet(body: Body, signature: Signature) -> Inputs:
    _require_pyarrow(415, "reading Parquet")
    from sagemaker_tfs.formats.arrow import parquet, reader

    return reader.decode(parquet.Parquet, "a Parquet file", body, signature)


def decode_ipc(body: Body, signature: Signature) -> Inputs:
    _require_pyarrow(415, "reading Arrow")
    from sagemaker_tfs.formats.arrow import ipc, reader

    return reader.decode(ipc.Ipc, "an Arrow IPC stream or file", body, signature)


def encode(media_type: str, answer: Answer, _: Joining | None) -> bytes:
    _require_pyarrow(406, f"writing {media_type}")
    from sagemaker_tfs.formats.arrow import writer

    write = {PARQUET: writer.parquet, STREAM: writer.stream, FILE: writer.file}[media_type]
    return write(writer.table(answer.arrays))


def is_installed() -> bool:
    return find_spec("pyarrow") is not None


def _require_pyarrow(status: int, what: str) -> None:
    if not is_installed():
        raise from_status(status, f"{what} {NEEDS_PYARROW}")
