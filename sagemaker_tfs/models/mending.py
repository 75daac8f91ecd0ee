"""Edit saved_model.pb, without TensorFlow, so that an engine can run what Python can."""

from collections import defaultdict
from collections.abc import Iterator

from sagemaker_tfs.models.graphs import INIT_SIGNATURE, Graph, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.columns import ragged_suffixes
from sagemaker_tfs.tensors.traits import SPARSE_PARTS

_Infos = dict[str, tf.TensorInfo]


def join_twin_variables(graph: Graph, meta_graph: tf.MetaGraphDef) -> int:
    """Mend Keras 3 under tf.saved_model.save, and return how many variables that took.

    Such an export has two variables for each weight. The checkpoint fills one, and the signatures
    read the other, which nothing fills. The first one's initializer reads the second, which shows
    the pair. Giving both the same shared_name makes them one variable.
    """
    copies: dict[str, list[tf.NodeDef]] = defaultdict(list)
    assigned = set()
    for node in graph.nodes.values():
        if node.op == "AssignVariableOp" and len(node.input) >= 2:
            assigned.add(node_name(node.input[0]))
            target, read = (graph.nodes.get(node_name(name)) for name in node.input[:2])
            if target and read and read.op == "ReadVariableOp":
                copies[node_name(read.input[0])].append(target)
    if not copies:
        return 0
    at_load = [meta_graph.saver_def.restore_op_name]
    read_later: list[str] = []
    for name, signature in meta_graph.signature_def.items():
        outputs = [info.name for info in signature.outputs.values()]
        (at_load if name == INIT_SIGNATURE else read_later).extend(outputs)
    filled = {node.name for node in graph.needed_for(at_load)}
    count = 0
    for node in graph.needed_for(read_later):
        twins = [twin for twin in copies.get(node.name, ()) if twin.name in filled]
        is_empty = node.name not in filled and node.name not in assigned
        if is_empty and len(twins) == 1 and _are_alike(node, twins[0]):
            node.attr["shared_name"].s = attribute(twins[0], "shared_name").s
            count += 1
    return count


def _are_alike(first: tf.NodeDef, second: tf.NodeDef) -> bool:
    return (
        first.op == second.op == "VarHandleOp"
        and all(
            attribute(first, a) == attribute(second, a) for a in ("dtype", "shape", "container")
        )
        and attribute(second, "shared_name").s not in (b"", attribute(first, "shared_name").s)
    )


def list_parts(signature: tf.SignatureDef) -> Iterator[tuple[str, str, str, tuple[str, ...]]]:
    """Replace each ragged or sparse tensor, which engines cannot fetch, by its plain parts.

    Yield its side (input or output), its kind, its name, and the names of its parts.
    """
    for side, infos in ("input", signature.inputs), ("output", signature.outputs):
        for name in sorted(infos):
            kind, parts = _parts(infos[name])
            parts = {name + suffix: part for suffix, part in parts.items()}
            if parts and not any(part in infos for part in parts):
                for part, info in parts.items():
                    infos[part].CopyFrom(info)
                del infos[name]
                yield side, kind, name, tuple(parts)


def _parts(info: tf.TensorInfo) -> tuple[str, _Infos]:
    components, kind = list(info.composite_tensor.components), "composite"
    suffixes = [f".{index}" for index in range(len(components))]
    spec_class = info.composite_tensor.type_spec.type_spec_class
    if info.HasField("coo_sparse"):
        components = _sparse_components(info)
    if info.HasField("coo_sparse") or spec_class == tf.TypeSpecProto.SPARSE_TENSOR_SPEC:
        kind, suffixes = "sparse", [f".{part}" for part in SPARSE_PARTS]
    elif spec_class == tf.TypeSpecProto.RAGGED_TENSOR_SPEC:
        kind, suffixes = "ragged", ragged_suffixes(len(components) - 1)
    if len(suffixes) != len(components) or not all(part.name for part in components):
        return kind, {}
    return kind, dict(zip(suffixes, components, strict=True))


def _sparse_components(info: tf.TensorInfo) -> list[tf.TensorInfo]:
    rank, names = len(info.tensor_shape.dim) or -1, info.coo_sparse
    return [
        tf.TensorInfo(name=name, dtype=dtype, tensor_shape={"dim": [{"size": s} for s in shape]})
        for name, dtype, shape in (
            (names.indices_tensor_name, tf.DT_INT64, (-1, rank)),
            (names.values_tensor_name, info.dtype, (-1,)),
            (names.dense_shape_tensor_name, tf.DT_INT64, (rank,)),
        )
    ]
