"""Messages between a worker and a script's process.

The two may have different NumPy releases, so only built-in types cross: no pickled arrays.
A request is one exchange, whose messages share a tag:

    worker: invoke            script: predict | forward | handover | reply | stream | error
    worker: arrays | error    (answers predict)
    worker: response          (answers forward; a handover has no output_handler to wait for it)
    script: chunk ... end     (follows stream)
    worker: more              (answers a chunk that asks for it, once the client has taken it)
    worker: cancel            script: ended, once no handler runs for the request
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

PackedArray = tuple[str, tuple[int, ...], Any]
# How a script gave its inputs: as "arrays", as the columns of a data "frame", or as values that
# no array holds, which travel as "json".
Given = tuple[str, Any]


def pack(inputs: Any) -> Given:
    """Take one array, stored under None, a mapping of them, a data frame, or records."""
    is_frame = hasattr(inputs, "columns") and hasattr(inputs, "items")
    if not (is_frame or isinstance(inputs, Mapping)):
        try:
            return "arrays", {None: pack_array(inputs)}
        except (ValueError, TypeError):
            return "json", to_json({"instances": inputs})
    items = [(str(name), value) for name, value in inputs.items()]
    try:
        packed = [(name, pack_array(value)) for name, value in items]
    except (ValueError, TypeError):
        return "json", to_json({"inputs": dict(items)})
    return ("frame", packed) if is_frame else ("arrays", dict(packed))


def to_json(document: Any) -> bytes:
    return json.dumps(document, default=_as_json).encode()


def pack_array(value: Any) -> PackedArray:
    import numpy as np

    array = np.asarray(value)
    if array.dtype.kind in "Mm":
        raise TypeError("times")
    if array.dtype.kind not in "OSU":
        array = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        return array.dtype.str, array.shape, array.tobytes()
    # From the original, since NumPy's string types drop trailing NULs.
    items = np.asarray(value, object).reshape(-1).tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise TypeError("not all strings")
    return "O", array.shape, [i.encode() if isinstance(i, str) else bytes(i) for i in items]


def unpack(packed: Any, writable: bool = False) -> Any:
    """Take a packed array, or dicts and lists of them."""
    import numpy as np

    if isinstance(packed, dict):
        return {name: unpack(value, writable) for name, value in packed.items()}
    if isinstance(packed, list):
        return [unpack(value, writable) for value in packed]
    kind, shape, data = packed
    array = (np.array(data, object) if kind == "O" else np.frombuffer(data, kind)).reshape(shape)
    return array.copy() if writable else array


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if hasattr(value, "__array__"):
        array = value.__array__()
        return (array.astype(str) if array.dtype.kind in "Mm" else array).tolist()
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"expected numbers or strings in the arrays, got {type(value).__name__}")
