"""Write a TF.js graph model as a SavedModel."""

import json
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import json_format

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models.graphs import node_name
from sagemaker_tfs.tools.convert import session_export, tfjs_graph, tfjs_weights

Entries = dict[str, dict[str, Any]]
_NEVER_OUTPUTS = ("Const", "Placeholder", "NoOp", "Assert")


def write(source: Path, target: Path, outputs: list[str]) -> None:
    try:
        _write(_read(source), source.parent, target, outputs)
    except KeyError as error:
        raise SetupError(f"{source} is not a whole TF.js graph model: it lacks {error}") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        json_format.Error,
        tf.errors.OpError,
    ) as error:
        raise SetupError(f"{source} is not a valid TF.js graph model: {error}") from None


def _read(source: Path) -> dict[str, Any]:
    model: dict[str, Any] = json.loads(source.read_bytes())
    topology = model["modelTopology"]
    if model.get("format") == "layers-model" or {"model_config", "class_name"} & topology.keys():
        raise SetupError(
            f"{source} is a TF.js layers model, and only graph models can be imported. Import the "
            "Keras file that it came from, or convert it with `tensorflowjs_converter "
            "--input_format=tfjs_layers_model --output_format=keras`"
        )
    return model


def _write(model: dict[str, Any], folder: Path, target: Path, wanted: list[str]) -> None:
    weights = tfjs_weights.read(folder, model.get("weightsManifest") or [])
    graph_def = tfjs_graph.build(model["modelTopology"], weights)
    metadata = model.get("userDefinedMetadata") or {}
    declared = metadata.get("signature") or model.get("signature") or {}  # as TF.js prefers
    inputs, outputs = _entries(declared.get("inputs")), _entries(declared.get("outputs"))
    outputs = _choose_outputs(
        graph_def, outputs, metadata.get("structuredOutputKeys") or [], wanted
    )
    init_name = None
    if initializer := model.get("modelInitializer"):
        made = _entries((model.get("initializerSignature") or {}).get("outputs")).values()
        by_id = {entry["resourceId"]: entry["name"] for entry in made if "resourceId" in entry}
        resources = {
            e["name"]: by_id[e["resourceId"]] for e in inputs.values() if "resourceId" in e
        }
        init_name = tfjs_graph.add_initializer(
            graph_def, tfjs_graph.build(initializer, weights), resources
        )
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        fetched = {key: _tensor(graph, entry) for key, entry in outputs.items()}
        fed = _choose_inputs(graph, inputs, fetched)
        main_op = graph.get_operation_by_name(init_name) if init_name else None
        session_export.save(session, target, fed, fetched, main_op)


def _entries(side: Entries | None) -> Entries:
    found: Entries = {}
    for key, entry in (side or {}).items():
        if (clean := key.removesuffix(":0")) in found:
            raise SetupError(f"the signature has both {clean!r} and {clean + ':0'!r}")
        found[clean] = {**entry, "name": entry.get("name") or key}
    return found


def _choose_outputs(
    graph_def: Any, declared: Entries, keys: list[str], wanted: list[str]
) -> Entries:
    if not declared:
        ends = (node for node in tfjs_graph.unconsumed(graph_def) if node.op not in _NEVER_OUTPUTS)
        declared = {node.name: {"name": node.name} for node in ends}
    if len(keys) == len(declared) and set(keys) != set(declared):
        declared = dict(zip(keys, declared.values(), strict=True))
    nodes = {node.name for node in graph_def.node}
    names = [name.removesuffix(":0") for name in wanted]
    if unknown := [name for name in names if name not in declared and node_name(name) not in nodes]:
        raise SetupError(
            f"--outputs: {listed(unknown)} is neither a node "
            f"nor one of the outputs {listed(declared)}"
        )
    if not names and not declared:
        raise SetupError("the graph has no signature and no unused node; name them with --outputs")
    return {name: declared.get(name, {"name": name}) for name in names} or declared


def _choose_inputs(graph: Any, declared: Entries, outputs: dict[str, Any]) -> dict[str, Any]:
    """Take what the outputs depend on, under the signature's names where it has them."""
    named = {e["name"]: key for key, e in declared.items() if "resourceId" not in e}
    keys = {_tensor(graph, declared[key]).op: key for key in named.values()}
    inputs, seen = {}, set()
    pending = [tensor.op for tensor in outputs.values()]
    while pending:
        if (op := pending.pop()) in seen:
            continue
        seen.add(op)
        if op in keys:
            inputs[keys[op]] = _tensor(graph, declared[keys[op]])
        elif op.type == "Placeholder":
            inputs[op.name] = op.outputs[0]
        else:
            pending += [tensor.op for tensor in op.inputs] + op.control_inputs
    return inputs


def _tensor(graph: Any, entry: dict[str, Any]) -> Any:
    name = entry["name"] if ":" in entry["name"] else f"{entry['name']}:0"
    try:
        tensor = graph.get_tensor_by_name(name)
    except KeyError:
        raise SetupError(
            f"the graph has no tensor {name!r}; choose others with --outputs"
        ) from None
    dimensions = (entry.get("tensorShape") or {}).get("dim")
    if tensor.shape.rank is None and dimensions:
        sizes = [int(dimension.get("size", 0)) for dimension in dimensions]
        tensor.set_shape([size if size >= 0 else None for size in sizes])
    return tensor
