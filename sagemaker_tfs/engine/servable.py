"""A loaded model version: predict, and the tf.Example methods in one graph run."""

from collections.abc import Sequence

from sagemaker_tfs.engine.batching import Run
from sagemaker_tfs.errors import InvalidInput, Unimplemented, listed, quoted
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import dtypes, signatures, tensor_proto
from sagemaker_tfs.tensors.dtypes import Array, Arrays
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, METHOD_PREFIX, Signature

CLASSIFY, REGRESS = f"{METHOD_PREFIX}classify", f"{METHOD_PREFIX}regress"


class Servable:
    def __init__(
        self, ref: ModelRef, definitions: serving.SignatureDefMap, run: Run, checks_methods: bool
    ) -> None:
        self.ref = ref
        self.metadata = serving.GetModelMetadataResponse(model_spec=ref.to_spec())
        self.metadata.metadata["signature_def"].Pack(definitions)
        self.signatures = signatures.from_protos(definitions.signature_def)
        self._definitions = dict(definitions.signature_def)
        self._run = run
        self._checks_methods = checks_methods

    def predict(
        self, signature: Signature, inputs: Arrays, outputs: Sequence[str], timeout: float
    ) -> Arrays:
        if self._checks_methods and signature.method not in ("predict", "classify", "regress"):
            raise InvalidInput(f"expected a prediction signature, got method {signature.method!r}")
        definition = self._definitions[signature.name]
        feeds = {definition.inputs[name].name: array for name, array in inputs.items()}
        for name in signature.optional_inputs - inputs.keys():
            default = tensor_proto.to_array(name, definition.defaults[name], 2**31)
            feeds[definition.inputs[name].name] = default
        names = outputs or list(signature.outputs)
        results = self._run(feeds, [definition.outputs[name].name for name in names], timeout)
        return dict(zip(names, results, strict=True))

    def run_tasks(
        self, tasks: Sequence[serving.InferenceTask], data: serving.Input, timeout: float
    ) -> serving.MultiInferenceResponse:
        chosen: dict[str, str] = {}
        for task in tasks:
            name = task.model_spec.signature_name or DEFAULT_SIGNATURE
            if task.model_spec.name != tasks[0].model_spec.name:
                raise InvalidInput("all tasks must access the same model name")
            if name in chosen:
                raise InvalidInput(f"Duplicate evaluation of signature: {quoted(name)}")
            self._check_structure(name, task.method_name)
            chosen[name] = task.method_name
        examples = _serialized(data)
        definitions = [self._definitions[name] for name in chosen]
        feeds = {definition.inputs["inputs"].name: examples for definition in definitions}
        fetches = sorted({info.name for d in definitions for info in d.outputs.values()})
        fetched = dict(zip(fetches, self._run(feeds, fetches, timeout), strict=True))
        response = serving.MultiInferenceResponse()
        for (name, method), definition in zip(chosen.items(), definitions, strict=True):
            outputs = {key: fetched[info.name] for key, info in definition.outputs.items()}
            result = response.results.add(model_spec=self.ref.to_spec(name))
            if method == CLASSIFY:
                _fill_classes(result.classification_result, outputs, len(examples))
            else:
                _fill_values(result.regression_result, outputs["outputs"], len(examples))
        return response

    def _check_structure(self, name: str, method: str) -> None:
        if (signature := self.signatures.get(name)) is None:
            raise InvalidInput(
                f"No signature was found with the name {quoted(name)}; "
                f"the model has {listed(self.signatures)}"
            )
        if method not in (CLASSIFY, REGRESS):
            raise Unimplemented(f"Unsupported signature method_name: {quoted(method)}")
        verb, outputs = method.removeprefix(METHOD_PREFIX), signature.outputs.keys()
        if self._checks_methods and signature.method != verb:
            raise InvalidInput(f"expected a {verb} signature, got method {signature.method!r}")
        if (
            list(signature.inputs) != ["inputs"]
            or signature.inputs["inputs"].dtype.kind != "string"
        ):
            got = ", ".join(map(str, signature.inputs.values()))
            raise InvalidInput(f"{verb} needs one string input named 'inputs'; {name!r} has {got}")
        if method == REGRESS and outputs != {"outputs"}:
            raise InvalidInput(
                f"regress needs one output named 'outputs'; {name!r} has {listed(outputs)}"
            )
        if method == CLASSIFY and (len(outputs) > 2 or not outputs & {"classes", "scores"}):
            raise InvalidInput(
                f"classify needs the outputs 'classes', 'scores' or both; "
                f"{name!r} has {listed(outputs)}"
            )


def _serialized(data: serving.Input) -> Array:
    """Serialized messages merge when joined, so the context simply goes first."""
    with_context = data.example_list_with_context
    context = with_context.context.SerializeToString()
    examples = data.example_list.examples or with_context.examples
    if not examples:
        raise InvalidInput("Input is empty: expected at least one example")
    return dtypes.strings([context + example for example in examples])


def _fill_classes(result: serving.ClassificationResult, outputs: Arrays, count: int) -> None:
    expected = {"classes": dtypes.STRING, "scores": dtypes.FLOAT32}
    present = {name: outputs[name] for name in expected if name in outputs}
    shape = next(iter(present.values())).shape
    for name, array in present.items():
        if dtypes.of(array) is not expected[name] or array.shape != shape or shape[:-1] != (count,):
            raise InvalidInput(
                f"expected {name!r} as {expected[name].name} [{count}, classes], "
                f"got {dtypes.of(array).name} {list(array.shape)}"
            )
    for row in range(count):
        labels = present["classes"][row] if "classes" in present else [b""] * shape[1]
        scores = present["scores"][row].tolist() if "scores" in present else [0.0] * shape[1]
        classes = result.classifications.add().classes
        for label, score in zip(labels, scores, strict=True):
            classes.add(label=label.decode(errors="replace"), score=score)


def _fill_values(result: serving.RegressionResult, array: Array, count: int) -> None:
    if dtypes.of(array) is not dtypes.FLOAT32 or array.shape not in ((count,), (count, 1)):
        raise InvalidInput(
            f"expected 'outputs' as float32 [{count}] or [{count}, 1], "
            f"got {dtypes.of(array).name} {list(array.shape)}"
        )
    for value in array.reshape(-1).tolist():
        result.regressions.add(value=value)
