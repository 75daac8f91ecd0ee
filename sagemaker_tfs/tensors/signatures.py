"""What a model takes and gives, in a form that formats can use."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import FailedPrecondition, InvalidInput, listed, quoted
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import dtypes, tensor_proto
from sagemaker_tfs.tensors.traits import Traits

DEFAULT_SIGNATURE = "serving_default"
METHOD_PREFIX = "tensorflow/serving/"
_INTERNAL_PREFIX = "__saved_model_"


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: dtypes.DType
    shape: tuple[int, ...] | None  # None: unknown rank; -1: a free dimension

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else list(self.shape)
        return f"{self.name} {self.dtype.name} {shape}"

    def fits(self, shape: Collection[int]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape) and _fits(self.shape, tuple(shape))
        )


@lru_cache(maxsize=1024)  # a model sees the same few shapes again and again
def _fits(declared: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return all(want in (-1, got) for want, got in zip(declared, shape, strict=True))


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    method: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    optional_inputs: frozenset[str] = frozenset()
    traits: Traits = field(default_factory=Traits)

    def only_input(self, what: str) -> TensorSpec:
        if len(self.inputs) != 1:
            raise InvalidInput(
                f"name each value: {what} fills one input, but signature {self.name!r} has "
                f"{len(self.inputs)}: {listed(self.inputs)}"
            )
        return next(iter(self.inputs.values()))

    def check_input_names(self, names: Collection[str]) -> None:
        if (given := set(names)) == self.inputs.keys():
            return
        if not self.inputs.keys() - self.optional_inputs <= given <= self.inputs.keys():
            missing = self.inputs.keys() - self.optional_inputs - given
            cause = f"lacks {listed(missing)}" if missing else "has an unknown input"
            raise InvalidInput(
                f"the request {cause}: "
                f"signature {self.name!r} expects the inputs {listed(self.inputs)}, "
                f"got {listed(given)}"
            )

    def read_inputs(
        self, protos: Mapping[str, tf.TensorProto], max_elements: int, meter: Meter = UNMETERED
    ) -> dtypes.Arrays:
        """Read the inputs of a PredictRequest. As in TF Serving, nothing is cast."""
        self.check_input_names(protos)
        arrays = {}
        for name, proto in protos.items():
            expected, got = self.inputs[name].dtype, dtypes.from_enum(proto.dtype)
            if got is not expected:
                raise InvalidInput(f"input {name!r} expects {expected.name}, got {got.name}")
            arrays[name] = tensor_proto.to_array(name, proto, max_elements, meter=meter)
        return arrays

    def check_output_names(self, names: Collection[str]) -> None:
        if unknown := set(names) - self.outputs.keys():
            raise InvalidInput(
                f"output tensor alias not found in signature: {listed(unknown)}; "
                f"expected any of {listed(self.outputs)}"
            )
        if len(set(names)) < len(names):
            raise InvalidInput(f"duplicate output tensor alias among {listed(names)}")

    @cached_property
    def is_plain(self) -> bool:
        traits = self.traits
        return self.nested is self and not (traits.features or traits.nests_outputs)

    @cached_property
    def may_take_files(self) -> bool:
        has_room = any(spec.shape is None or len(spec.shape) > 2 for spec in self.inputs.values())
        return has_room or bool(self.traits.decodes)

    def takes_as_declared(self, values: Mapping[str, object]) -> bool:
        """Say whether these are all arrays of the declared shapes."""
        for name, value in values.items():
            if type(value) is not np.ndarray or not self.inputs[name].fits(value.shape):
                return False
        return True

    @cached_property
    def has_batch_dimension(self) -> bool:
        """Say whether the declared shapes allow rows of several requests in one call."""
        if self.traits.splits_inputs or self.traits.nests_outputs:
            return False
        return bool(self.inputs) and all(
            spec.shape is None or spec.shape[:1] == (-1,)
            for spec in (*self.inputs.values(), *self.outputs.values())
        )

    @cached_property
    def batching_obstacle(self) -> str | None:
        """Say why it is not proved safe to merge requests, or return None if it is."""
        if self.traits.obstacle or self.has_batch_dimension:
            return self.traits.obstacle
        return "not every input and output declares a free first dimension"

    @cached_property
    def takes_rows(self) -> bool:
        """Say whether any number of records in the declared shapes can simply run in one call."""
        broadcasting = self.traits.broadcasting
        is_safe = not (broadcasting.scalars or broadcasting.spread or broadcasting.takes_first_row)
        return self.is_plain and self.has_batch_dimension and is_safe

    @cached_property
    def least_reply_bytes(self) -> int:
        return self.likely_reply_bytes({}, ())

    def likely_reply_bytes(self, inputs: dtypes.Arrays, names: Collection[str]) -> int:
        """Take each free dimension of an output to be that free dimension of an input."""
        free: dict[int, int] = {}
        for name, array in inputs.items():
            declared = self.inputs[name].shape or ()
            free |= {i: n for i, n in enumerate(array.shape) if declared[i : i + 1] == (-1,)}
        return sum(
            spec.dtype.numpy.itemsize
            * math.prod(free.get(i, 1) if n < 0 else n for i, n in enumerate(spec.shape or ()))
            for spec in self.outputs.values()
            if spec.name in names or not names
        )

    @cached_property
    def nested(self) -> "Signature":
        """The signature as Python sees it, with ragged and sparse inputs whole."""
        if not (self.traits.splits_inputs or self.traits.renamed_inputs):
            return self
        inputs = dict(self.inputs)
        for name, parts in self.traits.ragged_inputs.items():
            values, *splits = map(inputs.pop, parts)
            shape = (-1,) * len(splits) + (values.shape or (-1,))
            inputs[name] = TensorSpec(name, values.dtype, shape)
        for name, sparse in self.traits.sparse_inputs.items():
            _, values, sizes = map(inputs.pop, sparse.parts)
            rank = (sizes.shape or (-1,))[0]
            inputs[name] = TensorSpec(name, values.dtype, sparse.shape or (-1,) * rank or None)
        for name, exported in self.traits.renamed_inputs.items():
            inputs[name] = replace(inputs.pop(exported), name=name)
        return replace(self, inputs=dict(sorted(inputs.items())))

    @cached_property
    def by_feature(self) -> "Signature":
        """The signature with the features of its tf.Examples as its inputs."""
        features = self.traits.features
        inputs = {
            name: TensorSpec(
                name, dtypes.BY_NAME[f.dtype], (-1, -1) if f.shape is None else (-1, *f.shape)
            )
            for name, f in features.items()
        }
        optional = frozenset(name for name, f in features.items() if f.is_optional)
        return replace(self, inputs=inputs, optional_inputs=optional)

    def as_named(self, names: Collection[str] = ()) -> "Signature":
        """Return the view that a table with these columns speaks of."""
        if self.inputs.keys() <= set(names):
            return self
        if self.traits.features:
            return self.by_feature
        own = self.traits.renamed_inputs
        if own and not self.traits.splits_inputs and own.keys().isdisjoint(names):
            # The exported names may be spelled loosely too, as in INPUTS or inputs_0.
            stem = min(self.inputs).casefold()
            if any(name.casefold().startswith(stem) for name in names):
                return self
        return self.nested


def from_protos(
    definitions: Mapping[str, tf.SignatureDef], traits: Mapping[str, Traits] | None = None
) -> dict[str, Signature]:
    return {
        name: Signature(
            name,
            definition.method_name.removeprefix(METHOD_PREFIX),
            _specs(definition.inputs),
            _specs(definition.outputs),
            frozenset(definition.defaults),
            (traits or {}).get(name) or Traits(),
        )
        for name, definition in sorted(definitions.items())
        if not name.startswith(_INTERNAL_PREFIX)
    }


def default_name(signatures: Collection[str]) -> str:
    """On /invocations, a model's only signature is its default, and so is TF Hub's `default`."""
    if "default" in signatures and DEFAULT_SIGNATURE not in signatures:
        return "default"
    return next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE


def choose(signatures: Mapping[str, Signature], name: str) -> Signature:
    name = name or DEFAULT_SIGNATURE
    if name not in signatures:
        raise FailedPrecondition(
            f"signature {quoted(name)} not found; the model has {listed(signatures)}"
        )
    return signatures[name]


def shape_of(proto: tf.TensorShapeProto) -> tuple[int, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


def _specs(infos: Mapping[str, tf.TensorInfo]) -> dict[str, TensorSpec]:
    specs = {}
    for name, info in sorted(infos.items()):
        # TF 1.0 exports leave the shape out, which would otherwise read as a scalar.
        shape = shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None
        specs[name] = TensorSpec(name, dtypes.from_enum(info.dtype), shape)
    return specs
