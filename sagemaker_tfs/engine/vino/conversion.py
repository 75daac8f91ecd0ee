"""Have OpenVINO convert one signature of a SavedModel."""

import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from sagemaker_tfs.engine.vino import Unsupported, assertions, checks
from sagemaker_tfs.models import graphs
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE

_TYPES = re.compile(r"DT_(FLOAT|BOOL|U?INT\d+)")
# OpenVINO converts these, but drops them, draws other numbers, or may not find a table's contents.
_DIFFERENT = re.compile(r"CheckNumerics|(Stateless)?(Random|Multinomial|Truncated)|LookupTable")
_NO_RULE = re.compile(r"(?:No conversion rule found for operations|Conversion is failed for): (.+)")
_INIT_SIGNATURE = "__saved_model_init_op"


class Converted(NamedTuple):
    model: Any
    inputs: dict[str, int]  # by TensorFlow's names. An input that nothing reads may be absent.
    outputs: dict[str, int]
    problems: list[str]  # The model's last output has a boolean for each, which is false if so.


def convert(core: Any, folder: Path, original: tf.MetaGraphDef, name: str) -> Converted:
    saved = tf.SavedModel(meta_graphs=[original])
    meta_graph, definition = saved.meta_graphs[0], original.signature_def[name]
    graph = graphs.Graph(meta_graph.graph_def)
    _check_supported(graph, original, definition)
    conditions = assertions.expose(graph, definition)
    # OpenVINO reads only the default signature, and renames an output that has an input's name.
    meta_graph.ClearField("signature_def")
    meta_graph.meta_info_def.tags[:] = ["serve"]
    only = meta_graph.signature_def[DEFAULT_SIGNATURE]
    fed = {info.name: info.dtype for info in definition.inputs.values()}
    fetched = dict.fromkeys(conditions, tf.DT_BOOL)
    fetched |= {info.name: info.dtype for info in definition.outputs.values()}
    inputs, outputs = _list(only.inputs, "fed", fed), _list(only.outputs, "fetched", fetched)
    with tempfile.TemporaryDirectory(prefix="smtfs-") as scratch:
        Path(scratch, MODEL_FILE).write_bytes(saved.SerializeToString())
        if (folder / "variables").exists():
            Path(scratch, "variables").symlink_to(folder.absolute() / "variables")
        try:
            model = core.read_model(scratch)
        except RuntimeError as error:
            if unknown := _NO_RULE.findall(str(error)):
                raise Unsupported(
                    f"uses the op {', '.join(unknown)}, which it cannot convert"
                ) from None
            raise
    parameters = _positions(model.inputs, inputs)
    for index, port in enumerate(model.inputs):
        if index not in parameters.values():
            raise Unsupported(f"needs a value for {port.get_node().get_friendly_name()!r}")
    results = _positions(model.outputs, outputs)
    if missing := fetched.keys() - results.keys():
        raise Unsupported(f"has the constant output {min(missing)!r}, which OpenVINO drops")
    found = [
        (model.get_results()[results[tensor]].input_value(0), f"assertion failed: {assertion!r}")
        for tensor, assertion in conditions.items()
    ]
    found += checks.find(model)
    if found:
        flat = (ops.reshape(passes, np.array([-1]), False) for passes, _ in found)
        verdicts = [ops.reduce_logical_and(passes, np.array([0]), True) for passes in flat]
        model.add_results([ops.result(ops.concat(verdicts, 0))])
    return Converted(model, parameters, results, [problem for _, problem in found])


def _check_supported(
    graph: graphs.Graph, meta_graph: tf.MetaGraphDef, definition: tf.SignatureDef
) -> None:
    for name, info in (*definition.inputs.items(), *definition.outputs.items()):
        if not info.name:
            raise Unsupported(f"has the sparse or ragged tensor {name!r}")
        if not _TYPES.fullmatch(kind := tf.DataType.Name(info.dtype)):
            raise Unsupported(f"has {name!r} as {kind}, and not as float32, bool or an integer")
    for name, info in definition.inputs.items():
        node = graph.nodes.get(graphs.node_name(info.name))
        if node is None or node.op != "Placeholder":
            raise Unsupported(f"has the input {name!r}, which is not a Placeholder")
    for node, scope in graph.reached_by(definition):
        if graphs.changes_state([(node, scope)]):
            raise Unsupported(f"changes the model's state, with the op {node.op}")
        if _DIFFERENT.match(node.op):
            raise Unsupported(f"uses the op {node.op}, which may not work as in TensorFlow")
    for node, scope in graph.reached_by(
        meta_graph.signature_def.get(_INIT_SIGNATURE, tf.SignatureDef())
    ):
        if graphs.changes_state([(node, scope)]):
            raise Unsupported(f"needs the op {node.op} to run when the model is loaded")


def _list(infos: Any, prefix: str, tensors: dict[str, Any]) -> dict[str, str]:
    """Add the tensors to one side of a signature, and return the name that each has there."""
    names = {tensor: f"sagemaker_tfs_{prefix}_{index}" for index, tensor in enumerate(tensors)}
    for tensor, name in names.items():
        infos[name].name = tensor if ":" in tensor else f"{tensor}:0"
        infos[name].dtype = tensors[tensor]
    return names


def _positions(ports: list[ov.Output], names: dict[str, str]) -> dict[str, int]:
    found = {name: index for index, port in enumerate(ports) for name in port.get_names()}
    return {tensor: found[name] for tensor, name in names.items() if name in found}
