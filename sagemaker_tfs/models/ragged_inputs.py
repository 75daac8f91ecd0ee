"""Find the ragged inputs that an export split into plain ones, such as args_0 and args_0_1.

Two plain inputs can have those very names and types, so the names alone prove nothing.
"""

import re
from collections.abc import Iterator, Sequence

from sagemaker_tfs.models.graphs import Graph, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf

# An argument is its key in a dict (or ""), its number of tensors, and whether it is ragged.
_Argument = tuple[str, int, bool]
_GENERATED_NAME = re.compile(r"args_\d+(_\d+)?")
_READS_ROW_SPLITS = re.compile(
    r"(^|/)Ragged(SplitsToSegmentIds|RowLengths|ToTensor|ToSparse|BoundingBox|NRows)(_\d+)?/"
)


def find(
    graph: Graph, objects: tf.SavedObjectGraph, signature: tf.SignatureDef
) -> dict[str, tuple[str, ...]]:
    """Return each ragged input's parts: its values, then its row splits from the outside in.

    A plain input that lost its name beside them is returned too, as its one part.
    """
    if not any(_may_be_splits(info) for info in signature.inputs.values()):
        return {}
    fed = {node_name(info.name): name for name, info in signature.inputs.items()}
    outer = graph.needed_for((info.name for info in signature.outputs.values()), fed)
    # The signature calls a wrapper, which calls the user's function.
    wrapper, given = _call(graph, outer, fed)
    function, given = _call(graph, wrapper.node_def, given)
    if saved := objects.concrete_functions.get(function.signature.name):
        arguments = list(_arguments(saved.canonicalized_input_signature, ""))
    else:
        arguments = _by_use(function, list(given))
    names, found = list(given.values()), {}
    if not len(names) == len(fed) == sum(count for _, count, _ in arguments):
        return {}
    for key, count, is_ragged in arguments:
        parts, names = tuple(names[:count]), names[count:]
        is_free = key and key not in signature.inputs and key not in found
        if is_ragged and count > 1 and all(_may_be_splits(signature.inputs[p]) for p in parts[1:]):
            found[key if is_free else parts[0]] = parts
        elif is_free and count == 1 and _GENERATED_NAME.fullmatch(parts[0]):
            found[key] = parts
    return found if any(len(parts) > 1 for parts in found.values()) else {}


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


def _arguments(value: tf.StructuredValue, key: str) -> Iterator[_Argument]:
    """Flatten a function's arguments in the order that TensorFlow does."""
    if value.HasField("tensor_spec_value"):
        yield key, 1, False
    elif value.HasField("type_spec_value"):
        spec = value.type_spec_value
        is_ragged = spec.type_spec_class == tf.TypeSpecProto.RAGGED_TENSOR_SPEC
        yield key, spec.num_flat_components, is_ragged
    for item in (*value.list_value.values, *value.tuple_value.values):
        yield from _arguments(item, "")
    for name in sorted(value.dict_value.fields):
        yield from _arguments(value.dict_value.fields[name], name)
    for pair in value.named_tuple_value.values:
        yield from _arguments(pair.value, pair.key)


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
            arguments[-1] = "", arguments[-1][1] + 1, True
        else:
            arguments.append(("", 1, False))
    return arguments
