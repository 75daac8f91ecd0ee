"""Save a TensorFlow 1 session's graph as a SavedModel with one signature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, METHOD_PREFIX


def save(
    session: Any, target: Path, fed: Mapping[str, Any], fetched: Mapping[str, Any], main_op: Any
) -> None:
    """`main_op`, unless it is None, runs when the model loads."""
    describe = tf.compat.v1.saved_model.build_tensor_info
    sides = ({key: describe(tensor) for key, tensor in side.items()} for side in (fed, fetched))
    signature = tf.compat.v1.saved_model.build_signature_def(*sides, f"{METHOD_PREFIX}predict")
    builder = tf.compat.v1.saved_model.Builder(str(target))
    builder.add_meta_graph_and_variables(
        session,
        ["serve"],
        {DEFAULT_SIGNATURE: signature},
        main_op=main_op,
        strip_default_attrs=True,  # so that an older TF Serving loads it
    )
    builder.save()
