"""Give a SavedModel that has no signature one that calls its only traced function.

The function is in the graph's library. The object graph says which arguments it takes, and which
variables, tables and constants it captures, which a call must pass after those arguments.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models import graphs
from sagemaker_tfs.models.graphs import Graph, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, METHOD_PREFIX, shape_of

_TRAINING_SWITCH = re.compile(r"(is_?)?train(ing)?(_mode)?", re.IGNORECASE)
_KERAS_INTERNAL = re.compile(r"_(?!_call__$).*|call_and_return_.*")
_VARIABLE_KEY = "/.ATTRIBUTES/VARIABLE_VALUE"


@dataclass(frozen=True)
class _Trace:
    method: str  # the attribute of the saved object
    name: str  # in the graph's library
    arguments: list[tuple[str, tf.StructuredValue]]

    @property
    def tensors(self) -> list[tuple[str, tf.TensorSpecProto]]:
        return _tensors(self.arguments)

    @property
    def constants(self) -> list[tuple[str, tf.StructuredValue]]:
        """The Python values that it was traced for, apart from the training switch."""
        return [
            (key, value)
            for key, value in self.arguments
            if not value.HasField("tensor_spec_value") and not _TRAINING_SWITCH.fullmatch(key)
        ]

    def covers(self, other: "_Trace") -> bool:
        """Say whether it takes every call that the other takes."""
        if self.constants != other.constants or len(self.tensors) != len(other.tensors):
            return False
        pairs = zip(self.tensors, other.tensors, strict=True)
        return all(key == its and _covers(spec, theirs) for (key, spec), (its, theirs) in pairs)


def add_signature(meta_graph: tf.MetaGraphDef) -> str:
    """Return the name of the function that the new signature calls."""
    graph, graph_def = Graph(meta_graph.graph_def), meta_graph.graph_def
    trace = _choose(meta_graph.object_graph_def, graph)
    saved = meta_graph.object_graph_def.concrete_functions[trace.name]
    declared, captures = graph.functions[trace.name].signature, _captures(meta_graph, graph)
    results = _tensors(list(graphs.leaves(saved.output_signature)))
    own_names = [argument.name for argument in declared.input_arg[: len(trace.tensors)]]
    if (
        not set(saved.bound_inputs) <= captures.keys()
        or len(trace.tensors) + len(saved.bound_inputs) != len(declared.input_arg)
        or not 0 < len(results) == len(declared.output_arg)
        or not _are_in_order(trace, own_names)
    ):
        raise _refusal(f"its function {trace.method!r} can be called only from Python")
    signature = tf.SignatureDef(method_name=METHOD_PREFIX + "predict")
    names = _distinct([key or spec.name for key, spec in trace.tensors], own_names)
    fed = []
    for name, (_, spec) in zip(names, trace.tensors, strict=True):
        dtype = {"type": spec.dtype}
        if spec.dtype == tf.DT_BOOL and not spec.shape.dim and _TRAINING_SWITCH.fullmatch(name):
            false = {"tensor": {"dtype": tf.DT_BOOL, "bool_val": [False]}}
            fed.append(graphs.add_node(graph_def, "Const", dtype=dtype, value=false))
        else:
            shape = {"shape": spec.shape}
            fed.append(graphs.add_node(graph_def, "Placeholder", dtype=dtype, shape=shape))
            signature.inputs[name].CopyFrom(_info(f"{fed[-1]}:0", spec))
    call = graphs.add_node(
        graph_def,
        "StatefulPartitionedCall",
        *fed,
        *(captures[index] for index in saved.bound_inputs),
        Tin={"list": {"type": [argument.type for argument in declared.input_arg]}},
        Tout={"list": {"type": [result.type for result in declared.output_arg]}},
        f={"func": {"name": trace.name}},
    )
    names = _distinct([key for key, _ in results], [f"output_{i}" for i in range(len(results))])
    for index, (name, (_, spec)) in enumerate(zip(names, results, strict=True)):
        signature.outputs[name].CopyFrom(_info(f"{call}:{index}", spec))
    meta_graph.signature_def[DEFAULT_SIGNATURE].CopyFrom(signature)
    return trace.method


def _refusal(reason: str) -> SetupError:
    return SetupError(
        f"it has no signature, and {reason}. Save it with tf.saved_model.save(model, path, "
        "signatures=FUNCTION), or with model.export(path) in Keras"
    )


def _choose(objects: tf.SavedObjectGraph, graph: Graph) -> _Trace:
    if not (traces := [trace for trace in _traces(objects) if trace.name in graph.functions]):
        raise _refusal("no traced function to call")
    if not (traces := [trace for trace in traces if not _trains(trace, graph)]):
        raise _refusal("its functions were traced only for training, or change its variables")
    if (
        len(methods := {trace.method for trace in traces}) > 1
        and len({trace.name for trace in traces}) > 1
    ):
        raise _refusal(f"it is not clear which of the functions {listed(methods)} to serve")
    for trace in traces:
        if all(map(trace.covers, traces)):
            return trace
    raise _refusal(f"its function {traces[0].method!r} was traced for several kinds of arguments")


def _traces(objects: tf.SavedObjectGraph) -> Iterator[_Trace]:
    """Only the saved object's own functions count, since one of a part is not the model."""
    for child in objects.nodes[0].children if objects.nodes else ():
        if _KERAS_INTERNAL.fullmatch(child.local_name) or child.node_id >= len(objects.nodes):
            continue
        node = objects.nodes[child.node_id]
        bare = node.bare_concrete_function
        spec = (bare if node.HasField("bare_concrete_function") else node.function).function_spec
        parameters = [
            name.string_value
            for field in spec.fullargspec.named_tuple_value.values
            if field.key == "args"
            for name in field.value.list_value.values[spec.is_method :]
        ]
        for name in (*node.function.concrete_functions, bare.concrete_function_name):
            if saved := objects.concrete_functions.get(name):
                arguments = _arguments(saved.canonicalized_input_signature, parameters)
                yield _Trace(child.local_name, name, list(arguments))


def _arguments(
    call: tf.StructuredValue, parameters: list[str]
) -> Iterator[tuple[str, tf.StructuredValue]]:
    for part in call.tuple_value.values:  # the positional arguments, and then the keywords
        for index, value in enumerate((*part.tuple_value.values, *part.list_value.values)):
            is_named = index < len(parameters) and not value.tensor_spec_value.name
            yield from graphs.leaves(value, parameters[index] if is_named else "")
        if part.HasField("dict_value"):
            yield from graphs.leaves(part)


def _trains(trace: _Trace, graph: Graph) -> bool:
    switches = [
        value
        for key, value in trace.arguments
        if _TRAINING_SWITCH.fullmatch(key or value.tensor_spec_value.name)
    ]
    if any(value.bool_value or value.int64_value for value in switches):
        return True
    if any(value.tensor_spec_value.dtype == tf.DT_BOOL for value in switches):
        return False  # It holds both modes, and will be given false.
    return graphs.changes_state(graph.reached_from([tf.NodeDef(op=trace.name)]))


def _are_in_order(trace: _Trace, own_names: list[str]) -> bool:
    """Keyword arguments are saved without their order, so compare the names on both sides."""
    names = [spec.name.lower() for _, spec in trace.tensors]
    return sorted(names) != sorted(own_names) or names == own_names


def _captures(meta_graph: tf.MetaGraphDef, graph: Graph) -> dict[int, str]:
    """Find the tensor that stands for each object, by its number in the object graph."""
    objects = meta_graph.object_graph_def
    found = {i: n.constant.operation for i, n in enumerate(objects.nodes) if n.constant.operation}
    for node in graph.nodes.values():
        name = attribute(node, "f").func.name
        inputs = [source for source in node.input if not source.startswith("^")]
        if saved := objects.concrete_functions.get(name):  # such as a table's initializer
            found.update(zip(reversed(saved.bound_inputs), reversed(inputs), strict=False))
        elif node.name == node_name(meta_graph.saver_def.restore_op_name) and name:
            function = graph.functions.get(name, tf.FunctionDef())
            given = dict(zip((a.name for a in function.signature.input_arg), inputs, strict=False))
            for key, argument in _restored(function):
                if (index := _object_at(objects, key)) is not None and argument in given:
                    found[index] = given[argument]
    return found


def _restored(function: tf.FunctionDef) -> Iterator[tuple[str, str]]:
    """Yield each variable's key in the checkpoint, and the argument that is its handle."""
    nodes, missing = {node.name: node for node in function.node_def}, tf.NodeDef()
    for node in function.node_def:
        if node.op == "AssignVariableOp":
            source = node.input[1]
            if (reader := nodes.get(node_name(source), missing)).op == "Identity":
                source = reader.input[0]
            if (reader := nodes.get(node_name(source), missing)).op == "RestoreV2":
                keys = attribute(nodes.get(node_name(reader.input[1]), missing), "value").tensor
                position = int(source.rpartition(":")[2])
                for key in keys.string_val[position : position + 1]:
                    yield key.decode(errors="replace"), node.input[0]


def _object_at(objects: tf.SavedObjectGraph, key: str) -> int | None:
    """A key is the path of attributes from the saved object, with dots and slashes escaped."""
    index = 0
    for step in key.removesuffix(_VARIABLE_KEY).split("/"):
        children = {
            child.local_name.replace(".", "..").replace("/", ".S"): child.node_id
            for child in objects.nodes[index].children
        }
        if not 0 <= (index := children.get(step, -1)) < len(objects.nodes):
            return None
    return index


def _tensors(values: list[tuple[str, tf.StructuredValue]]) -> list[tuple[str, tf.TensorSpecProto]]:
    return [(key, v.tensor_spec_value) for key, v in values if v.HasField("tensor_spec_value")]


def _covers(spec: tf.TensorSpecProto, other: tf.TensorSpecProto) -> bool:
    wide, narrow = shape_of(spec.shape), shape_of(other.shape)
    if spec.dtype != other.dtype or wide is None:
        return spec.dtype == other.dtype
    if narrow is None or len(narrow) != len(wide):
        return False
    return all(size in (-1, given) for size, given in zip(wide, narrow, strict=True))


def _distinct(names: list[str], otherwise: list[str]) -> list[str]:
    return names if all(names) and len(set(names)) == len(names) else otherwise


def _info(name: str, spec: tf.TensorSpecProto) -> tf.TensorInfo:
    info = tf.TensorInfo(name=name, dtype=spec.dtype)
    info.tensor_shape.CopyFrom(spec.shape)
    return info
