"""The quick case of JSON: a short `{"instances": [...]}` that holds nothing but numbers.

Such a body names no signature, so it need not be parsed before its model is known, and the C
reader can write its numbers straight into an array of the model's type.
"""

import numpy as np

from sagemaker_tfs.formats.json import compiled
from sagemaker_tfs.formats.json.document import LONG_BYTES
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_OPENINGS = (b'{"instances":[', b'{"instances": [')


def may_be(data: bytes) -> bool:
    return len(data) <= LONG_BYTES and data.startswith(_OPENINGS) and data.count(b'"') == 2


def read(data: bytes, spec: TensorSpec, limits: Limits) -> Array | None:
    """Return None for anything that the general reader has to read, or to put into words."""
    text, dtype = data.rstrip(b" \t\r\n"), spec.dtype.numpy
    count = text.count(b",") + 1
    if dtype.kind not in "fiu" or count > limits.tensor_elements or text[-1:] != b"}":
        return None
    array = np.empty(count, dtype)
    shape = compiled.read_into(array, dtype.kind, text, text.find(b"["), len(text) - 1)
    return array.reshape(shape) if 0 < len(shape) < limits.json_depth else None
