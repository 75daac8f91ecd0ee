"""Write a Keras file as a SavedModel that keeps its input and output names."""

import importlib.util
import io
import tempfile
from contextlib import redirect_stdout
from inspect import Parameter, Signature
from keyword import iskeyword
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from sagemaker_tfs.errors import SetupError, install_hint
from sagemaker_tfs.models import discovery, op_packages, sniffing
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE
from sagemaker_tfs.tools.convert import keras_file, unsafe_ops


def write(source: Path, target: Path) -> None:
    file = keras_file.read(source)
    weights = discovery.weights_of(source) if file.suffix == ".json" else source
    library = keras
    if file.is_keras2 and importlib.util.find_spec("tf_keras"):
        import tf_keras

        from sagemaker_tfs.tools.convert import keras2_safety

        keras2_safety.check(source, file.config, weights)
        library = tf_keras
    try:
        if file.is_keras2 and library is keras and "'hard_sigmoid'" in str(file.config):
            raise SetupError("the answers would differ, since Keras 3 redefined hard_sigmoid")
        _export(library, _load(library, source, file.suffix, weights), source, target)
    except SetupError as error:
        if not file.is_keras2 or library is not keras:
            raise
        # Keras 3 reads only the simpler files of Keras 2.
        raise SetupError(
            f"{source} is from Keras {file.version}, and needs tf-keras, "
            f"{install_hint('keras2')}. Without it, {error}"
        ) from None
    for graph in parse_saved_model(str(target)).meta_graphs:
        functions = graph.graph_def.library.function
        savers = ("__inference__traced_save_", "__inference__traced_restore_")
        for function in [f for f in functions if f.signature.name.startswith(savers)]:
            functions.remove(function)
        unsafe_ops.check(source, op_packages.used_by(graph.graph_def))


def _load(library: Any, source: Path, suffix: str, weights: Path) -> Any:
    # tf_keras writes an initializer's array to HDF5 in a form that it cannot read back.
    known = None if library is keras else {"__numpy__": lambda value, dtype: np.array(value, dtype)}
    with tempfile.TemporaryDirectory() as folder:
        if weights != source:
            is_legacy = sniffing.LAYER_NAMES & (sniffing.hdf5_attributes(weights) or set())
            suffix = ".h5" if is_legacy else ".weights.h5"
        link = Path(folder, "model" + suffix)  # Keras takes the format from the name
        link.symlink_to(weights.absolute())
        try:
            # Safe mode refuses a file that would run its own Python code.
            if weights == source:
                model = library.models.load_model(str(link), known, compile=False, safe_mode=True)
            else:  # Keras 3 is in safe mode here too, and a file of Keras 2 has been checked.
                model = library.models.model_from_json(source.read_text("utf-8"), known)
                model.load_weights(str(link))
        except Exception as error:
            reason = str(error).replace(str(link), str(weights))[:600]
            raise SetupError(f"Keras cannot load {source} in safe mode: {reason}") from None
    if library is not keras:
        for layer in model.submodules:
            if isinstance(layer, library.layers.Discretization):
                layer.finalize_state()  # without this, a .keras file puts all values in bin 0
    return model


def _export(library: Any, model: Any, source: Path, target: Path) -> None:
    if not (inputs := getattr(model, "inputs", None)):
        raise SetupError(f"{source} declares no inputs; build it with keras.Input")
    tree = keras.tree if library is keras else tf.nest
    structure = inputs[0] if isinstance(model, library.Sequential) else model.input
    flat = tree.flatten(structure)
    is_named = isinstance(structure, dict) and len(structure) == len(flat)
    own_names = [tensor.name for tensor in flat] if library is keras else model.input_names
    names = sorted(structure) if is_named else own_names
    specs = [_spec(tensor, name) for name, tensor in zip(names, flat, strict=True)]

    def serve(*tensors: Any) -> dict[str, Any]:
        result = model(tree.pack_sequence_as(structure, list(tensors)), training=False)
        if isinstance(result, dict):
            return result
        outputs = tree.flatten(result)
        keys = getattr(model, "output_names", None) or [model.layers[-1].name]
        if len(set(keys)) != len(outputs):
            keys = [f"output_{index}" for index in range(len(outputs))]
        return dict(zip(keys, outputs, strict=True))

    is_ragged = any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs)
    if is_ragged and all(name.isidentifier() and not iskeyword(name) for name in names):
        # A ragged spec has no name, so its input takes the parameter's.
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(serve)["__signature__"] = Signature(parameters)
    archive = library.export.ExportArchive()
    try:
        archive.track(model)
        archive.add_endpoint(DEFAULT_SIGNATURE, serve, input_signature=specs)
        with redirect_stdout(io.StringIO()):  # tf_keras cannot be told to keep quiet
            archive.write_out(str(target))
    except Exception as error:
        raise SetupError(f"Keras cannot export {source}: {str(error)[:600]}") from None


def _spec(tensor: Any, name: str) -> Any:
    declared = getattr(tensor, "type_spec", None)
    if isinstance(declared, tf.RaggedTensorSpec):
        return declared
    return tf.TensorSpec(tensor.shape, tensor.dtype, name)
