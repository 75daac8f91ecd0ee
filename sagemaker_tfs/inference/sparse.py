"""Fill a sparse input from dense rows, as tf.sparse.from_dense does."""

import numpy as np

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.tensors.columns import Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec


def sparse_parts(value: Array | Ragged, spec: TensorSpec) -> tuple[Array, Array, Array]:
    """Return the indices, values and shape. Zeros and empty strings are left out."""
    # The graph would take the sizes on trust, since they are only the values of a tensor.
    if not isinstance(value, np.ndarray) or not value.ndim or not spec.fits(value.shape):
        raise InvalidInput(
            f"sparse input {spec}: expected dense rows of that shape, got {list(value.shape)}"
        )
    is_present = value.astype(bool)
    if spec.dtype.kind == "int" and (spec.shape or (-1,))[-1] == -1 and not is_present.all():
        raise InvalidInput(
            f"sparse input {spec}: a 0 could be an id or a gap, so send the input's indices, "
            "values and shape under the names that `inspect` shows"
        )
    indices = np.ascontiguousarray(np.argwhere(is_present), np.int64)
    return indices, value[is_present], np.array(value.shape, np.int64)
