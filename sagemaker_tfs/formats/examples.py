"""tf.Example requests (classify, regress, multi-inference) and their results."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats import blobs
from sagemaker_tfs.formats.features import as_type
from sagemaker_tfs.formats.interface import Answer, Body, Inputs
from sagemaker_tfs.formats.json.document import LISTS, all_items, batches, kind_of
from sagemaker_tfs.formats.json.tensors import is_b64, to_bytes
from sagemaker_tfs.formats.json.tfs import Document, signature_name
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors.signatures import METHOD_PREFIX, Signature
from sagemaker_tfs.tensors.traits import Feature

MEDIA_TYPE = "application/x-tfexample"
_LIST_OF = {bool: "int64_list", int: "int64_list", float: "float_list", str: "bytes_list"}
_EXAMPLES_AT_ONCE = 1024
_CONTEXT_COPIES = 2  # that an engine makes for each example: joined to it, and then in a tensor

Examples = list[bytes]  # serialized Inputs, which make one when they are merged


def serialized(body: Body) -> list[bytes]:
    return [body.data]


def decode(body: Body, signature: Signature) -> Inputs:
    return blobs.as_strings(serialized(body), signature, MEDIA_TYPE)


def from_json(
    document: Document, known: Mapping[str, Feature] | None = None, meter: Meter = UNMETERED
) -> Examples:
    """A feature that is `known` gets the type that the model reads, however it is spelled."""
    examples = document.get("examples")
    if not isinstance(examples, LISTS) or not examples:
        raise InvalidInput(
            f"expected 'examples' as a non-empty list of objects; got the keys {listed(document)}"
        )
    shared = to_example(document["context"], "'context'", known) if "context" in document else None
    records = (
        to_example(example, f"example {index}", known).SerializeToString()
        for index, example in enumerate(chain.from_iterable(batches(examples)))
    )
    return _gathered(records, shared, meter)


def from_serialized(records: Iterable[bytes], meter: Meter = UNMETERED) -> Examples:
    return _gathered(_checked(records, meter), None, meter)


def check_input(data: serving.Input, meter: Meter) -> None:
    """Check examples that came over gRPC, and charge for their context."""
    with_context = data.example_list_with_context
    records = data.example_list.examples or with_context.examples
    _charge_context(with_context.context, len(records), meter)
    for _ in _checked(records, meter):
        pass


def _checked(records: Iterable[bytes], meter: Meter) -> Iterator[bytes]:
    for index, record in enumerate(records):
        if not index % _EXAMPLES_AT_ONCE:
            meter.check()
        try:
            tf.Example.FromString(record)
        except DecodeError:
            raise InvalidInput(
                f"record {index}: expected a serialized tf.Example, got {quoted(record)}"
            ) from None
        yield record


def _gathered(records: Iterator[bytes], shared: tf.Example | None, meter: Meter) -> Examples:
    kind = "example_list" if shared is None else "example_list_with_context"
    runs, count = [], 0
    while run := list(islice(records, _EXAMPLES_AT_ONCE)):
        meter.check()
        getattr(data := serving.Input(), kind).examples.extend(run)
        runs.append(data.SerializeToString())
        count += len(run)
    if shared is not None:
        _charge_context(shared, count, meter)
        data = serving.Input(example_list_with_context={"context": shared})
        runs.append(data.SerializeToString())
    return runs


def _charge_context(shared: tf.Example, count: int, meter: Meter) -> None:
    size = _CONTEXT_COPIES * shared.ByteSize() * count
    meter.charge(size, f"a copy of 'context' for each of the {count} examples")


def move_into(data: serving.Input, examples: Examples) -> None:
    """This empties `examples`, so that they are not held twice."""
    for run in examples:
        data.MergeFromString(run)
    examples.clear()


def tasks_from_json(document: Document) -> list[serving.InferenceTask]:
    tasks = document.get("tasks")
    if not isinstance(tasks, list) or not tasks or not all(type(task) is dict for task in tasks):
        raise InvalidInput(
            "expected 'tasks' as a non-empty list of objects with 'signature_name' and 'method'; "
            f"got the keys {listed(document)}"
        )
    result = []
    for index, task in enumerate(tasks):
        method = task.get("method")
        method = method.removeprefix(METHOD_PREFIX) if isinstance(method, str) else kind_of(method)
        if method not in ("classify", "regress"):
            raise InvalidInput(
                f"task {index}: expected 'method' to be classify or regress, got {quoted(method)}"
            )
        name = to_bytes(signature_name(task), f"task {index}").decode()
        spec = serving.ModelSpec(signature_name=name)
        result.append(serving.InferenceTask(model_spec=spec, method_name=METHOD_PREFIX + method))
    return result


def to_answer(
    result: serving.ClassificationResult | serving.RegressionResult, meter: Meter = UNMETERED
) -> Answer:
    if isinstance(result, serving.RegressionResult):
        values = np.fromiter((regression.value for regression in result.regressions), np.float32)
        return Answer("regress", {"outputs": values}, meter)
    rows = result.classifications
    shape = (len(rows), len(rows[0].classes) if rows else 0)
    labels = np.fromiter((entry.label.encode() for row in rows for entry in row.classes), object)
    scores = np.fromiter((entry.score for row in rows for entry in row.classes), np.float32)
    arrays = {"classes": labels.reshape(shape), "scores": scores.reshape(shape)}
    return Answer("classify", arrays, meter)


def to_example(features: Any, where: str, known: Mapping[str, Feature] | None = None) -> tf.Example:
    """The spelling picks each feature's type, as in TF Serving: 1 is int64, 1.0 is float."""
    if not isinstance(features, dict):
        raise InvalidInput(f"{where}: expected an object, got {kind_of(features)}")
    example = tf.Example()
    example.features.SetInParent()
    for key, value in features.items():
        name = f"{where}, feature {quoted(key)}"
        feature = example.features.feature[to_bytes(key, name).decode()]
        declared = known.get(key) if known else None
        _fill(feature, all_items(value) if isinstance(value, LISTS) else [value], name, declared)
    return example


def _fill(feature: tf.Feature, values: list[Any], name: str, declared: Feature | None) -> None:
    if declared and declared.dtype != "string":
        typed = [as_type(item, declared.dtype) for item in values]
        values = values if None in typed else typed
    kinds = {"bytes_list" if is_b64(item) else _LIST_OF.get(type(item)) for item in values}
    kind = next(iter(kinds), None)
    if not values:
        return
    if kind is None or len(kinds) > 1:
        got = " and ".join(sorted({kind_of(item) for item in values}))
        raise InvalidInput(
            f"{name}: expected all integers, all floats (write 1.0) or all strings, got {got}"
        )
    if kind == "bytes_list":
        values = [to_bytes(item, name) for item in values]
    elif kind == "int64_list":
        values = list(map(int, values))
        if not -(2**63) <= min(values) <= max(values) < 2**63:
            raise InvalidInput(f"{name}: {quoted(max(values, key=abs))} is beyond int64")
    getattr(feature, kind).value.extend(values)
