"""Messages between a worker and a script's process.

The two may have different NumPy releases, so only built-in types cross: no pickled arrays.
A request is one exchange on one connection:

    worker: invoke            script: predict | forward | reply | stream | error
    worker: arrays | error    (answers predict)
    worker: response | stop   (answers forward)
    script: chunk ... end     (follows stream)
"""

import marshal
import struct
from collections.abc import Mapping
from typing import Any

from sagemaker_tfs.loop_socket import Stream

Message = tuple[Any, ...]
Packed = dict[str | None, tuple[str, tuple[int, ...], Any]]
_LENGTH = struct.Struct("<Q")
_SMALL = 65_536


class Peer:
    def __init__(self, connection: Stream) -> None:
        self._connection = connection
        self._buffer = b""

    def send(self, *message: Any) -> None:
        data = marshal.dumps(message)
        if len(data) < _SMALL:
            self._connection.sendall(_LENGTH.pack(len(data)) + data)
        else:
            self._connection.sendall(_LENGTH.pack(len(data)))
            self._connection.sendall(data)

    def receive(self) -> Message:
        data = self._buffer
        while len(data) < _LENGTH.size:
            data += self._read(_SMALL)
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        self._buffer = data[end:]
        if len(data) >= end:
            return marshal.loads(data[_LENGTH.size : end])  # type: ignore[no-any-return]
        whole = bytearray(data[_LENGTH.size :])
        while (missing := end - _LENGTH.size - len(whole)) > 0:
            whole += self._read(min(missing, 16 * _SMALL))
        return marshal.loads(whole)  # type: ignore[no-any-return]

    def _read(self, size: int) -> bytes:
        if data := self._connection.recv(size):
            return data
        raise ConnectionResetError("the other process closed the connection")


def pack(arrays: Any) -> Packed:
    """Take one array, stored under None, or a mapping of them."""
    import numpy as np

    packed: Packed = {}
    for name, value in arrays.items() if isinstance(arrays, Mapping) else [(None, arrays)]:
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            # From the original, since NumPy's string types drop trailing NULs.
            items = np.asarray(value, object).reshape(-1).tolist()
            if not all(isinstance(item, str | bytes) for item in items):
                raise TypeError(f"expected numbers or strings in {name or 'the array'}")
            strings = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
            packed[name] = ("O", array.shape, strings)
        else:
            array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            packed[name] = (array.dtype.str, array.shape, array.tobytes())
    return packed


def unpack(packed: Packed) -> dict[Any, Any]:
    import numpy as np

    return {
        name: (np.array(data, object) if kind == "O" else np.frombuffer(data, kind)).reshape(shape)
        for name, (kind, shape, data) in packed.items()
    }
