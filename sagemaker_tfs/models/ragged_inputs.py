"""Find the ragged, sparse and dict inputs that an export split, as into args_0 and args_0_1.

Two plain inputs can have those very names and types, so the names alone prove nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sagemaker_tfs.models.graphs import Graph, attribute, leaves, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.signatures import shape_of
from sagemaker_tfs.tensors.traits import SPARSE_PARTS, Sparse

_GENERATED_NAME = re.compile(r"args_\d+(_\d+)?")
_READS_ROW_SPLITS = re.compile(
    r"(^|/)Ragged(SplitsToSegmentIds|RowLengths|ToTensor|ToSparse|BoundingBox|NRows)(_\d+)?/"
)


class _Argument(NamedTuple):
    key: str  # in a dict, or ""
    size: int = 1  # in tensors
    is_ragged: bool = False
    sparse: tf.TypeSpecProto | None = None


@dataclass
class Found:
    """The inputs by their own names, as Traits describes them."""

    ragged: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sparse: dict[str, Sparse] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)


def find(graph: Graph, objects: tf.SavedObjectGraph, signature: tf.SignatureDef) -> Found:
    fed = {node_name(info.name): name for name, info in signature.inputs.items()}
    outer = graph.needed_for((info.name for info in signature.outputs.values()), fed)
    # The signature calls a wrapper, which calls the user's function.
    wrapper, given = _call(graph, outer, fed)
    function, given = _call(graph, wrapper.node_def, given)
    if saved := objects.concrete_functions.get(function.signature.name):
        arguments = list(_arguments(saved.canonicalized_input_signature))
    else:
        arguments = _by_use(function, list(given))
        if len(arguments) == len(given):
            arguments = list(_by_shape(signature, list(given.values())))
    names, found = list(given.values()), Found()
    if not len(names) == len(fed) == sum(argument.size for argument in arguments):
        return found
    keys = [argument.key for argument in arguments]
    are_numbered = _are_numbered(names) and all(keys)
    for key, size, is_ragged, sparse in arguments:
        parts, names = tuple(names[:size]), names[size:]
        is_free = key and key not in signature.inputs and keys.count(key) == 1
        name = key if is_free or not parts else parts[0]
        if is_ragged and size > 1 and all(_may_be_splits(signature.inputs[p]) for p in parts[1:]):
            found.ragged[name] = parts
        elif sparse is not None and size == len(SPARSE_PARTS):
            found.sparse[name] = Sparse(parts, dense_shape(sparse))
        elif is_free and size == 1 and (are_numbered or _GENERATED_NAME.fullmatch(parts[0])):
            found.renamed[key] = parts[0]
    is_dict = are_numbered and len(found.renamed) == len(fed)
    return found if found.ragged or found.sparse or is_dict else Found()


def dense_shape(sparse: tf.TypeSpecProto) -> tuple[int, ...] | None:
    for _, value in leaves(sparse.type_state):
        if value.HasField("tensor_shape_value"):
            return shape_of(value.tensor_shape_value)
    return None


def _are_numbered(names: list[str]) -> bool:
    """The tensors of a dict are named after its parameter: inputs, inputs_1 and so on."""
    if len(names) < 2:
        return names == ["inputs"]
    return names[1:] == [f"{names[0]}_{index}" for index in range(1, len(names))]


def _may_be_splits(info: tf.TensorInfo) -> bool:
    return info.dtype in (tf.DT_INT32, tf.DT_INT64) and len(info.tensor_shape.dim) == 1


def _call(
    graph: Graph, nodes: Sequence[tf.NodeDef], fed: dict[str, str]
) -> tuple[tf.FunctionDef, dict[str, str]]:
    """Follow the inputs into the one function called, and name them by its arguments, in order."""
    calls = [node for node in nodes if node.op.endswith("PartitionedCall")]
    function = len(calls) == 1 and graph.functions.get(attribute(calls[0], "f").func.name)
    if not function:
        return tf.FunctionDef(), {}
    pairs = zip(function.signature.input_arg, map(node_name, calls[0].input), strict=False)
    return function, {argument.name: fed[source] for argument, source in pairs if source in fed}


def _arguments(call: tf.StructuredValue) -> Iterator[_Argument]:
    for key, value in leaves(call):
        spec = value.type_spec_value
        if value.HasField("tensor_spec_value"):
            yield _Argument(key)
        elif spec.type_spec_class == tf.TypeSpecProto.SPARSE_TENSOR_SPEC:
            yield _Argument(key, len(SPARSE_PARTS), sparse=spec)
        elif value.HasField("type_spec_value"):
            is_ragged = spec.type_spec_class == tf.TypeSpecProto.RAGGED_TENSOR_SPEC
            yield _Argument(key, spec.num_flat_components, is_ragged)


def _by_shape(signature: tf.SignatureDef, names: list[str]) -> Iterator[_Argument]:
    """For a function saved without its arguments, see which have the form of a sparse tensor."""
    while names:
        infos = [signature.inputs[name] for name in names[:3]]
        shapes = [shape_of(info.tensor_shape) or () for info in infos]
        is_sparse = (
            len(shapes[-1]) == 1
            and shapes == [(-1, *shapes[-1]), (-1,), shapes[-1]]
            and infos[0].dtype == infos[2].dtype == tf.DT_INT64
            and all(re.search(r"_\d+$", name) for name in names[1:3])
        )
        argument = _Argument("", 3, sparse=tf.TypeSpecProto()) if is_sparse else _Argument("")
        yield argument
        names = names[argument.size :]


def _by_use(function: tf.FunctionDef, names: list[str]) -> list[_Argument]:
    """For a function saved without its arguments, see which are read as row splits."""
    splits, refused = set[str](), set[str]()
    for node in function.node_def:
        if _READS_ROW_SPLITS.search(node.name):
            # The ops that convert a ragged tensor take its values too.
            is_conversion = node.op.startswith("RaggedTensorTo")
            first = {"RaggedTensorToTensor": 3}.get(node.op, 0)
            last = -1 if node.op == "RaggedTensorToSparse" else None
            if is_conversion or node.op in ("StridedSlice", "Shape"):
                splits.update(node.input[first:last])
        elif "RowPartitionFrom" in node.name or "RaggedFrom" in node.name:
            refused.update(node.input)  # The function builds a ragged tensor from plain inputs.
    arguments: list[_Argument] = []
    for name in names:
        if name in splits - refused and arguments and re.search(r"_\d+$", name):
            arguments[-1] = _Argument("", arguments[-1].size + 1, True)
        else:
            arguments.append(_Argument(""))
    return arguments
