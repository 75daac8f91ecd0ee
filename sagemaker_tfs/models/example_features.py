"""The features that a signature parses from tf.Examples: their names, types and defaults."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.models.graphs import Reached, Scope, attribute, node_name
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes, tensor_proto
from sagemaker_tfs.tensors.traits import Feature

_MOST_DEFAULT_VALUES = 64  # A default is only shown, so a long one is not worth reading.
_UNWRAPS = ("DecodeBase64", "DecodeCompressed", "DecodeJSONExample")


class _Parser(NamedTuple):
    dense_keys: Sequence[bytes]
    defaults: Sequence[str]  # tensors, one for each dense key
    sparse_keys: Sequence[bytes]
    ragged_keys: Sequence[bytes] = ()


def read(reached: Reached) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    if any(node.op in _UNWRAPS and not _follows_parser(node, scope) for node, scope in reached):
        return features  # The graph decodes its input first, so that is no plain tf.Example.
    for node, scope in reached:
        if parser := _parser(node, scope):
            for key, feature in _features(node, parser, scope):
                name = key.decode(errors="replace")
                # A feature that is parsed twice is required if either parser requires it.
                if name not in features or features[name].is_optional:
                    features[name] = feature
    return dict(sorted(features.items()))


def _follows_parser(node: tf.NodeDef, scope: Scope) -> bool:
    for _ in scope:  # The walk is bounded, because a graph may have loops.
        if not node.input or not (source := scope.get(node_name(node.input[0]))):
            break
        if _parser(node := source, scope):
            return True
    return False


def _parser(node: tf.NodeDef, scope: Scope) -> _Parser | None:
    def keys(sources: Sequence[str]) -> list[bytes]:
        constants = (_constant(source, scope) or tf.TensorProto() for source in sources)
        return [key for constant in constants for key in constant.string_val]

    inputs = node.input
    if node.op == "ParseExampleV2":
        return _Parser(keys(inputs[3:4]), inputs[5:], keys(inputs[2:3]), keys(inputs[4:5]))
    if node.op == "ParseExample":  # It has one input for each key, the sparse ones first.
        dense = 2 + attribute(node, "Nsparse").i
        defaults = dense + attribute(node, "Ndense").i
        return _Parser(keys(inputs[dense:defaults]), inputs[defaults:], keys(inputs[2:dense]))
    if node.op == "ParseSingleExample":
        dense_keys, sparse_keys = (attribute(node, f"{k}_keys").list.s for k in ("dense", "sparse"))
        return _Parser(dense_keys, inputs[1:], sparse_keys)
    return None


def _features(node: tf.NodeDef, parser: _Parser, scope: Scope) -> Iterator[tuple[bytes, Feature]]:
    def types(name: str) -> list[str]:
        return [dtypes.from_enum(enum).name for enum in attribute(node, name).list.type]

    shapes = attribute(node, "dense_shapes").list.shape
    dense = zip(parser.dense_keys, types("Tdense"), shapes, parser.defaults, strict=False)
    for key, dtype, declared, source in dense:
        shape = tuple(dim.size for dim in declared.dim)
        default = _constant(source, scope)
        if -1 in shape:  # The default of a variable-length feature is only its padding.
            yield key, Feature(dtype, None, is_optional=True)
        elif default and any(dim.size == 0 for dim in default.tensor_shape.dim):
            yield key, Feature(dtype, shape)
        else:
            yield key, Feature(dtype, shape, is_optional=True, default=_values(default))
    for keys, name in (
        (parser.sparse_keys, "sparse_types"),
        (parser.ragged_keys, "ragged_value_types"),
    ):
        for key, dtype in zip(keys, types(name), strict=False):
            yield key, Feature(dtype, None, is_optional=True)


def _constant(tensor: str, scope: Scope) -> tf.TensorProto | None:
    node = scope.get(node_name(tensor))
    if node and node.op in ("Reshape", "Identity"):
        node = scope.get(node_name(node.input[0]))
    return attribute(node, "value").tensor if node and node.op == "Const" else None


def _values(constant: tf.TensorProto | None) -> tuple[object, ...] | None:
    if constant is None:
        return None
    try:
        return tuple(tensor_proto.to_array("", constant, _MOST_DEFAULT_VALUES).ravel().tolist())
    except ServingError:
        return None
