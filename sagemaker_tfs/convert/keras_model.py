"""Write a Keras file as a SavedModel that keeps its input and output names."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE


def write(source: Path, target: Path) -> None:
    try:
        # Safe mode refuses a file that would run its own Python code.
        model = keras.saving.load_model(source, compile=False, safe_mode=True)
    except Exception as error:
        reason = str(error)[:600]
        raise SetupError(f"Keras cannot load {source} in safe mode: {reason}") from None
    try:
        inputs = model.inputs
    except AttributeError:
        raise SetupError(f"{source} declares no inputs; build it with keras.Input") from None
    structure = inputs[0] if isinstance(model, keras.Sequential) else model.input
    flat = keras.tree.flatten(structure)
    is_named = isinstance(structure, dict) and len(structure) == len(flat)
    names = sorted(structure) if is_named else [tensor.name for tensor in flat]
    specs = [tf.TensorSpec(t.shape, t.dtype, name) for name, t in zip(names, flat, strict=True)]

    def serve(*tensors: Any) -> dict[str, Any]:
        result = model(keras.tree.pack_sequence_as(structure, list(tensors)), training=False)
        if isinstance(result, dict):
            return result
        outputs = keras.tree.flatten(result)
        keys = getattr(model, "output_names", None) or [model.layers[-1].name]
        if len(set(keys)) != len(outputs):
            keys = [f"output_{index}" for index in range(len(outputs))]
        return dict(zip(keys, outputs, strict=True))

    archive = keras.export.ExportArchive()
    archive.track(model)
    try:
        archive.add_endpoint(DEFAULT_SIGNATURE, serve, input_signature=specs)
        archive.write_out(str(target), verbose=False)
    except Exception as error:
        raise SetupError(f"Keras cannot export {source}: {str(error)[:600]}") from None
