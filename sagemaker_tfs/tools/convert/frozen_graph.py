"""Write a frozen graph, a GraphDef whose weights are constants, as a SavedModel."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models import faults, op_packages
from sagemaker_tfs.models.graphs import Graph, node_name
from sagemaker_tfs.protos import tensorflow as protos
from sagemaker_tfs.tools.convert import session_export, unsafe_ops
from sagemaker_tfs.tools.convert.options import Options

Nodes = dict[str, Any]
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_TABLES = (
    *("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2"),
    *("MutableHashTableOfTensorsV2", "MutableDenseHashTableV2"),
)
_FILLS_A_TABLE = ("InitializeTable", "LookupTableImport")
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NEVER_OUTPUTS = (*_PLACEHOLDERS, "PlaceholderWithDefault", "NoOp", "Assert")


def write(source: Path, target: Path, options: Options) -> None:
    try:
        _write(source, tf.compat.v1.GraphDef.FromString(source.read_bytes()), target, options)
    except DecodeError:
        raise SetupError(f"cannot parse {source}: it is truncated or corrupt") from None
    except (ValueError, TypeError, tf.errors.OpError) as error:
        reason = faults.with_remedy(str(error)[:600])
        raise SetupError(f"{source} is not a graph that TensorFlow can load: {reason}") from None


def _write(source: Path, whole: Any, target: Path, options: Options) -> None:
    nodes = {node.name: node for node in whole.node}
    for flag, names in (("--inputs", options.inputs), ("--outputs", options.outputs)):
        if unknown := [name for name in names if node_name(name) not in nodes]:
            raise SetupError(f"{flag}: expected nodes of the graph, got {listed(unknown)}")
    cuts = {node_name(name) for name in options.inputs}
    ends = options.outputs or _ends(nodes, cuts)
    needed = _upstream(nodes, ends, cuts)
    if variables := _having(nodes, needed, _VARIABLES):
        raise SetupError(
            f"{source} is not frozen: it lacks the values of the variables {listed(variables)}. "
            "Export a SavedModel, or freeze it with convert_variables_to_constants"
        )
    if unused := cuts - needed:
        raise SetupError(f"--inputs: the outputs {listed(ends)} do not use {listed(unused)}")
    if cuts and (left_out := _left_out(nodes, needed, ends, options.inputs)):
        raise SetupError(f"--inputs: the outputs {listed(ends)} also need {listed(left_out)}")
    fillers = _table_fillers(source, nodes, needed)
    graph_def = _pruned(whole, _upstream(nodes, [*ends, *fillers], ()))
    unsafe_ops.check(source, _ops_run(whole, ends, cuts) | _ops_run(whole, fillers, ()))
    op_packages.load(op_packages.used_by(graph_def))
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        if options.outputs:
            fetched = [_tensor(graph, name) for name in ends]
        else:
            fetched = [t for name in ends for t in graph.get_operation_by_name(name).outputs]
        fed = [_tensor(graph, name) for name in options.inputs or _inputs(nodes, needed)]
        if not fed or not fetched:
            raise SetupError(
                f"{source} has no placeholder that leads to an output; "
                "name its tensors with --inputs and --outputs"
            )
        inputs, outputs = ({t.name.removesuffix(":0"): t for t in side} for side in (fed, fetched))
        main_op = tf.group(*map(graph.get_operation_by_name, fillers)) if fillers else None
        session_export.save(session, target, inputs, outputs, main_op)


def _ends(nodes: Nodes, cuts: Collection[str]) -> list[str]:
    """Find the nodes that depend on an input, and whose results nothing reads."""
    readers: dict[str, list[str]] = {}
    for node in nodes.values():
        for name in node.input:
            if not name.startswith("^"):
                readers.setdefault(node_name(name), []).append(node.name)
    pending = list(cuts) or _inputs(nodes, nodes)
    seen = set(pending)
    for name in pending:  # the list grows as readers are found
        new = set(readers.get(name, ())) - seen
        seen |= new
        pending += new
    # A control dependency, such as the test of an assertion, counts as used and so is no output.
    used = {node_name(name) for node in nodes.values() for name in node.input}
    # A stub of TensorFlow 1's `cond` is no output, since only one branch gives it a value.
    stubs = {
        name for switch in _having(nodes, seen, ["Switch"]) for name in readers.get(switch, ())
    }
    return sorted(name for name in seen - used - stubs if nodes[name].op not in _NEVER_OUTPUTS)


def _left_out(nodes: Nodes, needed: set[str], ends: list[str], inputs: list[str]) -> set[str]:
    """Find what is read and not fed: placeholders, and the other results of a node that is fed."""
    cuts = set(map(node_name, inputs))
    read = {*ends, *(tensor for name in needed - cuts for tensor in nodes[name].input)}
    at_cuts = {t.removesuffix(":0") for t in read if node_name(t) in cuts and t[0] != "^"}
    placeholders = set(_having(nodes, needed - cuts, _PLACEHOLDERS))
    return (at_cuts | placeholders) - {tensor.removesuffix(":0") for tensor in inputs}


def _ops_run(whole: Any, ends: Iterable[str], cuts: Iterable[str]) -> set[str]:
    """Name the ops that run. An input pipeline before or beside the inputs is not among them."""
    inputs, outputs = (
        {name: protos.TensorInfo(name=name) for name in side} for side in (cuts, ends)
    )
    signature = protos.SignatureDef(inputs=inputs, outputs=outputs)
    return {node.op for node, _ in Graph(whole).reached_by(signature)}


def _inputs(nodes: Nodes, among: Collection[str]) -> list[str]:
    """A placeholder with a default is a switch such as `is_training`, unless there is no other."""
    return _having(nodes, among, _PLACEHOLDERS) or _having(nodes, among, ["PlaceholderWithDefault"])


def _having(nodes: Nodes, among: Iterable[str], ops: Collection[str]) -> list[str]:
    return sorted(name for name in among if nodes[name].op in ops)


def _upstream(nodes: Nodes, ends: Iterable[str], cuts: Collection[str]) -> set[str]:
    seen, pending = set(), list(ends)
    while pending:
        if (name := node_name(pending.pop())) in nodes and name not in seen:
            seen.add(name)
            pending += () if name in cuts else nodes[name].input
    return seen


def _table_fillers(source: Path, nodes: Nodes, needed: set[str]) -> list[str]:
    """Find the nodes that fill the tables in use, to run when the model loads."""
    fillers = {
        node_name(node.input[0]): node.name
        for node in nodes.values()
        if node.op.startswith(_FILLS_A_TABLE) and node.input
    }
    tables = _having(nodes, needed, _TABLES)
    if empty := set(tables) - fillers.keys():
        raise SetupError(
            f"{source} lacks the contents of the lookup tables {listed(empty)}. "
            "Freeze it with init_all_tables among its outputs"
        )
    return [fillers[table] for table in tables if fillers[table] not in needed]


def _pruned(whole: Any, kept: set[str]) -> Any:
    """Keep only these nodes, and free them from the devices of the machine that trained them."""
    graph_def = tf.compat.v1.GraphDef(versions=whole.versions, library=whole.library)
    graph_def.node.extend(node for node in whole.node if node.name in kept)
    for group in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
        for node in group:
            node.device = ""
            node.attr.pop("_class", None)
    return graph_def


def _tensor(graph: Any, name: str) -> Any:
    try:
        return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
    except KeyError:
        raise SetupError(f"expected a tensor of the graph, got {name!r}") from None
