"""Edit a graph so that an engine loads it as tf.saved_model.load would."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models import graphs, traced_functions
from sagemaker_tfs.models.graphs import INIT_SIGNATURE, Graph, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import signatures

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
_EXTRA_ARGS = "SAGEMAKER_TFS_EXTRA_ARGS"
_TRAINING_TAGS = {"train", "training", "eval"}
_ON_EVERY_MACHINE = re.compile(
    r"(/job:localhost|/replica:0|/task:0|/(device:)?cpu(:[0*])?|/)*", re.IGNORECASE
)


def mend(saved: tf.SavedModel, has_checkpoint: bool) -> tuple[tf.MetaGraphDef, list[str]]:
    """Return the graph that will be served, and what had to be changed in it."""
    wanted = _engine_tags()
    meta_graph, mends = _choose_graph(saved, wanted), []
    if set(tags := meta_graph.meta_info_def.tags) != wanted:
        mends.append(f"the graph with the tags {list(tags)} is served")
        tags[:] = sorted(wanted)
    if not _outputs(meta_graph):
        name = traced_functions.add_signature(meta_graph)
        mends.append(f"it has no signature, so its function {name!r} is served as the default one")
    if devices := _free_devices(meta_graph.graph_def):
        mends.append(f"the engine chooses the devices, in place of {listed(devices)}")
    if has_checkpoint and (count := _add_saver(meta_graph)):
        mends.append(f"it has no saver, so one was added to restore {count} variables")
    if tables := _fill_tables(meta_graph):
        mends.append(f"the lookup tables {listed(tables)} are filled when it loads")
    return meta_graph, mends


def _engine_tags() -> set[str]:
    """Every command that reads a model must choose the graph that the engine will ask for."""
    given = re.findall(r"--saved_model_tags=['\"]?([^\s'\"]*)", os.environ.get(_EXTRA_ARGS, ""))
    return set(given[-1].split(",")) if given else {"serve"}


def _choose_graph(saved: tf.SavedModel, wanted: set[str]) -> tf.MetaGraphDef:
    tagged = [(set(graph.meta_info_def.tags), graph) for graph in saved.meta_graphs]
    for tags, graph in tagged:
        if tags == wanted:
            return graph
    if len(tagged) == 1:
        tags, graph = tagged[0]
        if not (tags & _TRAINING_TAGS and _trains(graph)):
            return graph
        problem = "its only graph runs in training mode"
    else:
        usable = [pair for pair in tagged if not pair[0] & {"tpu", *_TRAINING_TAGS}]
        usable = [pair for pair in usable if "serve" in pair[0]] or usable
        if len(usable) == 1 and wanted == {"serve"}:
            return usable[0][1]
        problem = "it is not clear which of its graphs to serve"
    example = ",".join(sorted(tagged[0][0]))
    found = " and ".join(str(sorted(tags)) for tags, _ in tagged)
    raise SetupError(
        f"{problem}: expected the tags {sorted(wanted)}, got {found}. Export a graph for inference "
        f"with those tags, or choose one with {_EXTRA_ARGS}=--saved_model_tags={example}"
    )


def _trains(meta_graph: tf.MetaGraphDef) -> bool:
    """Many a graph for inference is tagged `train`, so look for dropout and batch statistics."""
    graph = Graph(meta_graph.graph_def)
    reached = graph.reached_by(tf.SignatureDef(outputs=_outputs(meta_graph)))
    return (
        graphs.changes_state(reached)
        or any("Random" in node.op for node, _ in reached)
        or any(_uses_batch_statistics(node) for node, _ in reached)
        or any("AssignMovingAvg" in name for name in graph.nodes)
    )


def _uses_batch_statistics(node: tf.NodeDef) -> bool:
    # An export may leave out an attribute that has its default, which here is true.
    is_training = "is_training" not in node.attr or node.attr["is_training"].b
    return node.op.startswith("FusedBatchNorm") and is_training


def _outputs(meta_graph: tf.MetaGraphDef) -> dict[str, tf.TensorInfo]:
    """Return all that a client can fetch, by tensor name."""
    names = set[str]()
    for signature in signatures.from_protos(meta_graph.signature_def):
        for info in meta_graph.signature_def[signature].outputs.values():
            names.update(part.name for part in (info, *info.composite_tensor.components))
            names.add(info.coo_sparse.values_tensor_name)
    return {name: tf.TensorInfo(name=name) for name in names}


def _free_devices(graph: tf.GraphDef) -> set[str]:
    """Drop the devices of the machine that trained it. What was kept off the GPU stays off it."""
    dropped = set()
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            if node.device and not _ON_EVERY_MACHINE.fullmatch(node.device):
                dropped.add(node.device)
                is_cpu = re.search(r"[/:]cpu(:|$)", node.device, re.IGNORECASE)
                node.device = "/device:CPU:0" if is_cpu else ""
    return dropped


def _init_ops(meta_graph: tf.MetaGraphDef) -> list[str]:
    """Find what runs after the restore, in the order in which TensorFlow's loaders look."""
    if signature := meta_graph.signature_def.get(INIT_SIGNATURE):
        return [info.name for info in signature.outputs.values()]
    main_op = _collection(meta_graph, "saved_model_main_op")
    return main_op or _collection(meta_graph, "legacy_init_op")


def _collection(meta_graph: tf.MetaGraphDef, name: str) -> list[str]:
    return list(meta_graph.collection_def.get(name, tf.CollectionDef()).node_list.value)


def _add_saver(meta_graph: tf.MetaGraphDef) -> int:
    """A TF Hub module of TensorFlow 1 has a checkpoint, keyed by node names, and no saver."""
    if meta_graph.HasField("saver_def"):
        return 0
    graph, graph_def = Graph(meta_graph.graph_def), meta_graph.graph_def
    at_load = {node.name for node in graph.needed_for(_init_ops(meta_graph))}
    used = graph.needed_for(_outputs(meta_graph))
    variables = [node for node in used if node.op in VARIABLE_OPS and node.name not in at_load]
    if not variables:
        return 0

    def strings(*values: str) -> str:
        shape = {"dim": [{"size": len(values)}]}
        tensor = {"dtype": tf.DT_STRING, "tensor_shape": shape}
        value = {"tensor": {**tensor, "string_val": [text.encode() for text in values]}}
        return graphs.add_node(graph_def, "Const", dtype={"type": tf.DT_STRING}, value=value)

    types = [attribute(node, "dtype").type for node in variables]
    path = graphs.add_node(graph_def, "Placeholder", dtype={"type": tf.DT_STRING})
    keys, slices = strings(*(node.name for node in variables)), strings(*[""] * len(variables))
    read = graphs.add_node(
        graph_def, "RestoreV2", path, keys, slices, dtypes={"list": {"type": types}}
    )
    assignments = []
    for index, (node, dtype) in enumerate(zip(variables, types, strict=True)):
        op, key = ("AssignVariableOp", "dtype") if node.op == "VarHandleOp" else ("Assign", "T")
        attributes = {key: {"type": dtype}}
        assignments.append(
            graphs.add_node(graph_def, op, node.name, f"{read}:{index}", **attributes)
        )
    saver = meta_graph.saver_def
    saver.filename_tensor_name = saver.save_tensor_name = f"{path}:0"
    saver.restore_op_name = _group(graph_def, assignments)
    return len(variables)


def _fill_tables(meta_graph: tf.MetaGraphDef) -> set[str]:
    """Run at load the initializers of the tables that a signature reads and nothing fills."""
    graph, init_ops = Graph(meta_graph.graph_def), _init_ops(meta_graph)
    if not _tables(graph.nodes.values()):
        return set()
    used = graph.needed_for(_outputs(meta_graph))
    at_load = graph.needed_for([*init_ops, meta_graph.saver_def.restore_op_name])
    empty = _tables(used) - _tables(at_load)
    chosen, filled = [], set[str]()
    in_requests = {node.name for node in used}
    for name in _initializers(meta_graph, graph):
        needed = graph.needed_for([name])
        needs_feed = any(node.op == "Placeholder" for node in needed)
        if (tables := _tables(needed) & empty - filled) and not needs_feed:
            filled |= tables
            if name not in in_requests:
                chosen.append(name)
    if not chosen:
        return set()
    init_op = _group(meta_graph.graph_def, [*init_ops, *chosen])
    meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name = init_op
    return filled


def _tables(nodes: Iterable[tf.NodeDef]) -> set[str]:
    """Nodes with the same shared_name are one table."""
    return {
        attribute(node, "shared_name").s.decode(errors="replace") or node.name
        for node in nodes
        if "HashTable" in node.op
    }


def _initializers(meta_graph: tf.MetaGraphDef, graph: Graph) -> Iterator[str]:
    yield from map(node_name, _collection(meta_graph, "table_initializer"))
    # A graph that was frozen or imported has lost its collections.
    by_table = defaultdict(list)
    for node in graph.nodes.values():
        if node.op.startswith(("InitializeTable", "LookupTableImport")) and node.input:
            by_table[node_name(node.input[0])].append(node.name)
    for table, names in by_table.items():
        if len(names) == 1 and graph.nodes.get(table, tf.NodeDef()).op.startswith("HashTable"):
            yield names[0]


def _group(graph: tf.GraphDef, names: Iterable[str]) -> str:
    return graphs.add_node(graph, "NoOp", *(f"^{node_name(name)}" for name in names))
